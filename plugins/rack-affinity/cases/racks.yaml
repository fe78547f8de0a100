name: a gang goes to the only rack that holds it
settings: {levels: [rack], required: rack}
input: {needed: 2, pods: [{name: a}, {name: b}]}
facts:
  node-count: 3
  pod-object: "{}"
  own-gang: null
  label-column["rack"]: [1, 2, 2]
  free["pods"]: [1, 1, 1]
expect: {outcome: confine, within: [[1, 2]]}
