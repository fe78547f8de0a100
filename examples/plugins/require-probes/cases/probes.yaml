name: a server with no probe is denied
input: {apiVersion: v1, kind: Pod, spec: {containers: [{name: web, ports: [{containerPort: 80}]}]}}
expect:
  reason: container "web" serves a port, so it needs a readinessProbe
---
name: one that is only checked for readiness gets a warning
settings: {exemptContainers: [proxy]}
input:
  apiVersion: v1
  kind: Pod
  spec:
    containers:
      - {name: proxy, ports: [{containerPort: 81}]}
      - {name: web, ports: [{containerPort: 80}], readinessProbe: {tcpSocket: {port: 80}}}
expect:
  outcome: allow
  warnings: [container "web" has no livenessProbe]
