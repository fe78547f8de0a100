name: a free host is reserved
input: {apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: web}, spec: {rules: [{host: a.example.com}, {}]}}
expect: {outcome: allow, keys: [a.example.com]}
---
name: a host in use is refused
objects:
  - {apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: web, namespace: shop}, spec: {rules: [{host: a.example.com}]}}
input: {apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: web}, spec: {rules: [{host: a.example.com}]}}
expect: {outcome: deny, reason: another Ingress has the host a.example.com}
