name: tightest-fit takes the closest pair that holds the request
interface: topology
settings: {policy: tightest-fit}
input:
  machine: {nodes: [0, 1, 2], distances: [[10, 30, 20], [30, 10, 30], [20, 30, 10]]}
  demands: [{name: cpu, amounts: {request: 6, total: [4, 4, 4], free: [4, 4, 4]}}]
expect: {outcome: align, nodes: [0, 2], provenBest: true}
