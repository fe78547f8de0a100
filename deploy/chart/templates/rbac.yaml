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
{{- $audits := or (dig "audit" "enabled" false .Values.config) (dig "gatekeeper" "objects" false .Values.config) }}
{{- if and $audits (not (hasKey (.Values.config.audit | default dict) "kinds")) }}
{{- /* The audit follows the plugins. This role has the usual kinds, and no Secrets. */}}
{{- include "quarterdeck.grant" (dict "root" $ "component" "daemon" "account" "" "suffix" "-audit" "namespace" "*" "role" "view") }}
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
{{- if dig "decisionReviews" true .Values.config }}
---
# Lets whoever has the role edit or admin in a namespace run `quarterdeck explain` there.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "quarterdeck.metadata" (list . "daemon" "-tenant") | nindent 2 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - {apiGroups: [quarterdeck.dev], resources: [decisionreviews], verbs: [create, get, delete]}
{{- end }}
