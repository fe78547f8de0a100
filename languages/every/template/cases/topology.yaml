name: the first node that holds everything is chosen
interface: topology
input:
  machine: {nodes: [0, 1, 4]}
  demands:
    - {name: cpu, amounts: {request: 4, total: [8, 8, 8], free: [2, 8, 8]}}
    - {name: memory, amounts: {request: 2, total: [8, 8, 8], free: [8, 1, 8]}}
    - {name: gpu, hints: [{nodes: [4], preferred: true}]}
expect:
  outcome: align
  nodes: [4]
---
name: with no such node, the next plugin decides
interface: topology
input:
  machine: {nodes: [0]}
  demands: [{name: cpu, amounts: {request: 4, total: [8], free: [2]}}]
expect:
  outcome: abstain
