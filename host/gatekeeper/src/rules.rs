//! The webhook rules for the kinds that a Constraint matches.

use std::collections::{BTreeMap, BTreeSet};

use quarterdeck_formats::admission::Operation;
use quarterdeck_formats::requests::usual_plural;
use quarterdeck_sandbox::wit::admission::Rule;

use crate::matching::Kinds;

/// The subresources that Gatekeeper's webhook is registered for: the kind of their objects, their
/// API group and their name.
const SUBRESOURCES: [(&str, &str, &str); 15] = [
    ("Binding", "", "pods/binding"),
    ("Eviction", "", "pods/eviction"),
    ("NodeProxyOptions", "", "nodes/proxy"),
    ("Pod", "", "pods/ephemeralcontainers"),
    ("Pod", "", "pods/resize"),
    ("PodAttachOptions", "", "pods/attach"),
    ("PodExecOptions", "", "pods/exec"),
    ("PodPortForwardOptions", "", "pods/portforward"),
    ("PodProxyOptions", "", "pods/proxy"),
    ("Scale", "", "replicationcontrollers/scale"),
    ("Scale", "apps", "deployments/scale"),
    ("Scale", "apps", "replicasets/scale"),
    ("Scale", "apps", "statefulsets/scale"),
    ("Service", "", "services/status"),
    ("ServiceProxyOptions", "", "services/proxy"),
];

/// A custom kind may have any plural, so a rule takes in its whole group.
pub fn is_built_in(group: &str) -> bool {
    group != "*" && (!group.contains('.') || group.ends_with(".k8s.io"))
}

/// They take in more than the kinds where a plural is unknown, unless they may guess it.
pub fn rules(kinds: &[Kinds], operations: &[Operation], may_guess: bool) -> Vec<Rule> {
    let or_any =
        |names: &[String]| if names.is_empty() { vec!["*".into()] } else { names.to_vec() };
    let mut resources = BTreeMap::<String, BTreeSet<String>>::new();
    for Kinds { api_groups, kinds } in
        kinds.iter().chain(kinds.is_empty().then_some(&Kinds::default()))
    {
        for group in or_any(api_groups) {
            for kind in or_any(kinds) {
                let is_known = kind != "*"
                    && (may_guess || is_built_in(&group) || (group == "*" && is_common(&kind)));
                let plural = if is_known { usual_plural(&kind) } else { "*".into() };
                resources.entry(group.clone()).or_default().insert(plural);
                let is_its_own = |it: &&(&str, &str, &str)| {
                    it.0 == kind || (kind == "*" && (group == "*" || group == it.1))
                };
                for (_, group, name) in SUBRESOURCES.iter().filter(is_its_own) {
                    resources.entry(group.to_string()).or_default().insert(name.to_string());
                }
            }
        }
    }
    let operations = Vec::from_iter(operations.iter().map(|&it| it.into()));
    let rule = |(group, mut names): (String, BTreeSet<String>)| {
        if names.contains("*") {
            names.retain(|it| it == "*" || it.contains('/'));
        }
        Rule {
            operations: operations.clone(),
            api_groups: vec![group],
            api_versions: vec!["*".into()],
            resources: Vec::from_iter(names),
        }
    };
    resources.into_iter().map(rule).collect()
}

/// Kinds that people match in any group, and that mean Kubernetes' own.
fn is_common(kind: &str) -> bool {
    "ClusterRole ClusterRoleBinding ConfigMap CronJob DaemonSet Deployment HorizontalPodAutoscaler Ingress
     Job Namespace NetworkPolicy Node PersistentVolume PersistentVolumeClaim Pod PodDisruptionBudget
     ReplicaSet ReplicationController Role RoleBinding Secret Service ServiceAccount StatefulSet"
        .split_whitespace()
        .any(|it| it == kind)
}

#[cfg(test)]
mod tests {
    use quarterdeck_formats::config;

    use super::*;

    #[test]
    fn rules_cover_subresources_and_whole_custom_groups() {
        let yaml = "[{apiGroups: [''], kinds: [Pod, Endpoints]}, {apiGroups: [autoscaling], kinds: [Scale]}, {apiGroups: [a.io], kinds: [Octopus]}]";
        let all = rules(
            &config::parse::<Vec<Kinds>>(yaml.as_bytes()).unwrap(),
            &[Operation::Create],
            false,
        );
        assert_eq!(
            Vec::from_iter(all.iter().map(|it| format!(
                "{}: {}",
                it.api_groups[0],
                it.resources.join(" ")
            ))),
            [
                ": endpoints pods pods/ephemeralcontainers pods/resize replicationcontrollers/scale",
                "a.io: *",
                "apps: deployments/scale replicasets/scale statefulsets/scale",
                "autoscaling: scales",
            ]
        );
    }
}
