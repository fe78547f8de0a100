name: a pod without the label is denied
interface: admission
input:
  apiVersion: v1
  kind: Pod
  metadata: {name: web}
expect:
  outcome: deny
  reason: pods need the label team
---
name: the label is a setting
interface: admission
settings: {label: owner}
input:
  apiVersion: v1
  kind: Pod
  metadata: {name: web, labels: {owner: shop}}
expect:
  outcome: allow
