//! Kubernetes' limits on the names that a guest passes, which would otherwise end up as keys in
//! caches and in the decision log.
//!
//! Only lengths are checked. Objects from files have not been validated, and must still be found.

use wasmtime::{Result, ensure};

use crate::wit::capacity::Taint;
use crate::wit::{Kind, Label};

const DNS_LABEL: usize = 63;
const DNS_SUBDOMAIN: usize = 253;
/// A prefix, a slash and a name.
const QUALIFIED_NAME: usize = DNS_SUBDOMAIN + 1 + DNS_LABEL;
/// etcd's default limit on a request.
const WHOLE_OBJECT: usize = 1536 << 10;

/// Kubernetes sets no limit on either, so these are far above what is in use.
const MAX_SELECTOR_LABELS: usize = 1024;
const MAX_TAINTS: usize = 256;

/// Of a label, a taint or a resource.
pub(super) fn is_key(key: &str) -> bool {
    key.len() <= QUALIFIED_NAME
}

pub(super) fn is_label(key: &str, value: &str) -> bool {
    is_key(key) && value.len() <= DNS_LABEL
}

pub(super) fn is_namespace(namespace: Option<&str>) -> bool {
    namespace.is_none_or(|it| it.len() <= DNS_LABEL)
}

pub(super) fn is_node(name: &str) -> bool {
    name.len() <= DNS_SUBDOMAIN
}

/// Some kinds take a name of any length, and a long name must not hide a role from a policy.
pub(super) fn is_object(kind: &Kind, name: &str) -> bool {
    let takes_any = kind.api_version.starts_with("rbac.authorization.k8s.io/")
        || kind.api_version.starts_with("certificates.k8s.io/")
        || ["Event", "PodDisruptionBudget"].contains(&kind.kind.as_str());
    name.len() <= if takes_any { WHOLE_OBJECT } else { DNS_SUBDOMAIN }
}

/// A pod can have more labels than this, so answering that no pod has them could be wrong.
pub(super) fn limit_selector(labels: &mut Vec<Label>) -> Result<()> {
    if labels.len() > MAX_SELECTOR_LABELS {
        labels.sort_unstable_by(|a, b| (&a.key, &a.value).cmp(&(&b.key, &b.value)));
        labels.dedup();
    }
    let count = labels.len();
    ensure!(
        count <= MAX_SELECTOR_LABELS,
        "pod-count takes at most {MAX_SELECTOR_LABELS} labels, not {count}"
    );
    Ok(())
}

/// Of an affinity term or a spread constraint, as JSON.
pub(super) fn limit_rule(json: &str) -> Result<()> {
    ensure!(json.len() <= 64 << 10, "a term or a constraint has at most 64 KiB");
    Ok(())
}

/// Leaves out those that no node can have.
pub(super) fn limit_taints(taints: &mut Vec<Taint>) -> Result<()> {
    let count = taints.len();
    ensure!(
        count <= MAX_TAINTS,
        "waiting-pods-tolerating takes at most {MAX_TAINTS} taints, not {count}"
    );
    taints.retain(|it| is_label(&it.key, &it.value) && it.effect.len() <= DNS_LABEL);
    Ok(())
}
