# A virtual node that looks enormous, and the report that shows what is behind it.
apiVersion: v1
kind: Node
metadata:
  name: liqo-provider
  labels: {liqo.io/type: virtual-node, liqo.io/remote-cluster-id: provider}
spec:
  taints: [{key: virtual-node.liqo.io/not-allowed, value: "true", effect: NoExecute}]
status:
  allocatable: {cpu: 7500, memory: 70T, nvidia.com/gpu: 500, pods: 13750}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: quarterdeck-capacity, namespace: research-offloaded}
data:
  report.json: |
    {"version": 1, "written": 1798761600000,
     "resources": ["cpu", "memory", "nvidia.com/gpu", "pods"],
     "classes": [{"size": [60000, 560000000000, 4, 110],
                  "rooms": [[100, [8000, 80000000000, 2, 104]], [25, [14000, 140000000000, 0, 101]]]}]}
