apiVersion: v1
kind: Pod
metadata: {name: big, namespace: research}
spec:
  schedulerName: quarterdeck
  tolerations: [{key: virtual-node.liqo.io/not-allowed, operator: Exists}]
  containers:
    - {name: step, image: example.com/step:1, resources: {limits: {cpu: 20, memory: 200G}}}
---
apiVersion: v1
kind: Pod
metadata: {name: small, namespace: research}
spec:
  schedulerName: quarterdeck
  tolerations: [{key: virtual-node.liqo.io/not-allowed, operator: Exists}]
  containers:
    - {name: step, image: example.com/step:1, resources: {limits: {cpu: 2, memory: 20G, nvidia.com/gpu: 1}}}
