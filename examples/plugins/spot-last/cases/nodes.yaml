name: any other node beats a spot node
objects:
  - apiVersion: v1
    kind: Node
    metadata: {name: spot, labels: {karpenter.sh/capacity-type: spot}}
    status: &room {allocatable: {pods: 110}}
  - {apiVersion: v1, kind: Node, metadata: {name: plain}, status: *room}
input: {apiVersion: v1, kind: Pod, metadata: {name: web}, spec: {containers: [{name: app}]}}
expect: {rejected: {}, best: [plain]}
