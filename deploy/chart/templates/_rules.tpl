{{/* A rule to list and watch a kind. Takes its apiVersion and kind. The plural is a guess. */}}
{{- define "quarterdeck.watching" -}}
{{- $kind := lower .kind -}}
{{- $plural := print $kind "s" -}}
{{- if eq $kind "endpoints" }}{{ $plural = $kind }}
{{- else if regexMatch "(s|x|ch|sh)$" $kind }}{{ $plural = print $kind "es" }}
{{- else if regexMatch "[^aeiou]y$" $kind }}{{ $plural = print (trimSuffix "y" $kind) "ies" }}
{{- end -}}
{{- $group := ternary (dir .apiVersion) "" (contains "/" .apiVersion) -}}
{apiGroups: [{{ quote $group }}], resources: [{{ quote $plural }}], verbs: [list, watch]}
{{- end }}

{{/* The daemon's rules, as lists by namespace. Those for the whole cluster are under `*`. */}}
{{- define "quarterdeck.rules" -}}
{{- $name := .Release.Name -}}
{{- $config := .Values.config -}}
{{- $capacity := $config.capacity | default dict -}}
{{- $schedules := dig "scheduler" "enabled" true $config -}}
{{- $extends := or .Values.extender.enabled .Values.kubeScheduler.enabled -}}
{{- $pools := or $config.pools $config.poolDrivers -}}
{{- $consolidates := $config.poolDrivers -}}
{{- $drivers := values ($config.poolDrivers | default dict) -}}
{{- range $config.pools }}{{ $consolidates = or $consolidates .consolidate }}{{ $drivers = append $drivers (.driver | default dict) }}{{ end -}}
{{- $audits := dig "audit" "enabled" false $config -}}
{{- $gatekeeper := dig "gatekeeper" "objects" false $config -}}
{{- $exceptions := or (dig "policyExceptions" "namespaces" list $config) (dig "policyExceptions" "clusterWideNamespaces" list $config) -}}
- namespace: "*"
  rules:
    - {apiGroups: [""], resources: [nodes, pods, namespaces], verbs: [list, watch]}
    - apiGroups: [admissionregistration.k8s.io]
      resources: [validatingwebhookconfigurations, mutatingwebhookconfigurations]
      resourceNames: [{{ quote $name }}]
      verbs: [get, list, watch, update]
    {{- if dig "pluginObjects" true $config }}
    - {apiGroups: [quarterdeck.dev], resources: [plugins], verbs: [list, watch]}
    - {apiGroups: [quarterdeck.dev], resources: [plugins/status], verbs: [patch]}
    {{- end }}
    {{- if $gatekeeper }}
    - apiGroups: [templates.gatekeeper.sh, constraints.gatekeeper.sh, expansion.gatekeeper.sh, config.gatekeeper.sh, syncset.gatekeeper.sh]
      resources: ["*"]
      verbs: [list, watch]
    - apiGroups: [templates.gatekeeper.sh, constraints.gatekeeper.sh, expansion.gatekeeper.sh, config.gatekeeper.sh, syncset.gatekeeper.sh]
      resources: ["*/status"]
      verbs: [patch]
    - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [create, patch]}
    {{- /* To see whether Gatekeeper runs. */}}
    - {apiGroups: [admissionregistration.k8s.io], resources: [validatingwebhookconfigurations], verbs: [list]}
    {{- end }}
    {{- if $exceptions }}
    - {apiGroups: [quarterdeck.dev], resources: [policyexceptions], verbs: [list, watch]}
    - {apiGroups: [quarterdeck.dev], resources: [policyexceptions/status], verbs: [patch]}
    {{- end }}
    {{- if dig "decisionReviews" true $config }}
    - {apiGroups: [quarterdeck.dev], resources: [decisionreviews], verbs: [list, watch, delete]}
    - {apiGroups: [quarterdeck.dev], resources: [decisionreviews/status], verbs: [patch]}
    {{- end }}
    {{- if or $schedules $extends }}
    - {apiGroups: [""], resources: [pods], verbs: [get]}
    - {apiGroups: [""], resources: [pods/binding], verbs: [create]}
    {{- end }}
    {{- if $schedules }}
    - {apiGroups: [""], resources: [pods/status, persistentvolumes, persistentvolumeclaims], verbs: [patch]}
    - {apiGroups: [storage.k8s.io], resources: [storageclasses, csidrivers, csistoragecapacities], verbs: [list, watch]}
    - {apiGroups: [scheduling.k8s.io], resources: [podgroups, workloads], verbs: [get, list, watch]}
    - {apiGroups: [scheduling.x-k8s.io], resources: [podgroups], verbs: [get, list, watch]}
    - {apiGroups: [scheduling.volcano.sh], resources: [podgroups], verbs: [get, list, watch, patch]}
    - {apiGroups: [scheduling.k8s.io, scheduling.x-k8s.io, scheduling.volcano.sh], resources: [podgroups/status], verbs: [patch]}
    {{- if dig "scheduler" "preemption" false $config }}
    - {apiGroups: [""], resources: [pods], verbs: [delete]}
    - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
    {{- end }}
    {{- end }}
    {{- if $extends }}
    - {apiGroups: [""], resources: [nodes], verbs: [patch]}
    {{- end }}
    {{- if or $schedules $extends $pools }}
    - {apiGroups: [""], resources: [persistentvolumes, persistentvolumeclaims], verbs: [list, watch]}
    - {apiGroups: [storage.k8s.io], resources: [csinodes], verbs: [list, watch]}
    {{- end }}
    {{- if .Values.scaleDown.enabled }}
    - {apiGroups: [""], resources: [pods], verbs: [get, patch]}
    - {apiGroups: [apps], resources: [replicasets], verbs: [get, list, patch]}
    - {apiGroups: [apps], resources: [deployments, statefulsets], verbs: [get]}
    - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
    {{- end }}
    {{- if $pools }}
    - {apiGroups: [""], resources: [nodes], verbs: [get, patch, delete]}
    - {apiGroups: [apps], resources: [daemonsets], verbs: [list, watch]}
    - {apiGroups: [storage.k8s.io], resources: [storageclasses, csidrivers, csistoragecapacities], verbs: [list, watch]}
    - {apiGroups: [scheduling.k8s.io], resources: [podgroups, workloads], verbs: [list, watch]}
    - {apiGroups: [scheduling.x-k8s.io, scheduling.volcano.sh], resources: [podgroups], verbs: [list, watch]}
    {{- end }}
    {{- if $consolidates }}
    - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
    - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
    - {apiGroups: [apps], resources: [replicasets, deployments, statefulsets], verbs: [get]}
    {{- end }}
    {{- if $config.poolDrivers }}
    - {apiGroups: [quarterdeck.dev], resources: [nodepools], verbs: [list, watch, patch]}
    - {apiGroups: [quarterdeck.dev], resources: [nodepools/status], verbs: [patch]}
    {{- end }}
    {{- if or (and $schedules (dig "scheduler" "events" true $config)) $extends $exceptions .Values.scaleDown.enabled $pools $capacity.remotes $capacity.publish }}
    - {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
    {{- end }}
    {{- if $audits }}
    - apiGroups: [wgpolicyk8s.io]
      resources: [policyreports, clusterpolicyreports]
      verbs: [list, watch, create, patch, delete]
    - {apiGroups: [openreports.io], resources: [reports, clusterreports], verbs: [list, watch, create, patch, delete]}
    {{- if not (hasKey $config.audit "kinds") }}
    - {apiGroups: [apps], resources: [deployments, statefulsets, daemonsets], verbs: [list, watch]}
    - {apiGroups: [batch], resources: [jobs, cronjobs], verbs: [list, watch]}
    {{- end }}
    {{- end }}
    {{- range .Values.rbac.extraRules }}
    - {{ toJson . }}
    {{- end }}
- namespace: {{ quote .Release.Namespace }}
  rules:
    - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, create, update, patch, delete]}
    - {apiGroups: [""], resources: [configmaps], resourceNames: ["{{ $name }}-questions"], verbs: [list, watch, patch]}
    - {apiGroups: [""], resources: [configmaps], resourceNames: ["{{ $name }}-loaded"], verbs: [get, create, patch]}
    {{- if not .Values.tls.secretName }}
    {{- /* To write the Secret back if it is deleted. RBAC cannot limit this verb to one name. */}}
    - {apiGroups: [""], resources: [secrets], verbs: [create]}
    - {apiGroups: [""], resources: [secrets], resourceNames: ["{{ $name }}-ca"], verbs: [get, update]}
    {{- end }}
    {{- if $pools }}
    - {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch, create, update, patch, delete]}
    {{- else }}
    {{- /* To report the machines of a pool that was taken out of the values. */}}
    - {apiGroups: [""], resources: [configmaps], verbs: [list]}
    - {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
    {{- end }}
{{- range $drivers }}
{{- if and .clusterApi (not .clusterApi.kubeconfig) }}
- namespace: {{ required "a clusterApi driver needs `namespace`" .clusterApi.namespace | quote }}
  rules:
    - {apiGroups: [cluster.x-k8s.io], resources: [machinedeployments], resourceNames: [{{ required "a clusterApi driver needs `machineDeployment`" .clusterApi.machineDeployment | quote }}], verbs: [get, patch]}
    - {apiGroups: [cluster.x-k8s.io], resources: [machines], verbs: [list, patch]}
{{- end }}
{{- end }}
{{- /* Events about what has no namespace are kept there. */}}
- namespace: default
  rules:
    - {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
{{- range $capacity.publish }}
- namespace: {{ quote .namespace }}
  rules:
    - {apiGroups: [""], resources: [configmaps], resourceNames: [{{ .name | default "quarterdeck-capacity" | quote }}], verbs: [create, patch]}
{{- end }}
{{- range $capacity.remotes }}
{{- if not .kubeconfig }}
- namespace: {{ quote .namespace }}
  rules:
    - {apiGroups: [""], resources: [configmaps], resourceNames: [{{ .name | default "quarterdeck-capacity" | quote }}], verbs: [get, watch]}
{{- end }}
{{- end }}
{{- $watched := ternary (dig "audit" "kinds" list $config) list (or $audits $gatekeeper) }}
{{- $watched = concat $watched (dig "gatekeeper" "grants" list $config) }}
{{- range .Values.plugins }}{{ $watched = concat $watched (.grants | default list) }}{{ end }}
{{- $watched = concat $watched (dig "pluginObjectLimits" "grants" list $config) }}
{{- range $watched }}
- namespace: {{ .namespace | default "*" | quote }}
  rules: [{{ include "quarterdeck.watching" . }}]
{{- end }}
{{- end }}

{{/* Gives an account a role. Takes the root, the account's component and suffix, the binding's
suffix, a namespace or `*`, and either rules or the name of a ClusterRole. */}}
{{- define "quarterdeck.grant" -}}
{{- $scope := ternary "Cluster" "" (eq .namespace "*") -}}
{{- $metadata := include "quarterdeck.metadata" (list .root .component .suffix) | fromYaml -}}
{{- if not $scope }}{{ $_ := set $metadata "namespace" .namespace }}{{ end }}
{{- if .rules }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $scope }}Role
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  {{- toYaml .rules | nindent 2 }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $scope }}RoleBinding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $scope }}Role, name: {{ .role | default $metadata.name | quote }}}
subjects:
  - {kind: ServiceAccount, namespace: {{ quote .root.Release.Namespace }}, name: {{ print .root.Release.Name .account | quote }}}
{{- end }}
