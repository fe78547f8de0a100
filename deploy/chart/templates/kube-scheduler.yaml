{{- define "quarterdeck.schedulerConfig" -}}
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
leaderElection:
  leaderElect: true
  resourceNamespace: {{ quote .Release.Namespace }}
  resourceName: {{ .Release.Name }}-kube-scheduler
profiles:
  - schedulerName: {{ quote .Values.kubeScheduler.name }}
extenders:
  - urlPrefix: {{ dig "webhooks" "url" (printf "https://%s.%s.svc:%v" .Release.Name .Release.Namespace .Values.service.port) .Values.config | trimSuffix "/" }}/extender
    enableHTTPS: true
    tlsConfig:
      caFile: /etc/quarterdeck/ca/ca.crt
      {{- if .Values.kubeScheduler.clientSecretName }}
      certFile: /etc/quarterdeck/client/tls.crt
      keyFile: /etc/quarterdeck/client/tls.key
      {{- end }}
    nodeCacheCapable: true
    filterVerb: filter
    prioritizeVerb: prioritize
    preemptVerb: preempt
    bindVerb: bind
    weight: 5
{{- end }}
{{- with .Values.kubeScheduler }}
{{- if .enabled }}
{{- if and $.Values.tls.clientCaSecretName (not .clientSecretName) }}
{{- fail "with tls.clientCaSecretName, kubeScheduler needs a clientSecretName" }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "quarterdeck.namespaced" (list $ "kube-scheduler" "-kube-scheduler") | nindent 2 }}
{{- $account := dict "root" $ "component" "kube-scheduler" "account" "-kube-scheduler" }}
{{- range list "kube-scheduler" "volume-scheduler" }}
{{- include "quarterdeck.grant" (merge (dict "suffix" (print "-" .) "namespace" "*" "role" (print "system:" .)) $account) }}
{{- end }}
{{- $rule := dict "apiGroups" (list "coordination.k8s.io") "resources" (list "leases") "resourceNames" (list (print $.Release.Name "-kube-scheduler")) "verbs" (list "get" "update") }}
{{- include "quarterdeck.grant" (merge (dict "suffix" "-kube-scheduler" "namespace" $.Release.Namespace "rules" (list $rule)) $account) }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "quarterdeck.namespaced" (list $ "kube-scheduler" "-kube-scheduler") | nindent 2 }}
data:
  config.yaml: |
    {{- include "quarterdeck.schedulerConfig" $ | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "quarterdeck.namespaced" (list $ "kube-scheduler" "-kube-scheduler") | nindent 2 }}
spec:
  replicas: {{ .replicas }}
  {{- include "quarterdeck.strategy" (eq $.Values.antiAffinity "required") | nindent 2 }}
  selector:
    matchLabels:
      {{- include "quarterdeck.selector" (list $ "kube-scheduler") | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "quarterdeck.selector" (list $ "kube-scheduler") | nindent 8 }}
      annotations:
        quarterdeck.dev/config: {{ include "quarterdeck.schedulerConfig" $ | sha256sum | quote }}
    spec:
      serviceAccountName: {{ $.Release.Name }}-kube-scheduler
      {{- include "quarterdeck.placement" (list $ "kube-scheduler") | nindent 6 }}
      {{- include "quarterdeck.nonRoot" $ | nindent 6 }}
      {{- include "quarterdeck.pullSecrets" $ | nindent 6 }}
      containers:
        - name: kube-scheduler
          {{- /* Managed clusters add a suffix of their own to the version. */}}
          image: {{ .image | default (print "registry.k8s.io/kube-scheduler:" (regexFind "^v[0-9]+\\.[0-9]+\\.[0-9]+" $.Capabilities.KubeVersion.Version)) | quote }}
          command:
            - kube-scheduler
            - --config=/etc/quarterdeck/config/config.yaml
            - --authentication-skip-lookup
          livenessProbe:
            httpGet: {path: /healthz, port: 10259, scheme: HTTPS}
            initialDelaySeconds: 15
          readinessProbe:
            httpGet: {path: /healthz, port: 10259, scheme: HTTPS}
          resources: {{ toJson .resources }}
          {{- include "quarterdeck.confined" $ | nindent 10 }}
          volumeMounts:
            - {name: config, mountPath: /etc/quarterdeck/config, readOnly: true}
            - {name: ca, mountPath: /etc/quarterdeck/ca, readOnly: true}
            {{- if .clientSecretName }}
            - {name: client, mountPath: /etc/quarterdeck/client, readOnly: true}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ $.Release.Name }}-kube-scheduler}
        # The pod waits until the daemon has written this key.
        - name: ca
          secret:
            secretName: {{ $.Values.tls.secretName | default (print $.Release.Name "-ca") | quote }}
            items: [{key: ca.crt, path: ca.crt}]
        {{- with .clientSecretName }}
        - name: client
          secret: {secretName: {{ quote . }}}
        {{- end }}
{{- end }}
{{- end }}
