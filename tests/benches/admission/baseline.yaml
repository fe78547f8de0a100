# The baseline Pod Security Standard of Kubernetes 1.34, for new pods.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: baseline
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  variables:
    - name: containers
      expression: >-
        object.spec.containers + object.spec.?initContainers.orValue([])
        + object.spec.?ephemeralContainers.orValue([])
    - name: contexts
      expression: >-
        ([object.spec] + variables.containers)
        .filter(owner, has(owner.securityContext)).map(owner, owner.securityContext)
  validations:
    - message: a container is privileged
      expression: variables.contexts.all(c, !c.?privileged.orValue(false))
    - message: the pod uses a host namespace
      expression: >-
        !object.spec.?hostNetwork.orValue(false) && !object.spec.?hostPID.orValue(false)
        && !object.spec.?hostIPC.orValue(false)
    - message: a container uses a host port
      expression: variables.containers.all(c, c.?ports.orValue([]).all(p, p.?hostPort.orValue(0) == 0))
    - message: a probe or a lifecycle hook is aimed at a host
      expression: >-
        variables.containers.all(c,
          [?c.?livenessProbe, ?c.?readinessProbe, ?c.?startupProbe,
           ?c.?lifecycle.?postStart, ?c.?lifecycle.?preStop]
          .all(h, h.?httpGet.?host.orValue('') == '' && h.?tcpSocket.?host.orValue('') == ''))
    - message: a host process is asked for
      expression: variables.contexts.all(c, !c.?windowsOptions.?hostProcess.orValue(false))
    - message: an AppArmor profile confines nothing
      expression: >-
        variables.contexts.all(c,
          c.?appArmorProfile.?type.orValue('Localhost') in ['RuntimeDefault', 'Localhost'])
        && object.metadata.?annotations.orValue({}).all(key,
          !key.startsWith('container.apparmor.security.beta.kubernetes.io/')
          || object.metadata.annotations[key] in ['', 'runtime/default']
          || object.metadata.annotations[key].startsWith('localhost/'))
    - message: an SELinux option is forbidden
      expression: >-
        variables.contexts.all(c, !has(c.seLinuxOptions)
          || c.seLinuxOptions.?user.orValue('') == '' && c.seLinuxOptions.?role.orValue('') == ''
          && c.seLinuxOptions.?type.orValue('') in
            ['', 'container_engine_t', 'container_init_t', 'container_kvm_t', 'container_t'])
    - message: a container unmasks /proc
      expression: variables.contexts.all(c, c.?procMount.orValue('Default') == 'Default')
    - message: a sysctl is not safe
      expression: >-
        object.spec.?securityContext.?sysctls.orValue([]).all(s, s.name in [
          'kernel.shm_rmid_forced', 'net.ipv4.ip_local_port_range',
          'net.ipv4.ip_local_reserved_ports', 'net.ipv4.ip_unprivileged_port_start',
          'net.ipv4.ping_group_range', 'net.ipv4.tcp_fin_timeout', 'net.ipv4.tcp_keepalive_intvl',
          'net.ipv4.tcp_keepalive_probes', 'net.ipv4.tcp_keepalive_time', 'net.ipv4.tcp_rmem',
          'net.ipv4.tcp_syncookies', 'net.ipv4.tcp_wmem'])
    - message: a container adds a capability beyond the defaults
      expression: >-
        variables.contexts.all(c, c.?capabilities.?add.orValue([]).all(added, added in [
          'AUDIT_WRITE', 'CHOWN', 'DAC_OVERRIDE', 'FOWNER', 'FSETID', 'KILL', 'MKNOD',
          'NET_BIND_SERVICE', 'SETFCAP', 'SETGID', 'SETPCAP', 'SETUID', 'SYS_CHROOT']))
    - message: a volume is a hostPath
      expression: object.spec.?volumes.orValue([]).all(v, !has(v.hostPath))
    - message: a seccomp profile confines nothing
      expression: >-
        variables.contexts.all(c,
          c.?seccompProfile.?type.orValue('Localhost') in ['RuntimeDefault', 'Localhost'])
