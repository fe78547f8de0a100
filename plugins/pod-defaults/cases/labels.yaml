name: only a missing label is added
settings: {labels: {team: web, tier: batch}}
input: {apiVersion: v1, kind: Pod, metadata: {labels: {team: shop}}, spec: {containers: [{name: app}]}}
expect:
  patch: [{op: add, path: /metadata/labels/tier, value: batch}]
