name: baseline denies a privileged container
input:
  apiVersion: v1
  kind: Pod
  spec: {containers: [{name: app, securityContext: {privileged: true}}]}
expect:
  outcome: deny
  reason: {contains: "[privileged]"}
---
name: baseline allows a plain pod
input: {apiVersion: v1, kind: Pod, spec: {containers: [{name: app}]}}
expect: {outcome: allow}
---
name: restricted denies the same, in a template too
settings: {level: restricted}
input: {apiVersion: apps/v1, kind: Deployment, spec: {template: {spec: {containers: [{name: app}]}}}}
expect:
  reason: {contains: "[runAsNonRoot]"}
---
name: a Service is none of its business
input: {apiVersion: v1, kind: Service}
expect: {outcome: skip}
---
name: an unknown level is refused at load
settings: {level: strict}
input: {apiVersion: v1, kind: Pod}
expect: {outcome: fail, cause: load}
