name: pack takes the fuller node
settings: {strategy: pack}
objects:
  - {apiVersion: v1, kind: Node, metadata: {name: small}, status: {allocatable: {cpu: 2, memory: 2Gi, pods: 9}}}
  - {apiVersion: v1, kind: Node, metadata: {name: large}, status: {allocatable: {cpu: 8, memory: 8Gi, pods: 9}}}
input:
  apiVersion: v1
  kind: Pod
  spec: {containers: [{name: app, resources: {requests: {cpu: 1, memory: 1Gi}}}]}
expect: {outcome: pass, best: [small]}
