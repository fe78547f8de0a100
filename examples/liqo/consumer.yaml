# The consumer's daemon, with capacity-filter.wasm among its plugins.
capacity:
  remotes:
    - clusterId: provider             # the virtual node's liqo.io/remote-cluster-id
      kubeconfig: /etc/quarterdeck/provider.kubeconfig
      namespace: research-offloaded
