# The daemon's configuration for this module.
pools:
  - name: bench
    maximum: 2
    template:
      resources: {cpu: 16, memory: 64Gi}
      labels: {workload: benchmark}
      taints: [{key: benchmark, effect: NoSchedule}]
    driver:
      tofu:
        directory: deploy/tofu-pool
        variable: worker_nodes
        entry: {cpu: "16", memory: 64Gi}
