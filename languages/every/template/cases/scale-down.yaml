name: the doomed go first, and then the least loaded
interface: scale-down
input:
  count: 2
  candidates:
    - {name: unknown}
    - {name: busy, load: 3}
    - {name: idle, load: 0.5}
    - {name: starting, doomed: true}
expect:
  victims: [starting, idle]
