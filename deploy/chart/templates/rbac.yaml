apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "quarterdeck.namespaced" (list . "daemon" "") | nindent 2 }}
{{- $byNamespace := dict }}
{{- range include "quarterdeck.rules" . | fromYamlArray }}
{{- $_ := set $byNamespace .namespace (concat (get $byNamespace .namespace | default list) .rules) }}
{{- end }}
{{- range $namespace, $rules := $byNamespace }}
{{- include "quarterdeck.grant" (dict "root" $ "component" "daemon" "account" "" "suffix" "" "namespace" $namespace "rules" $rules) }}
{{- end }}
---
# Bind it to whoever may run `quarterdeck status` and `quarterdeck explain`.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "quarterdeck.namespaced" (list . "daemon" "-viewer") | nindent 2 }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: ["{{ .Release.Name }}-questions"], verbs: [get, patch]}
