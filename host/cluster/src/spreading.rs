//! How the pods that a template's spreading rules select lie over their topology domains.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use crate::pod_rules::{PodTerm, Spread};
use crate::{Key, Node, Pod, Row, Snapshot};

const PREFERRED_ANTI_AFFINITY: &str =
    "/spec/affinity/podAntiAffinity/preferredDuringSchedulingIgnoredDuringExecution";

/// Where in a pod template a rule is written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs, reason = "Kubernetes' own words")]
pub enum Source {
    DoNotSchedule,
    ScheduleAnyway,
    AntiAffinity,
}

/// One rule with its counts. See `spread` in the WIT for what each field means.
#[derive(Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "documented in the WIT")]
pub struct Spreading {
    pub source: Source,
    pub topology_key: String,
    pub max_skew: u32,
    pub has_empty_domain: bool,
    pub counts: Vec<u32>,
    pub domains: Vec<Option<u32>>,
}

/// Counts for each rule of a pod template, and says which domain counts each of `pods`.
pub fn of(
    snapshot: &Snapshot,
    namespace: &str,
    template: &Value,
    pods: &[Arc<Pod>],
) -> serde_json::Result<Vec<Spreading>> {
    let list = |path| template.pointer(path).and_then(Value::as_array).into_iter().flatten();
    let constraints = Vec::from_iter(list("/spec/topologySpreadConstraints"));
    if constraints.is_empty() && list(PREFERRED_ANTI_AFFINITY).next().is_none() {
        return Ok(Vec::new());
    }
    let own = Pod::parse(Key::new(Some(namespace), ""), &template.to_string())?;
    // A template that names its node is never scheduled.
    let Some(pending) = &own.pending else { return Ok(Vec::new()) };
    let (census, mut all) = (Census { snapshot, pods }, Vec::new());

    for (source, name) in
        [(Source::DoNotSchedule, "DoNotSchedule"), (Source::ScheduleAnyway, "ScheduleAnyway")]
    {
        let mut rules = Vec::new();
        for &rule in constraints.iter().filter(|it| it["whenUnsatisfiable"] == name) {
            rules.push(Spread::deserialize(rule)?.applied(&own.labels));
        }
        for rule in &rules {
            let is_eligible = |row: &Row, node: &Node| {
                rules.iter().all(|it| node.labels.get(&it.topology_key).is_some())
                    && (!rule.honours_node_affinity()
                        || pending.node_rules.selects(&row.name, node))
                    && (!rule.honours_taints() || pending.node_rules.tolerates_taints(node))
            };
            // To kube-scheduler an empty selector counts no pod.
            let Some(selector) = rule.label_selector.as_ref().filter(|it| !it.is_empty()) else {
                continue;
            };
            let selects =
                |pod: &Pod| pod.key.namespace == own.key.namespace && selector.matches(&pod.labels);
            let mut counted = census.count(source, &rule.topology_key, is_eligible, selects);
            counted.max_skew = rule.max_skew.clamp(1, i32::MAX.into()) as u32;
            counted.has_empty_domain |= counted.counts.len() < rule.min_domains;
            all.push(counted);
        }
    }
    for weighted in list(PREFERRED_ANTI_AFFINITY) {
        let mut term =
            Option::<PodTerm>::deserialize(&weighted["podAffinityTerm"])?.unwrap_or_default();
        term.merge_label_keys(&own.labels);
        let selects = |pod: &Pod| term.selects(&own, pod, snapshot);
        if selects(&own) {
            let counted =
                census.count(Source::AntiAffinity, &term.topology_key, |_, _| true, selects);
            all.push(Spreading { has_empty_domain: true, ..counted });
        }
    }
    Ok(all)
}

struct Census<'a> {
    snapshot: &'a Snapshot,
    pods: &'a [Arc<Pod>],
}

