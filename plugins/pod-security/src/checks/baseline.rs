//! The baseline standard. A pod that sets nothing meets it.

use super::{Check, all_contexts, container_contexts};
use crate::pod::{Pod, Profile};
use crate::report::{Culprit, Faults, Quoted};

/// The checks that the restricted standard takes over as they are.
pub const SHARED: &[Check] = &[
    Check {
        name: "privileged",
        remedy: "set securityContext.privileged to false",
        find: privileged,
    },
    Check {
        name: "hostNamespaces",
        remedy: "set hostNetwork, hostPID and hostIPC to false",
        find: host_namespaces,
    },
    Check {
        name: "hostPorts",
        remedy: "remove hostPort (under hostNetwork every containerPort is one)",
        find: host_ports,
    },
    Check {
        name: "hostProbesAndHostLifecycle",
        remedy: "remove host from httpGet and tcpSocket",
        find: handler_hosts,
    },
    Check {
        name: "windowsHostProcess",
        remedy: "set securityContext.windowsOptions.hostProcess to false",
        find: host_process,
    },
    Check {
        name: "appArmorProfile",
        remedy: "set securityContext.appArmorProfile.type to RuntimeDefault or Localhost, and an \
                 annotation to runtime/default or localhost/NAME",
        find: app_armor,
    },
    Check {
        name: "seLinuxOptions",
        remedy: "in securityContext.seLinuxOptions set no user or role, and no type but \
                 container_t, container_init_t, container_kvm_t or container_engine_t",
        find: se_linux,
    },
    Check {
        name: "procMount",
        remedy: "set securityContext.procMount to Default",
        find: proc_mount,
    },
    Check {
        name: "sysctls",
        remedy: "keep only safe sysctls in securityContext.sysctls",
        find: sysctls,
    },
];

