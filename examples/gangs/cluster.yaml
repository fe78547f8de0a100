# Twelve GPUs, in two racks.
apiVersion: v1
kind: Node
metadata: {name: a, labels: {rack: one}}
status: {allocatable: {nvidia.com/gpu: 4, pods: 110}}
---
apiVersion: v1
kind: Node
metadata: {name: b, labels: {rack: two}}
status: {allocatable: {nvidia.com/gpu: 4, pods: 110}}
---
apiVersion: v1
kind: Node
metadata: {name: c, labels: {rack: two}}
status: {allocatable: {nvidia.com/gpu: 4, pods: 110}}
