name: a pod over its team's ceiling waits
settings: {teams: {vision: {namespaces: [vision], guarantee: {cpu: 1}, ceiling: {cpu: 2}}}}
objects:
  - {apiVersion: v1, kind: Node, metadata: {name: a}, status: {allocatable: {cpu: 8, pods: 9}}}
input:
  apiVersion: v1
  kind: Pod
  metadata: {namespace: vision}
  spec: {containers: [{name: app, resources: {requests: {cpu: 3}}}]}
expect: {outcome: reject}
