{{- with .Values.node }}
{{- if .enabled }}
{{- $rules := list }}
{{- if .publishTopology }}
{{- $rules = append $rules (dict "apiGroups" (list "topology.node.k8s.io") "resources" (list "noderesourcetopologies") "verbs" (list "get" "create" "patch")) }}
{{- end }}
{{- if dig "watchPods" true . }}
{{- $rules = append $rules (dict "apiGroups" (list "") "resources" (list "pods") "verbs" (list "list" "watch")) }}
{{- end }}
{{- $isOpenShift := $.Capabilities.APIVersions.Has "security.openshift.io/v1" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "quarterdeck.namespaced" (list $ "node" "-node") | nindent 2 }}
automountServiceAccountToken: {{ not (empty $rules) }}
{{- if $rules }}
{{- include "quarterdeck.grant" (dict "root" $ "component" "node" "account" "-node" "suffix" "-node" "namespace" "*" "rules" $rules) }}
{{- /* Events about nodes are kept there. */}}
{{- $events := dict "apiGroups" (list "events.k8s.io") "resources" (list "events") "verbs" (list "create") }}
{{- include "quarterdeck.grant" (dict "root" $ "component" "node" "account" "-node" "suffix" "-node" "namespace" "default" "rules" (list $events)) }}
{{- end }}
{{- if $isOpenShift }}
{{- /* No lesser constraint allows root, the host's folders and the runtime's socket. */}}
{{- $use := dict "apiGroups" (list "security.openshift.io") "resources" (list "securitycontextconstraints") "resourceNames" (list "privileged") "verbs" (list "use") }}
{{- include "quarterdeck.grant" (dict "root" $ "component" "node" "account" "-node" "suffix" "-node" "namespace" $.Release.Namespace "rules" (list $use)) }}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "quarterdeck.namespaced" (list $ "node" "-node-config") | nindent 2 }}
data:
  config.yaml: |
    {{- include "quarterdeck.commonConfig" $ | nindent 4 }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "quarterdeck.namespaced" (list $ "node" "-node-plugins") | nindent 2 }}
{{ include "quarterdeck.pluginFiles" .plugins }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "quarterdeck.namespaced" (list $ "node" "-node") | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "quarterdeck.selector" (list $ "node") | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "quarterdeck.selector" (list $ "node") | nindent 8 }}
      annotations:
        quarterdeck.dev/config: {{ include "quarterdeck.commonConfig" $ | sha256sum | quote }}
        prometheus.io/scrape: "true"
        prometheus.io/port: {{ .adminPort | quote }}
    spec:
      serviceAccountName: {{ $.Release.Name }}-node
      priorityClassName: {{ .priorityClassName | quote }}
      nodeSelector: {{ toJson .nodeSelector }}
      tolerations: {{ toJson .tolerations }}
      # A virtual node has no machine to pin containers on, and Liqo would try to offload the pod.
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: liqo.io/type, operator: NotIn, values: [virtual-node]}
                  - {key: type, operator: NotIn, values: [virtual-kubelet]}
      securityContext:
        runAsUser: 0
        {{- if $isOpenShift }}
        seLinuxOptions: {type: spc_t}
        {{- end }}
        seccompProfile: {type: RuntimeDefault}
      {{- include "quarterdeck.pullSecrets" $ | nindent 6 }}
      containers:
        - name: quarterdeck
          {{- include "quarterdeck.image" (list $ false) | nindent 10 }}
          args:
            - node
            - --plugins=/etc/quarterdeck/plugins
            - --config=/etc/quarterdeck/config/config.yaml
            - --sysfs=/host/sys
            - --admin-listen=:{{ .adminPort }}
            - --log-format=json
            {{- if not .publishTopology }}
            - --publish-topology=false
            {{- end }}
            {{- if not (dig "watchPods" true .) }}
            - --watch-pods=false
            {{- end }}
            {{- range .args }}
            - {{ quote . }}
            {{- end }}
          {{- if $rules }}
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          {{- end }}
          ports:
            - {name: admin, containerPort: {{ .adminPort }}}
          {{- include "quarterdeck.probes" $ | nindent 10 }}
          resources: {{ toJson .resources }}
          {{- include "quarterdeck.confined" $ | nindent 10 }}
          volumeMounts:
            {{- include "quarterdeck.mounts" $ | nindent 12 }}
            - {name: run, mountPath: /run/quarterdeck}
            - {name: sys, mountPath: /host/sys, readOnly: true}
            - {name: cgroups, mountPath: /host/sys/fs/cgroup}
            - {name: nri, mountPath: /var/run/nri}
            - {name: pod-resources, mountPath: /var/lib/kubelet/pod-resources}
      volumes:
        {{- include "quarterdeck.volumes" (list $ "-node" .pluginConfigMaps) | nindent 8 }}
        - {name: run, emptyDir: {}}
        - {name: sys, hostPath: {path: /sys}}
        # To set the cpuset of a container whose update the runtime has dropped.
        - {name: cgroups, hostPath: {path: /sys/fs/cgroup}}
        # Folders, since a socket is made anew when its server restarts.
        - {name: nri, hostPath: {path: {{ quote .nriDir }}, type: DirectoryOrCreate}}
        # Not the kubelet's whole folder, which holds every pod's Secrets.
        - {name: pod-resources, hostPath: {path: {{ print .kubeletDir "/pod-resources" | quote }}}}
{{- end }}
{{- end }}
