# For the cluster's own kube-scheduler, which runs on the host's network and has no cluster DNS.
# Install the chart with extender.enabled=true and service.clusterIP set to the address below.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
clientConnection:
  kubeconfig: /etc/kubernetes/scheduler.conf
extenders:
  - urlPrefix: https://10.96.0.20/extender
    enableHTTPS: true
    tlsConfig:
      serverName: quarterdeck.quarterdeck.svc
      caFile: /etc/kubernetes/quarterdeck-ca.crt
    nodeCacheCapable: true
    filterVerb: filter
    prioritizeVerb: prioritize
    preemptVerb: preempt
    bindVerb: bind
    weight: 5
    # This scheduler also places Quarterdeck's own pods, so it must work without them.
    ignorable: true
