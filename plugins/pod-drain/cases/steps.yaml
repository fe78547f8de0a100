name: a pod is released only when it is idle and has been out of its Services for long enough
input:
  cause: replica-set
  serving: 5
  victims:
    - {name: serving, ready: true, load: 0, drainable: true}
    - {name: just-drained, ready: true, load: 0, drainable: true, drainedFor: 1s}
    - {name: busy, ready: true, load: 1, drainable: true, drainedFor: 5s}
    - {name: idle, ready: true, load: 0, drainable: true, drainedFor: 5s}
expect: {outcome: hold, steps: [drain, drain, drain, release]}
---
name: the last serving pod keeps serving while its eviction waits
input:
  cause: eviction
  serving: 0
  victims: [{name: last, ready: true, load: 1, drainable: true}]
expect: {outcome: hold, steps: [wait]}