impl Census<'_> {
    fn count(
        &self,
        source: Source,
        key: &str,
        is_eligible: impl Fn(&Row, &Node) -> bool,
        selects: impl Fn(&Pod) -> bool,
    ) -> Spreading {
        let mut members = BTreeMap::<&str, Vec<&Key>>::new();
        for (_, row, node) in self.snapshot.nodes().iter() {
            if let Some(domain) = node.labels.get(key).filter(|_| is_eligible(row, node)) {
                let selected = row.pods.iter().filter(|pod| !pod.terminating && selects(pod));
                members.entry(domain).or_default().extend(selected.map(|pod| &pod.key));
            }
        }
        let (empty, filled): (Vec<_>, Vec<_>) = members.into_values().partition(Vec::is_empty);
        let places =
            (0..).zip(&filled).flat_map(|(at, keys)| keys.iter().map(move |&key| (key, at)));
        let places: HashMap<_, u32> = places.collect();
        Spreading {
            source,
            topology_key: key.into(),
            max_skew: 1,
            has_empty_domain: !empty.is_empty(),
            counts: filled.iter().map(|keys| keys.len() as u32).collect(),
            domains: self.pods.iter().map(|pod| places.get(&pod.key).copied()).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{Feed, Model};

    /// Rack x has two pods of version 1 and one of version 2, rack y has one of version 1, and
    /// rack z is tainted and has none. The pods that are asked about are on a, b and d.
    fn counted(spec: &Value) -> Vec<Spreading> {
        let model = Model::of_manifests(Vec::new()).unwrap();
        let taints = json!({"taints": [{"key": "gpu", "effect": "NoSchedule"}]});
        for (name, labels, spec) in [
            ("a", json!({"rack": "x", "pool": "web"}), json!({})),
            ("b", json!({"rack": "y", "pool": "web"}), json!({})),
            ("c", json!({"rack": "z"}), taints),
            ("d", json!({"pool": "web"}), json!({})),
        ] {
            let node = json!({"metadata": {"labels": labels}, "spec": spec}).to_string();
            model.simulate(&Feed::Nodes, Key::new(None, name), Some(&node)).unwrap();
        }
        let pods = [
            ("web", "a", "1"),
            ("web", "b", "1"),
            ("web", "d", "1"),
            ("web", "a", "1"),
            ("web", "a", "2"),
            ("other", "b", "1"),
        ];
        let key = |namespace, at: usize| Key::new(Some(namespace), &at.to_string());
        for (at, (namespace, node, version)) in pods.into_iter().enumerate() {
            let pod = json!({"metadata": {"labels": {"app": "web", "version": version}}, "spec": {"nodeName": node}});
            model.simulate(&Feed::Pods, key(namespace, at), Some(&pod.to_string())).unwrap();
        }
        let snapshot = model.snapshot();
        let asked = [0, 1, 2].map(|at| snapshot.pod(&key("web", at)).unwrap().clone());
        let template =
            json!({"metadata": {"labels": {"app": "web", "version": "1"}}, "spec": spec});
        of(&snapshot, "web", &template, &asked).unwrap()
    }

    fn constrained(mut rule: Value, mut spec: Value) -> Spreading {
        (rule["topologyKey"], rule["maxSkew"]) = ("rack".into(), 2.into());
        rule["labelSelector"] = json!({"matchLabels": {"app": "web"}});
        rule.as_object_mut().unwrap().entry("whenUnsatisfiable").or_insert("DoNotSchedule".into());
        spec["topologySpreadConstraints"] = json!([rule]);
        counted(&spec).remove(0)
    }

    #[test]
    fn a_constraint_counts_the_selected_pods_of_its_namespace_on_nodes_that_have_its_key() {
        let expected = Spreading {
            source: Source::DoNotSchedule,
            topology_key: "rack".into(),
            max_skew: 2,
            has_empty_domain: true,
            counts: vec![3, 1],
            domains: vec![Some(0), Some(1), None],
        };
        assert_eq!(constrained(json!({}), json!({})), expected);
        let soft = json!({"whenUnsatisfiable": "ScheduleAnyway", "matchLabelKeys": ["version"]});
        assert_eq!(
            constrained(soft, json!({})),
            Spreading { source: Source::ScheduleAnyway, counts: vec![2, 1], ..expected }
        );
    }

    #[test]
    fn only_an_eligible_domain_can_be_the_empty_one() {
        let selecting = || json!({"nodeSelector": {"pool": "web"}});
        for (rule, spec, expected) in [
            (json!({}), selecting(), false),
            (json!({"nodeAffinityPolicy": "Ignore"}), selecting(), true),
            (json!({"nodeTaintsPolicy": "Honor"}), json!({}), false),
            (json!({"minDomains": 3}), selecting(), true),
        ] {
            assert_eq!(constrained(rule.clone(), spec).has_empty_domain, expected, "{rule}");
        }
    }

    #[test]
    fn preferred_anti_affinity_spreads_only_if_it_selects_the_templates_own_pods() {
        let term = |app| json!({"weight": 1, "podAffinityTerm": {"topologyKey": "rack", "labelSelector": {"matchLabels": {"app": app}}}});
        let preferred =
            json!({"preferredDuringSchedulingIgnoredDuringExecution": [term("db"), term("web")]});
        let all = counted(&json!({"affinity": {"podAntiAffinity": preferred}}));
        let all = Vec::from_iter(all.into_iter().map(|it| (it.source, it.max_skew, it.counts)));
        assert_eq!(all, [(Source::AntiAffinity, 1, vec![3, 1])]);
    }
}
