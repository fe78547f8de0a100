# Enough of the Kubernetes policy working group's two kinds for the audit to publish. If your cluster
# has them already, as it does with Kyverno or Kubewarden, keep those.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: policyreports.wgpolicyk8s.io
spec:
  group: wgpolicyk8s.io
  scope: Namespaced
  names: {kind: PolicyReport, plural: policyreports, singular: policyreport, shortNames: [polr]}
  versions:
    - name: v1alpha2
      served: true
      storage: true
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
      additionalPrinterColumns:
        - {name: Kind, type: string, jsonPath: .scope.kind}
        - {name: Object, type: string, jsonPath: .scope.name}
        - {name: Pass, type: integer, jsonPath: .summary.pass}
        - {name: Fail, type: integer, jsonPath: .summary.fail}
        - {name: Warn, type: integer, jsonPath: .summary.warn}
        - {name: Error, type: integer, jsonPath: .summary.error}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clusterpolicyreports.wgpolicyk8s.io
spec:
  group: wgpolicyk8s.io
  scope: Cluster
  names: {kind: ClusterPolicyReport, plural: clusterpolicyreports, singular: clusterpolicyreport, shortNames: [cpolr]}
  versions:
    - name: v1alpha2
      served: true
      storage: true
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
      additionalPrinterColumns:
        - {name: Kind, type: string, jsonPath: .scope.kind}
        - {name: Object, type: string, jsonPath: .scope.name}
        - {name: Pass, type: integer, jsonPath: .summary.pass}
        - {name: Fail, type: integer, jsonPath: .summary.fail}
        - {name: Warn, type: integer, jsonPath: .summary.warn}
        - {name: Error, type: integer, jsonPath: .summary.error}
