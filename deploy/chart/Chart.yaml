apiVersion: v2
name: quarterdeck
description: A WebAssembly policy plugin host for Kubernetes
type: application
version: 0.1.0
appVersion: 0.1.0
# Webhooks' match conditions, and the sleep before a pod stops.
kubeVersion: ">=1.30.0-0"
