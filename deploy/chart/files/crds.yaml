---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  name: plugins.quarterdeck.dev
spec:
  group: quarterdeck.dev
  names:
    kind: Plugin
    plural: plugins
    singular: plugin
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.mode
      name: Mode
      type: string
    - jsonPath: .status.interfaces
      name: Interfaces
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.digest
      name: Digest
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: >-
          A policy in a WebAssembly module. Writing a Plugin is as powerful as being
          cluster-admin.
        properties:
          metadata:
            properties:
              name:
                maxLength: 63
                type: string
            type: object
          spec:
            description: How the operator wants one plugin run.
            properties:
              admission:
                description: The failure policy and the limits for admission alone.
                properties:
                  memory:
                    x-kubernetes-int-or-string: true
                  onFailure:
                    description: What a failed call means.
                    enum:
                    - deny
                    - ignore
                    type: string
                  timeout:
                    type: string
                type: object
                x-kubernetes-preserve-unknown-fields: true
              audit:
                description: With `false`, the audit leaves the plugin out.
                type: boolean
              grants:
                description: The kinds of object that the plugin may read.
                items:
                  description: Permission to read one kind of object.
                  properties:
                    apiVersion:
                      description: As in a manifest.
                      type: string
                    kind:
                      description: As in a manifest.
                      type: string
                    namespace:
                      description: The only namespace that may be read, if not all.
                      type: string
                  required:
                  - apiVersion
                  - kind
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              match:
                description: Narrows what the plugin is asked about.
                properties:
                  exemptGroups:
                    description: Groups whose members' requests the plugin does not see.
                    items:
                      type: string
                    type: array
                  exemptUsers:
                    description: Users whose requests the plugin does not see.
                    items:
                      type: string
                    type: array
                  namespaceSelector:
                    description: Selects by the labels of the object's namespace.
                    properties:
                      matchExpressions:
                        description: Requirements that must all hold.
                        items:
                          description: A condition on one label.
                          properties:
                            key:
                              description: The label's key.
                              type: string
                            operator:
                              description: How its value is compared.
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                              - Gt
                              - Lt
                              type: string
                            values:
                              description: What it is compared with.
                              items:
                                type: string
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        type: array
                      matchLabels:
                        additionalProperties:
                          type: string
                        description: Labels that must all be there.
                        type: object
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  objectSelector:
                    description: Selects by the labels of the object, before or after the change.
                    properties:
                      matchExpressions:
                        description: Requirements that must all hold.
                        items:
                          description: A condition on one label.
                          properties:
                            key:
                              description: The label's key.
                              type: string
                            operator:
                              description: How its value is compared.
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                              - Gt
                              - Lt
                              type: string
                            values:
                              description: What it is compared with.
                              items:
                                type: string
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        type: array
                      matchLabels:
                        additionalProperties:
                          type: string
                        description: Labels that must all be there.
                        type: object
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  rules:
                    description: Replaces the rules that the plugin asks for.
                    items:
                      description: A set of requests, in the form that webhook configurations use.
                      properties:
                        apiGroups:
                          description: "`\"\"` is the core group, and `*` is all."
                          items:
                            type: string
                          type: array
                        apiVersions:
                          description: "`*` is all."
                          items:
                            type: string
                          type: array
                        operations:
                          description: What is being done.
                          items:
                            description: The operation of a request.
                            enum:
                            - CREATE
                            - UPDATE
                            - DELETE
                            - CONNECT
                            - "*"
                            type: string
                          type: array
                        resources:
                          description: Plural names, each with an optional `/subresource`. Either part may be `*`.
                          items:
                            type: string
                          type: array
                        scope:
                          description: Whether the resource has a namespace.
                          enum:
                          - Cluster
                          - Namespaced
                          - "*"
                          type: string
                      required:
                      - operations
                      - apiGroups
                      - apiVersions
                      - resources
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                type: object
                x-kubernetes-preserve-unknown-fields: true
              memory:
                description: The plugin's memory in one call, from `1Mi` to `2Gi`.
                x-kubernetes-int-or-string: true
              message:
                description: What the client is told in place of the plugin's own reason for a denial.
                type: string
              mode:
                description: >-
                  With `monitor`, the plugin's decisions are recorded and change nothing. With
                  `warn`, the client also sees a denial as a warning.
                enum:
                - enforce
                - monitor
                - warn
                type: string
              mutating:
                description: Whether an admission plugin runs as a mutator, whatever the module says.
                type: boolean
              onFailure:
                description: Whether a failed call blocks the decision or is skipped.
                enum:
                - deny
                - ignore
                type: string
              order:
                description: Plugins with a lower order run first. Plugins with the same order run by name.
                type: integer
              podTemplates:
                description: >-
                  Whether a validator of pods also checks the pod templates of Deployments, Jobs
                  and the like.
                type: boolean
              poolSizing:
                description: The failure policy and the limits for pool sizing alone.
                properties:
                  memory:
                    x-kubernetes-int-or-string: true
                  onFailure:
                    description: What a failed call means.
                    enum:
                    - deny
                    - ignore
                    type: string
                  timeout:
                    type: string
                type: object
                x-kubernetes-preserve-unknown-fields: true
              scaleDown:
                description: The failure policy and the limits for scale-down alone.
                properties:
                  memory:
                    x-kubernetes-int-or-string: true
                  onFailure:
                    description: What a failed call means.
                    enum:
                    - deny
                    - ignore
                    type: string
                  timeout:
                    type: string
                type: object
                x-kubernetes-preserve-unknown-fields: true
              scheduling:
                description: The failure policy and the limits for scheduling alone.
                properties:
                  memory:
                    x-kubernetes-int-or-string: true
                  onFailure:
                    description: What a failed call means.
                    enum:
                    - deny
                    - ignore
                    type: string
                  timeout:
                    type: string
                type: object
                x-kubernetes-preserve-unknown-fields: true
              settings:
                description: The plugin's own settings, which the plugin validates when it loads.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              source:
                description: "Where the module comes from: `stock:NAME` or `oci://REGISTRY/REPOSITORY@sha256:DIGEST`. A tag may take the digest's place if the daemon requires signatures."
                type: string
              timeout:
                description: The plugin's own running time in one call, from `1ms` to `25s`.
                type: string
              topology:
                description: The failure policy and the limits for NUMA placement alone.
                properties:
                  memory:
                    x-kubernetes-int-or-string: true
                  onFailure:
                    description: What a failed call means.
                    enum:
                    - deny
                    - ignore
                    type: string
                  timeout:
                    type: string
                type: object
                x-kubernetes-preserve-unknown-fields: true
              weight:
                description: The factor by which the plugin's node scores are multiplied, from 0 to 100.
                maximum: 255
                minimum: 0
                type: integer
              workloads:
                description: The workloads that are opted in to a scale-down plugin.
                properties:
                  load:
                    description: Where a pod's load is read, unless the workload names a source of its own.
                    type: string
                  selector:
                    description: Selects workloads by their labels and those of their pod template.
                    properties:
                      matchExpressions:
                        description: Requirements that must all hold.
                        items:
                          description: A condition on one label.
                          properties:
                            key:
                              description: The label's key.
                              type: string
                            operator:
                              description: How its value is compared.
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                              - Gt
                              - Lt
                              type: string
                            values:
                              description: What it is compared with.
                              items:
                                type: string
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        type: array
                      matchLabels:
                        additionalProperties:
                          type: string
                        description: Labels that must all be there.
                        type: object
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                type: object
                x-kubernetes-preserve-unknown-fields: true
            required:
            - source
            type: object
            x-kubernetes-preserve-unknown-fields: true
          status:
            default:
              observedGeneration: -1
            description: Whether the plugin is in force, and which version of it.
            properties:
              conditions:
                description: "`Ready` is true when every replica serves this generation, and its webhook is registered."
                items:
                  properties:
                    lastTransitionTime:
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - type
                  - status
                  - observedGeneration
                  - lastTransitionTime
                  - reason
                  - message
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              digest:
                description: The digest of the module that is in force.
                type: string
              interfaces:
                description: The decisions that the plugin makes.
                items:
                  type: string
                type: array
              lastGood:
                description: >-
                  The last version that loaded on every ready replica. It serves while the spec
                  does not load.
                properties:
                  generation:
                    description: The object's `metadata.generation` at the time.
                    type: integer
                  source:
                    description: The `source` of that spec, with a digest in place of any tag.
                    type: string
                  spec:
                    description: The object's `spec` at the time.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                required:
                - generation
                - spec
                - source
                type: object
              mode:
                description: The mode that is in force.
                enum:
                - enforce
                - monitor
                - warn
                type: string
              observedGeneration:
                description: The generation of the spec that the conditions are about.
                type: integer
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  name: decisionreviews.quarterdeck.dev
spec:
  group: quarterdeck.dev
  names:
    kind: DecisionReview
    plural: decisionreviews
    singular: decisionreview
  scope: Namespaced
  versions:
  - name: v1
    schema:
      openAPIV3Schema:
        description: Asks for the plugins' recent decisions about one object in the same namespace.
        properties:
          spec:
            description: The object to explain, which is in the review's own namespace.
            properties:
              kind:
                description: The object's kind, as kubectl takes it.
                maxLength: 253
                type: string
              name:
                description: The object's name.
                maxLength: 253
                type: string
            required:
            - kind
            - name
            type: object
          status:
            description: The answers so far.
            properties:
              decisions:
                additionalProperties:
                  items:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  type: array
                description: The decisions that each replica remembers, oldest first.
                type: object
              replicas:
                description: The replicas that will answer.
                items:
                  type: string
                type: array
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  name: policyexceptions.quarterdeck.dev
spec:
  group: quarterdeck.dev
  names:
    kind: PolicyException
    plural: policyexceptions
    singular: policyexception
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.plugin
      name: Plugin
      type: string
    - jsonPath: .spec.expires
      name: Expires
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: Keeps some objects from one admission plugin for a while.
        properties:
          spec:
            description: The objects that one admission plugin is not asked about.
            properties:
              expires:
                description: When the exception ends, such as 2027-01-31T00:00:00Z.
                type: string
              namespaces:
                description: >-
                  The namespaces of those objects, if not the exception's own. `*` is the whole
                  cluster.
                items:
                  type: string
                type: array
              plugin:
                description: The name of the plugin.
                type: string
              reason:
                description: Why the policy does not apply. Reports show this.
                maxLength: 1000
                type: string
              selector:
                description: Selects objects by their labels. `{}` selects all.
                properties:
                  matchExpressions:
                    description: Requirements that must all hold.
                    items:
                      description: A condition on one label.
                      properties:
                        key:
                          description: The label's key.
                          type: string
                        operator:
                          description: How its value is compared.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          - Gt
                          - Lt
                          type: string
                        values:
                          description: What it is compared with.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: Labels that must all be there.
                    type: object
                type: object
                x-kubernetes-preserve-unknown-fields: true
            required:
            - plugin
            - selector
            - reason
            - expires
            type: object
            x-kubernetes-preserve-unknown-fields: true
          status:
            description: Whether the exception counts.
            properties:
              conditions:
                description: "`Ready` is true while the plugin is not asked about the selected objects."
                items:
                  properties:
                    lastTransitionTime:
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - type
                  - status
                  - observedGeneration
                  - lastTransitionTime
                  - reason
                  - message
                  type: object
                type: array
              observedGeneration:
                description: The generation of the spec that the conditions are about.
                type: integer
            required:
            - observedGeneration
            - conditions
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  name: nodepools.quarterdeck.dev
spec:
  group: quarterdeck.dev
  names:
    kind: NodePool
    plural: nodepools
    singular: nodepool
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.size
      name: Size
      type: integer
    - jsonPath: .spec.maximum
      name: Maximum
      type: integer
    - jsonPath: .status.waiting
      name: Waiting
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: >-
          Machines that are made when pods wait. Whoever writes a NodePool spends what
          its driver can.
        properties:
          metadata:
            properties:
              name:
                maxLength: 40
                type: string
            type: object
          spec:
            description: A set of machines that are all alike.
            properties:
              backoff:
                description: The pause after a failure. It doubles with each consecutive failure.
                type: string
              consolidate:
                description: >-
                  Whether pods are evicted from a node that is little used, so that the node can
                  be given back.
                type: boolean
              drainWait:
                description: The time between tainting a node and checking that no pod has arrived.
                type: string
              driver:
                description: The name of a driver under `poolDrivers` in the daemon's file.
                type: string
                x-kubernetes-validations:
                - message: another driver could not destroy the pool's machines, so make a new NodePool
                  rule: self == oldSelf
              joinTimeout:
                description: How long a machine has to become a ready Node.
                type: string
              maximum:
                description: The largest number of machines, at most 1000.
                minimum: 0
                type: integer
              minimum:
                description: The smallest number of machines.
                minimum: 0
                type: integer
              nodeName:
                description: >-
                  The name of the Node that a machine registers. `{name}` stands for the
                  machine's name.
                type: string
              plugin:
                description: The `pool-sizing` plugin that decides the size of the pool.
                type: string
              price:
                description: What one machine costs, in a unit that all pools share.
                type: number
              template:
                description: What a new node will have.
                properties:
                  labels:
                    additionalProperties:
                      type: string
                    type: object
                  resources:
                    additionalProperties:
                      x-kubernetes-int-or-string: true
                    description: The node's allocatable resources.
                    type: object
                  taints:
                    items:
                      additionalProperties:
                        type: string
                      type: object
                    type: array
                required:
                - resources
                type: object
                x-kubernetes-preserve-unknown-fields: true
            required:
            - maximum
            - template
            - driver
            type: object
            x-kubernetes-preserve-unknown-fields: true
          status:
            default:
              observedGeneration: -1
            description: What the pool has, and what it lacks.
            properties:
              conditions:
                description: "`Ready` is true while the daemon sizes the pool as its spec says, and its driver works."
                items:
                  properties:
                    lastTransitionTime:
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - type
                  - status
                  - observedGeneration
                  - lastTransitionTime
                  - reason
                  - message
                  type: object
                type: array
              lastError:
                description: Why the driver's last run failed, if it did.
                type: string
              machines:
                items:
                  properties:
                    name:
                      description: The name by which the driver knows the machine.
                      type: string
                    node:
                      description: The name of its Node.
                      type: string
                    phase:
                      description: "`booting`, `ready`, `leaving` or `deleting`."
                      type: string
                  required:
                  - name
                  - node
                  - phase
                  type: object
                type: array
              observedGeneration:
                description: The generation of the spec that the conditions are about.
                type: integer
              size:
                description: How many machines the pool has, in any phase.
                minimum: 0
                type: integer
              waiting:
                description: How many pods wait for a machine of the pool.
                minimum: 0
                type: integer
              waitingPods:
                description: The 20 oldest of those pods, as `namespace/name`.
                items:
                  type: string
                type: array
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
