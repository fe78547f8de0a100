apiVersion: templates.gatekeeper.sh/v1
kind: ConstraintTemplate
metadata:
  name: uniqueports
  annotations:
    metadata.gatekeeper.sh/requires-sync-data: |
      [[{"groups": [""], "versions": ["v1"], "kinds": ["Service"]}]]
spec:
  crd:
    spec:
      names:
        kind: UniquePorts
  targets:
    - target: admission.k8s.gatekeeper.sh
      code:
        - engine: Rego
          source:
            version: v1
            rego: |
              package uniqueports

              import data.lib.ports

              violation contains {"msg": msg} if {
                own := input.review.object
                some name, other in data.inventory.namespace[own.metadata.namespace].v1.Service
                name != own.metadata.name
                shared := ports.of(own) & ports.of(other)
                count(shared) > 0
                msg := sprintf("%v has the ports %v too", [name, shared])
              }
            libs:
              - |
                package lib.ports

                of(service) := {it.port | some it in service.spec.ports}
---
apiVersion: constraints.gatekeeper.sh/v1beta1
kind: UniquePorts
metadata:
  name: unique-ports
spec:
  enforcementAction: warn
  match:
    kinds: [{apiGroups: [""], kinds: [Service]}]
