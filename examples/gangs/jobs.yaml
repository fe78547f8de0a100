# Two Jobs that each need all of their eight GPUs.
apiVersion: batch/v1
kind: Job
metadata: {name: first}
spec:
  parallelism: 8
  completions: 8
  template:
    metadata:
      annotations: {quarterdeck.dev/min-member: "8"}
    spec:
      schedulerName: quarterdeck
      restartPolicy: Never
      containers:
        - name: train
          image: example.com/train:1
          resources: {limits: {nvidia.com/gpu: 1}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: second}
spec:
  parallelism: 8
  completions: 8
  template:
    metadata:
      annotations: {quarterdeck.dev/min-member: "8"}
    spec:
      schedulerName: quarterdeck
      restartPolicy: Never
      containers:
        - name: train
          image: example.com/train:1
          resources: {limits: {nvidia.com/gpu: 1}}
