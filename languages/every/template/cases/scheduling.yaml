name: another team's node is refused, and the emptiest of the rest is best
interface: scheduling
objects:
  - apiVersion: v1
    kind: Node
    metadata: {name: theirs, labels: {team: lab}}
    status: &room
      allocatable: {cpu: 4, memory: 8Gi, pods: 110}
  - {apiVersion: v1, kind: Node, metadata: {name: ours, labels: {team: shop}}, status: *room}
  - {apiVersion: v1, kind: Node, metadata: {name: busy}, status: *room}
  - apiVersion: v1
    kind: Pod
    metadata: {name: old}
    spec: {nodeName: busy, containers: [{name: app, resources: {requests: {cpu: 3}}}]}
input:
  apiVersion: v1
  kind: Pod
  metadata: {name: web, labels: {team: shop}}
  spec: {containers: [{name: app}]}
expect:
  rejected: {theirs: it is kept for other pods}
  best: [ours]
