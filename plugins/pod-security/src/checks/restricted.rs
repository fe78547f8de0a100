//! What the restricted standard adds to the baseline.
//!
//! Windows pods are excused from the fields that the API server does not let them set. A user
//! namespace (`hostUsers: false`) excuses nothing: in 1.34 that takes an alpha feature gate.

use super::{Check, all_contexts, baseline, container_contexts};
use crate::pod::Pod;
use crate::report::Faults;

/// The checks of this level alone.
pub const CHECKS: &[Check] = &[
    Check {
        name: "allowPrivilegeEscalation",
        remedy: "set securityContext.allowPrivilegeEscalation to false",
        find: privilege_escalation,
    },
    Check {
        name: "capabilities_restricted",
        remedy: "in securityContext.capabilities drop ALL and add at most NET_BIND_SERVICE",
        find: capabilities,
    },
    Check {
        name: "restrictedVolumes",
        remedy: "use configMap, csi, downwardAPI, emptyDir, ephemeral, image, \
                 persistentVolumeClaim, projected or secret",
        find: |pod, faults| {
            baseline::volumes_of_type(|r#type| !VOLUME_TYPES.contains(&r#type), pod, faults);
        },
    },
    Check {
        name: "runAsNonRoot",
        remedy: "set securityContext.runAsNonRoot to true",
        find: run_as_non_root,
    },
    Check {
        name: "runAsUser",
        remedy: "set securityContext.runAsUser to another user than 0",
        find: run_as_user,
    },
    Check { name: "seccompProfile_restricted", remedy: baseline::SECCOMP_REMEDY, find: seccomp },
];

const VOLUME_TYPES: &[&str] = &[
    "configMap",
    "csi",
    "downwardAPI",
    "emptyDir",
    "ephemeral",
    "image",
    "persistentVolumeClaim",
    "projected",
    "secret",
];

fn privilege_escalation(pod: &Pod, faults: &mut Faults) {
    if pod.is_for_windows() {
        return;
    }
    for (culprit, context) in container_contexts(pod) {
        if context.allow_privilege_escalation != Some(false) {
            faults.add(culprit, format_args!("may gain privileges"));
        }
    }
}

fn capabilities(pod: &Pod, faults: &mut Faults) {
    if pod.is_for_windows() {
        return;
    }
    for (culprit, context) in container_contexts(pod) {
        if !context.capabilities.drop.iter().any(|dropped| dropped.as_str() == "ALL") {
            faults.add(culprit, format_args!("does not drop ALL"));
        }
    }
    baseline::capabilities_beyond(&["NET_BIND_SERVICE"], pod, faults);
}

fn run_as_non_root(pod: &Pod, faults: &mut Faults) {
    // The pod's `false` is a fault even if every container overrides it.
    for (culprit, context) in all_contexts(pod) {
        if context.run_as_non_root == Some(false) {
            faults.add(culprit, format_args!("allows root"));
        }
    }
    for (culprit, context) in container_contexts(pod) {
        if context.run_as_non_root.or(pod.spec.security_context.run_as_non_root).is_none() {
            faults.add(culprit, format_args!("does not rule out root"));
        }
    }
}

fn run_as_user(pod: &Pod, faults: &mut Faults) {
    for (culprit, context) in all_contexts(pod) {
        if context.run_as_user == Some(0) {
            faults.add(culprit, format_args!("runs as root"));
        }
    }
}

fn seccomp(pod: &Pod, faults: &mut Faults) {
    if pod.is_for_windows() {
        return;
    }
    baseline::unconfined_seccomp(pod, faults);
    for (culprit, context) in container_contexts(pod) {
        if context.seccomp_profile.is_none() && pod.spec.security_context.seccomp_profile.is_none()
        {
            faults.add(culprit, format_args!("has no profile"));
        }
    }
}