/// The checks that the restricted standard replaces with stricter ones.
pub const SUPERSEDED: &[Check] = &[
    Check {
        name: "capabilities_baseline",
        remedy: "keep only default capabilities in securityContext.capabilities.add",
        find: |pod, faults| capabilities_beyond(DEFAULT_CAPABILITIES, pod, faults),
    },
    Check {
        name: "hostPathVolumes",
        remedy: "use another type of volume",
        find: |pod, faults| volumes_of_type(|r#type| r#type == "hostPath", pod, faults),
    },
    Check { name: "seccompProfile_baseline", remedy: SECCOMP_REMEDY, find: unconfined_seccomp },
];

/// The same at both levels.
pub const SECCOMP_REMEDY: &str =
    "set securityContext.seccompProfile.type to RuntimeDefault or Localhost";

const DEFAULT_CAPABILITIES: &[&str] = &[
    "AUDIT_WRITE",
    "CHOWN",
    "DAC_OVERRIDE",
    "FOWNER",
    "FSETID",
    "KILL",
    "MKNOD",
    "NET_BIND_SERVICE",
    "SETFCAP",
    "SETGID",
    "SETPCAP",
    "SETUID",
    "SYS_CHROOT",
];

const SE_LINUX_TYPES: &[&str] =
    &["container_engine_t", "container_init_t", "container_kvm_t", "container_t"];

/// Matched as written: Kubernetes does not count the spelling with slashes as safe.
const SAFE_SYSCTLS: &[&str] = &[
    "kernel.shm_rmid_forced",
    "net.ipv4.ip_local_port_range",
    "net.ipv4.ip_local_reserved_ports",
    "net.ipv4.ip_unprivileged_port_start",
    "net.ipv4.ping_group_range",
    "net.ipv4.tcp_fin_timeout",
    "net.ipv4.tcp_keepalive_intvl",
    "net.ipv4.tcp_keepalive_probes",
    "net.ipv4.tcp_keepalive_time",
    "net.ipv4.tcp_rmem",
    "net.ipv4.tcp_syncookies",
    "net.ipv4.tcp_wmem",
];

fn privileged(pod: &Pod, faults: &mut Faults) {
    for (culprit, context) in container_contexts(pod) {
        if *context.privileged {
            faults.add(culprit, format_args!("is privileged"));
        }
    }
}

fn host_namespaces(pod: &Pod, faults: &mut Faults) {
    let spec = &pod.spec;
    for (field, is_shared) in [
        ("hostNetwork", *spec.host_network),
        ("hostPID", *spec.host_pid),
        ("hostIPC", *spec.host_ipc),
    ] {
        if is_shared {
            faults.add(Culprit::Pod, format_args!("uses {field}"));
        }
    }
}

fn host_ports(pod: &Pod, faults: &mut Faults) {
    for container in pod.containers() {
        for port in container.ports.iter() {
            // The API server fills this in for pods, but not for templates or files.
            let host_port = match *port.host_port {
                0 if *pod.spec.host_network => *port.container_port,
                given => given,
            };
            if host_port != 0 {
                let culprit = Culprit::Container(container.name.as_str());
                faults.add(culprit, format_args!("uses host port {host_port}"));
            }
        }
    }
}

fn handler_hosts(pod: &Pod, faults: &mut Faults) {
    for container in pod.containers() {
        for (field, host) in container.handler_hosts() {
            let culprit = Culprit::Container(container.name.as_str());
            faults.add(culprit, format_args!("aims {field} at {}", Quoted(host)));
        }
    }
}

fn host_process(pod: &Pod, faults: &mut Faults) {
    for (culprit, context) in all_contexts(pod) {
        if *context.windows_options.host_process {
            faults.add(culprit, format_args!("runs as a host process"));
        }
    }
}

fn app_armor(pod: &Pod, faults: &mut Faults) {
    for (culprit, context) in all_contexts(pod) {
        unconfined(culprit, context.app_armor_profile.as_ref(), faults);
    }
    for (key, profile) in &pod.metadata.app_armor.0 {
        let profile = profile.as_str();
        if !matches!(profile, "" | "runtime/default") && !profile.starts_with("localhost/") {
            faults.add(Culprit::Annotation(key.as_str()), format_args!("is {}", Quoted(profile)));
        }
    }
}

/// Finds seccomp profiles that are set and confine nothing.
pub fn unconfined_seccomp(pod: &Pod, faults: &mut Faults) {
    for (culprit, context) in all_contexts(pod) {
        unconfined(culprit, context.seccomp_profile.as_ref(), faults);
    }
}

fn unconfined(culprit: Culprit, profile: Option<&Profile>, faults: &mut Faults) {
    match profile.map(|profile| profile.r#type.as_str()) {
        None | Some("RuntimeDefault" | "Localhost") => {}
        Some(other) => faults.add(culprit, format_args!("has profile type {}", Quoted(other))),
    }
}

fn se_linux(pod: &Pod, faults: &mut Faults) {
    for (culprit, context) in all_contexts(pod) {
        let options = &context.se_linux_options;
        for (field, value, allowed) in [
            ("type", options.r#type.as_str(), SE_LINUX_TYPES),
            ("user", options.user.as_str(), &[]),
            ("role", options.role.as_str(), &[]),
        ] {
            if !value.is_empty() && !allowed.contains(&value) {
                faults.add(culprit, format_args!("has SELinux {field} {}", Quoted(value)));
            }
        }
    }
}

fn proc_mount(pod: &Pod, faults: &mut Faults) {
    for (culprit, context) in container_contexts(pod) {
        if let Some(mount) = &context.proc_mount
            && mount.as_str() != "Default"
        {
            faults.add(culprit, format_args!("mounts /proc as {}", Quoted(mount.as_str())));
        }
    }
}

fn sysctls(pod: &Pod, faults: &mut Faults) {
    for name in pod.spec.security_context.sysctls.iter().map(|sysctl| sysctl.name.as_str()) {
        if !SAFE_SYSCTLS.contains(&name) {
            faults.add(Culprit::Pod, format_args!("sets {}", Quoted(name)));
        }
    }
}

/// Finds added capabilities that are not among `allowed`.
pub fn capabilities_beyond(allowed: &[&str], pod: &Pod, faults: &mut Faults) {
    for (culprit, context) in container_contexts(pod) {
        for capability in context.capabilities.add.iter().map(|added| added.as_str()) {
            if !allowed.contains(&capability) {
                faults.add(culprit, format_args!("adds {}", Quoted(capability)));
            }
        }
    }
}

/// Finds volumes of a forbidden type.
pub fn volumes_of_type(is_forbidden: fn(&str) -> bool, pod: &Pod, faults: &mut Faults) {
    for volume in pod.spec.volumes.iter() {
        for r#type in volume.types.iter().filter(|r#type| is_forbidden(r#type.as_str())) {
            let culprit = Culprit::Volume(volume.name.as_str());
            faults.add(culprit, format_args!("has type {}", Quoted(r#type.as_str())));
        }
    }
}
