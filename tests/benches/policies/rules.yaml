# The usual kinds of rule, each with the parameters of two Constraints. All allow the typical pod.
- rego: |
    violation[{"msg": msg}] {
      missing := {label | label := input.parameters.labels[_]} - {label | input.review.object.metadata.labels[label]}
      count(missing) > 0
      msg := sprintf("it lacks the labels %v", [missing])
    }
  parameters: [{labels: [team]}, {labels: [app.kubernetes.io/name, app.kubernetes.io/part-of]}]
- rego: |
    violation[{"msg": msg}] {
      value := input.review.object.metadata.annotations[input.parameters.key]
      not regex.match(input.parameters.pattern, value)
      msg := sprintf("%v must match %v", [input.parameters.key, input.parameters.pattern])
    }
  parameters: [{key: prometheus.io/port, pattern: "^[0-9]+$"}, {key: checksum/config, pattern: "^[0-9a-f]+$"}]
- rego: |
    violation[{"msg": msg}] {
      container := containers[_]
      not strings.any_prefix_match(container.image, input.parameters.prefixes)
      msg := sprintf("%v is from none of %v", [container.image, input.parameters.prefixes])
    }
  parameters: [{prefixes: [example.com/]}, {prefixes: [example.org/, example.com/shop/]}]
- rego: |
    violation[{"msg": msg}] {
      container := containers[_]
      endswith(container.image, concat(":", ["", input.parameters.tags[_]]))
      msg := sprintf("%v has a moving tag", [container.image])
    }
  parameters: [{tags: [latest]}, {tags: [dev, main, nightly]}]
- rego: |
    bytes(text) = to_number(trim_suffix(text, "Mi")) * 1048576 { endswith(text, "Mi") }
    bytes(text) = to_number(replace(text, "Gi", "")) * 1073741824 { endswith(text, "Gi") }
    violation[{"msg": msg}] {
      container := containers[_]
      bytes(container.resources[input.parameters.of].memory) > bytes(input.parameters.most)
      msg := sprintf("%v has more than %v", [container.name, input.parameters.most])
    }
  parameters: [{of: limits, most: 2Gi}, {of: requests, most: 1024Mi}]
- rego: |
    violation[{"msg": msg}] {
      container := containers[_]
      resource := input.parameters.resources[_]
      not container.resources[input.parameters.of][resource]
      msg := sprintf("%v has no %v for %v", [container.name, input.parameters.of, resource])
    }
  parameters: [{of: requests, resources: [cpu, memory]}, {of: limits, resources: [memory]}]
- rego: |
    violation[{"msg": msg}] {
      container := containers[_]
      container.securityContext[input.parameters.field]
      msg := sprintf("%v sets %v", [container.name, input.parameters.field])
    }
  parameters: [{field: privileged}, {field: allowPrivilegeEscalation}]
- rego: |
    violation[{"msg": msg}] {
      field := input.parameters.fields[_]
      input.review.object.spec[field]
      msg := sprintf("it sets %v", [field])
    }
  parameters: [{fields: [hostPID, hostIPC]}, {fields: [hostNetwork]}]
- rego: |
    violation[{"msg": msg}] {
      container := containers[_]
      added := {it | it := container.securityContext.capabilities.add[_]} - {it | it := input.parameters.allowed[_]}
      count(added) > 0
      msg := sprintf("%v adds %v", [container.name, added])
    }
  parameters: [{allowed: [NET_BIND_SERVICE]}, {allowed: [CHOWN, NET_BIND_SERVICE, SETUID]}]
- rego: |
    allowed(type) { type == input.parameters.types[_] }
    violation[{"msg": msg}] {
      volume := input.review.object.spec.volumes[_]
      volume[type]
      type != "name"
      not allowed(type)
      msg := sprintf("the volume %v is a %v", [volume.name, type])
    }
  parameters: [{types: [configMap, emptyDir, projected]}, {types: [configMap, emptyDir, projected, secret, csi]}]
- rego: |
    id(container) = container.securityContext[input.parameters.field] { true } else = input.review.object.spec.securityContext[input.parameters.field] { true }
    violation[{"msg": msg}] {
      container := containers[_]
      id(container) < input.parameters.least
      msg := sprintf("%v has a %v below %v", [container.name, input.parameters.field, input.parameters.least])
    }
  parameters: [{field: runAsUser, least: 1000}, {field: runAsGroup, least: 1}]
- rego: |
    violation[{"msg": msg}] {
      port := containers[_].ports[_][input.parameters.field]
      port < input.parameters.least
      msg := sprintf("the port %v is reserved", [port])
    }
  parameters: [{field: hostPort, least: 30000}, {field: containerPort, least: 1024}]
- rego: |
    violation[{"msg": msg}] {
      variable := containers[_].env[_]
      variable.value
      contains(lower(variable.name), input.parameters.words[_])
      msg := sprintf("%v must come from a Secret", [variable.name])
    }
  parameters: [{words: [password, secret]}, {words: [token, key, credential]}]
- rego: |
    violation[{"msg": msg}] {
      first := input.review.object.spec.containers[0]
      not first[input.parameters.probe]
      msg := sprintf("%v has no %v", [first.name, input.parameters.probe])
    }
  parameters: [{probe: readinessProbe}, {probe: livenessProbe}]
- rego: |
    violation[{"msg": msg}] {
      toleration := input.review.object.spec.tolerations[_]
      startswith(object.get(toleration, "key", ""), input.parameters.prefixes[_])
      msg := sprintf("it tolerates %v", [toleration.key])
    }
  parameters: [{prefixes: [dedicated]}, {prefixes: [node-role.kubernetes.io/, example.com/gpu]}]
