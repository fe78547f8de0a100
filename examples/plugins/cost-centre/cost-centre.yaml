grants: [{apiVersion: v1, kind: Namespace}]
