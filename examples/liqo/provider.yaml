# The provider's daemon. It needs no plugins.
capacity:
  publish:
    - namespace: research-offloaded   # one that the consumer can already read
      labels: [nvidia.com/gpu.product]
      taints: [nvidia.com/gpu]
