name: a pod inherits from its namespace
objects:
  - {apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {example.com/cost-centre: cc-1234}}}
input: {apiVersion: v1, kind: Pod, metadata: {namespace: shop, labels: {app: web}}}
expect:
  patch: [{op: add, path: /metadata/labels, value: {app: web, example.com/cost-centre: cc-1234}}]
---
name: with neither it is denied
input: {apiVersion: v1, kind: Pod, metadata: {name: web}}
expect: {outcome: deny}
---
name: its own must be well formed
input: {apiVersion: v1, kind: Pod, metadata: {labels: {example.com/cost-centre: sales}}}
expect: {reason: sales is not a cost centre}
