# The baseline Pod Security Standard of Kubernetes 1.34, for new pods.
# OPA answers `POST /` with `system.main`, so it serves as a webhook with nothing in front.
package system

main := {
	"apiVersion": "admission.k8s.io/v1",
	"kind": "AdmissionReview",
	"response": response,
}

response := {"uid": input.request.uid, "allowed": false, "status": {"message": concat("; ", deny)}} if {
	input.request.kind.kind == "Pod"
	count(deny) > 0
} else := {"uid": input.request.uid, "allowed": true}

# Arrays and not sets, which would hash every container.
containers := array.flatten([
	input.request.object.spec.containers,
	object.get(input.request.object.spec, "initContainers", []),
	object.get(input.request.object.spec, "ephemeralContainers", []),
])

contexts := array.concat(
	[object.get(input.request.object.spec, "securityContext", {})],
	[context | context := containers[_].securityContext],
)

default_capabilities := {
	"AUDIT_WRITE", "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "MKNOD",
	"NET_BIND_SERVICE", "SETFCAP", "SETGID", "SETPCAP", "SETUID", "SYS_CHROOT",
}

safe_sysctls := {
	"kernel.shm_rmid_forced", "net.ipv4.ip_local_port_range", "net.ipv4.ip_local_reserved_ports",
	"net.ipv4.ip_unprivileged_port_start", "net.ipv4.ping_group_range", "net.ipv4.tcp_fin_timeout",
	"net.ipv4.tcp_keepalive_intvl", "net.ipv4.tcp_keepalive_probes", "net.ipv4.tcp_keepalive_time",
	"net.ipv4.tcp_rmem", "net.ipv4.tcp_syncookies", "net.ipv4.tcp_wmem",
}

selinux_types := {"", "container_engine_t", "container_init_t", "container_kvm_t", "container_t"}

deny contains sprintf("container %q is privileged", [container.name]) if {
	some container in containers
	container.securityContext.privileged
}

deny contains "the pod uses hostNetwork" if input.request.object.spec.hostNetwork

deny contains "the pod uses hostPID" if input.request.object.spec.hostPID

deny contains "the pod uses hostIPC" if input.request.object.spec.hostIPC

deny contains sprintf("container %q uses a host port", [container.name]) if {
	some container in containers
	container.ports[_].hostPort != 0
}

deny contains sprintf("container %q aims %s at a host", [container.name, probe]) if {
	some container in containers
	some probe in ["livenessProbe", "readinessProbe", "startupProbe"]
	container[probe][_].host != ""
}

deny contains sprintf("container %q aims a lifecycle hook at a host", [container.name]) if {
	some container in containers
	container.lifecycle[_][_].host != ""
}

deny contains "a host process is asked for" if contexts[_].windowsOptions.hostProcess

deny contains sprintf("the AppArmor profile is %q", [profile]) if {
	profile := contexts[_].appArmorProfile.type
	not profile in {"RuntimeDefault", "Localhost"}
}

deny contains sprintf("annotation %q is %q", [key, profile]) if {
	some key, profile in input.request.object.metadata.annotations
	startswith(key, "container.apparmor.security.beta.kubernetes.io/")
	not profile in {"", "runtime/default"}
	not startswith(profile, "localhost/")
}

deny contains sprintf("the SELinux type is %q", [type]) if {
	type := contexts[_].seLinuxOptions.type
	not type in selinux_types
}

deny contains sprintf("an SELinux %s is set", [field]) if {
	options := contexts[_].seLinuxOptions
	some field in ["user", "role"]
	options[field] != ""
}

deny contains sprintf("container %q unmasks /proc", [container.name]) if {
	some container in containers
	container.securityContext.procMount != "Default"
}

deny contains sprintf("the pod sets %q", [sysctl.name]) if {
	some sysctl in input.request.object.spec.securityContext.sysctls
	not sysctl.name in safe_sysctls
}

deny contains sprintf("container %q adds %q", [container.name, capability]) if {
	some container in containers
	some capability in container.securityContext.capabilities.add
	not capability in default_capabilities
}

deny contains sprintf("volume %q is a hostPath", [volume.name]) if {
	some volume in input.request.object.spec.volumes
	volume.hostPath
}

deny contains sprintf("the seccomp profile is %q", [profile]) if {
	profile := contexts[_].seccompProfile.type
	not profile in {"RuntimeDefault", "Localhost"}
}
