name: four GPUs on two remote nodes do not hold a pod that needs four
facts:
  node-count: 1
  virtual-nodes: [0]
  pod-object: {spec: {}}
  remote-report[0]:
    ok:
      resources: [nvidia.com/gpu, pods]
      classes: [{size: [4, 110], counts: [2], free: [2, 100]}]
input: {name: train, requests: {nvidia.com/gpu: 4}}
expect:
  rejections: [{nodes: [0], reason: {contains: nvidia.com/gpu}}]
