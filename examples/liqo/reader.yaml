# In the provider: an identity that can read the report and nothing else.
apiVersion: v1
kind: ServiceAccount
metadata: {name: capacity-reader, namespace: research-offloaded}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: capacity-reader, namespace: research-offloaded}
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [quarterdeck-capacity], verbs: [get, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: capacity-reader, namespace: research-offloaded}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: capacity-reader}
subjects:
  - {kind: ServiceAccount, name: capacity-reader, namespace: research-offloaded}
