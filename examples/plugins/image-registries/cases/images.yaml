name: a short name is from Docker Hub's library
input: {apiVersion: v1, kind: Pod, spec: {containers: [{image: nginx}, {image: registry.example.com/a/b:1}]}}
expect: {outcome: allow}
---
name: a host that only starts alike is refused, in an init container too
input: {apiVersion: v1, kind: Pod, spec: {initContainers: [{image: registry.example.com.test/a}]}}
expect:
  reason: {contains: registry.example.com.test/a is not from}
