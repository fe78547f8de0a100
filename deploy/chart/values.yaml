image:
  # Built by `cargo xtask image`, and pushed to a registry of yours.
  repository: quarterdeck
  tag: ""                     # the default is the chart's appVersion, with -shell added if there are pools
  pullPolicy: IfNotPresent
  pullSecrets: []

crds:
  install: true               # they stay when the release is uninstalled

# Each plugin's .yaml, by its name. Changes take effect with no restart. For example:
#   pod-security: {source: "stock:pod-security", mode: monitor}
plugins: {}
# More ConfigMaps of .wasm and .yaml files, in the release's namespace. They need not exist yet.
pluginConfigMaps: [plugins]
# A Secret of type kubernetes.io/dockerconfigjson, for plugins in private registries.
registrySecret: ""

# The daemon's file. RBAC follows from what it switches on. Changes restart the pods.
# The root is read-only, so a decisionLog.path must be in /tmp or on one of extraVolumes.
config:
  pluginObjects: true
  # The most that a Plugin object may ask for. The daemon gets permission to watch these `grants`.
  pluginObjectLimits: {}
  gatekeeper:
    objects: false            # loads ConstraintTemplates and Constraints from the cluster
  policyExceptions:
    namespaces: []            # where a PolicyException counts
  decisionReviews: true       # lets a tenant run `quarterdeck explain` in their own namespace
  unconfiguredPlugins: monitor
  # What the daemon's pods cannot start without, if it is outside kube-system: the CNI, a registry.
  protectedNamespaces: []
  scheduler:
    enabled: false

# These grant what the feature needs.
scaleDown:
  enabled: false
extender:
  enabled: false              # kubeScheduler implies it

rbac:
  # For the grants of plugins that are not under `plugins`. They need list and watch.
  extraRules: []

replicas: 2                   # one alone has a gap at each upgrade, if it cannot share a node
antiAffinity: preferred       # required, preferred or none
priorityClassName: ""         # system-cluster-critical brings the ResourceQuota that GKE asks for
hostNetwork: false            # for an API server that cannot reach pods
ports:
  https: 8443
  admin: 8080
service:                      # neither can be changed safely later
  port: 443
  clusterIP: ""               # fix it for a kube-scheduler that has no cluster DNS
tls:
  secretName: ""              # with tls.crt, tls.key and ca.crt, as cert-manager makes it
  # With ca.crt; callers then need a certificate from it. Give the API server one first, or every
  # plugin that fails closed will block its requests. Managed clusters cannot.
  clientCaSecretName: ""
resources:
  requests: {cpu: 250m, memory: 512Mi}
nodeSelector: {}
tolerations: []
podAnnotations: {}
extraVolumes: []              # for both daemons
extraVolumeMounts: []

# For pools with the tofu driver. The image needs `cp`, a static OpenTofu and your module, which a
# pool then finds in /tofu/module.
tofu:
  image: ""
  program: /usr/local/bin/tofu
  module: /module
  secretName: ""              # becomes the environment: the provider's and the backend's credentials

# A second kube-scheduler that uses the extender, for clusters whose own cannot be configured.
kubeScheduler:
  enabled: false
  name: quarterdeck-extended  # the schedulerName of its pods
  image: ""                   # the default is Kubernetes' own, at the cluster's version
  replicas: 2
  clientSecretName: ""        # with tls.crt and tls.key, if client certificates are required
  resources:
    requests: {cpu: 100m, memory: 128Mi}

# The node daemon. It runs as root, to use the runtime's socket.
node:
  enabled: false
  plugins: {}
  pluginConfigMaps: [node-plugins]
  args: []                    # such as --reserved-cpus=0-1
  publishTopology: true       # needs deploy/node-resource-topology.yaml
  watchPods: true             # to see pod-level resources; every node's daemon may then read every pod
  nriDir: /var/run/nri
  kubeletDir: /var/lib/kubelet
  adminPort: 8081
  priorityClassName: ""
  resources:
    requests: {cpu: 50m, memory: 64Mi}
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: [{operator: Exists}]
