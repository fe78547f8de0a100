name: each waiting pod gets a node, less those that are booting
interface: pool-sizing
input:
  nodes: [{name: a, state: booting}]
  pending: [{name: x}, {name: "y", requests: {cpu: 500m}}, {name: z}]
expect:
  add: 2
---
name: idle nodes are given back
interface: pool-sizing
input:
  nodes: [{name: a, idleSince: "2025-12-31T23:00:00Z"}, {name: b, jobs: 1}]
expect:
  remove: 1
