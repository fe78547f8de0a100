apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "quarterdeck.namespaced" (list . "daemon" "-config") | nindent 2 }}
data:
  config.yaml: |
    {{- include "quarterdeck.config" . | nindent 4 }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "quarterdeck.namespaced" (list . "daemon" "-plugins") | nindent 2 }}
{{ include "quarterdeck.pluginFiles" .Values.plugins }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "quarterdeck.namespaced" (list . "daemon" "") | nindent 2 }}
spec:
  {{- with .Values.service.clusterIP }}
  clusterIP: {{ . | quote }}
  {{- end }}
  selector:
    {{- include "quarterdeck.selector" (list . "daemon") | nindent 4 }}
  ports:
    - {name: https, port: {{ .Values.service.port }}, targetPort: https}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "quarterdeck.namespaced" (list . "daemon" "") | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "quarterdeck.selector" (list . "daemon") | nindent 6 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "quarterdeck.namespaced" (list . "daemon" "") | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  {{- include "quarterdeck.strategy" (or .Values.hostNetwork (eq .Values.antiAffinity "required")) | nindent 2 }}
  selector:
    matchLabels:
      {{- include "quarterdeck.selector" (list . "daemon") | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "quarterdeck.selector" (list . "daemon") | nindent 8 }}
      annotations:
        quarterdeck.dev/config: {{ include "quarterdeck.config" . | sha256sum | quote }}
        prometheus.io/scrape: "true"
        prometheus.io/port: {{ .Values.ports.admin | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ .Release.Name | quote }}
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      # So that the sandbox's first process reaps what an interrupted driver leaves.
      shareProcessNamespace: true
      # The sleep, the last requests, and the drivers.
      terminationGracePeriodSeconds: 45
      {{- include "quarterdeck.placement" (list . "daemon") | nindent 6 }}
      {{- include "quarterdeck.nonRoot" . | nindent 6 }}
      {{- include "quarterdeck.pullSecrets" . | nindent 6 }}
      {{- with .Values.tofu }}
      {{- if .image }}
      initContainers:
        - name: tofu
          image: {{ .image | quote }}
          command: [cp, {{ .program | quote }}, /tofu/tofu]
          {{- include "quarterdeck.confined" $ | nindent 10 }}
          volumeMounts: [{name: tofu, mountPath: /tofu}]
        - name: module
          image: {{ .image | quote }}
          command: [cp, -R, {{ print .module "/." | quote }}, /tofu/module]
          {{- include "quarterdeck.confined" $ | nindent 10 }}
          volumeMounts: [{name: tofu, mountPath: /tofu}]
      {{- end }}
      {{- end }}
      containers:
        - name: quarterdeck
          {{- include "quarterdeck.image" (list . (not (empty (or .Values.config.pools .Values.config.poolDrivers)))) | nindent 10 }}
          args:
            - run
            - --plugins=/etc/quarterdeck/plugins
            - --config=/etc/quarterdeck/config/config.yaml
            - --listen=:{{ .Values.ports.https }}
            - --admin-listen=:{{ .Values.ports.admin }}
            - --log-format=json
          env:
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - {name: HOME, value: /tmp}
            {{- if .Values.tofu.image }}
            - {name: PATH, value: "/tofu:/opt/quarterdeck/bin:/usr/local/bin:/usr/bin:/bin"}
            {{- end }}
          {{- with .Values.tofu.secretName }}
          envFrom: [{secretRef: {name: {{ . | quote }}}}]
          {{- end }}
          ports:
            - {name: https, containerPort: {{ .Values.ports.https }}}
            - {name: admin, containerPort: {{ .Values.ports.admin }}}
          {{- include "quarterdeck.probes" . | nindent 10 }}
          # Until the Service has stopped sending requests here.
          lifecycle: {preStop: {sleep: {seconds: 5}}}
          resources: {{ toJson .Values.resources }}
          {{- include "quarterdeck.confined" . | nindent 10 }}
          volumeMounts:
            {{- include "quarterdeck.mounts" . | nindent 12 }}
            {{- if .Values.tls.secretName }}
            - {name: tls, mountPath: /etc/quarterdeck/tls, readOnly: true}
            {{- end }}
            {{- if .Values.tls.clientCaSecretName }}
            - {name: clients, mountPath: /etc/quarterdeck/clients, readOnly: true}
            {{- end }}
            {{- if .Values.tofu.image }}
            - {name: tofu, mountPath: /tofu}
            {{- end }}
      volumes:
        {{- include "quarterdeck.volumes" (list . "" .Values.pluginConfigMaps) | nindent 8 }}
        {{- with .Values.tls.secretName }}
        - name: tls
          secret: {secretName: {{ . | quote }}}
        {{- end }}
        {{- with .Values.tls.clientCaSecretName }}
        - name: clients
          secret: {secretName: {{ . | quote }}, items: [{key: ca.crt, path: ca.crt}]}
        {{- end }}
        {{- if .Values.tofu.image }}
        - {name: tofu, emptyDir: {}}
        {{- end }}
