name: a tag is not enough, whatever comes before it
input:
  apiVersion: v1
  kind: Pod
  metadata: {annotations: {trap: '"spec": {}, \" ]'}}
  spec:
    initContainers: []
    containers: [{args: ["}", ","], image: "a@sha256:0"}, {image: "web:1"}]
expect:
  reason: {contains: "web:1 needs a digest"}
---
name: a digest is
input: {apiVersion: v1, kind: Pod, spec: {containers: [{image: "web:1@sha256:0"}]}}
expect: {outcome: allow}
