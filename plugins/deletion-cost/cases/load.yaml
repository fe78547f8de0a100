name: the idle pod goes
input:
  count: 1
  candidates: [{name: busy, ready: true, load: 2}, {name: idle, ready: true, load: 0}]
expect: {victims: [idle]}
---
name: a busy pod is held for
settings: {protect: {maxHold: 1h}}
input: {count: 1, candidates: [{name: busy, ready: true, load: 2}]}
expect: {outcome: hold}
