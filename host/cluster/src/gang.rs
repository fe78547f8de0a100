//! A gang as one snapshot has it: what its group asks for, and how far each member has got.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use quarterdeck_formats::text::one_line;
use serde_json::Value;

use crate::{GangKey, GangKind, MIN_MEMBER, Membership, Pod, Query, Snapshot};

/// Pods that are of use only together.
#[derive(Clone)]
pub struct Gang {
    /// Its name.
    pub key: GangKey,
    /// What it asks for, or why that is unknown.
    pub group: Result<Group, String>,
    /// The members that need a node, without those that are gated or being deleted.
    pub waiting: Vec<Arc<Pod>>,
    /// The members that have a node or a reservation, and are not being deleted.
    pub placed: Vec<Arc<Pod>>,
    /// The members that have done their part, and so count as placed.
    pub succeeded: Vec<Arc<Membership>>,
}

/// The object that defines a gang.
#[derive(Debug, Default, Clone, PartialEq)]
pub struct Group {
    /// Its `apiVersion`.
    pub api_version: String,
    /// Its `kind`.
    pub kind: String,
    /// Its uid.
    pub uid: String,
    /// How many members must have a node. It is at least 1.
    pub minimum: usize,
    /// The same for each of Volcano's tasks.
    pub task_minimums: BTreeMap<String, usize>,
    /// Whether it is preempted as a whole, even when it has more members than its minimum.
    pub is_disrupted_whole: bool,
}

impl GangKind {
    /// The kinds that may hold its groups, newest first. A cluster serves at most a few of them.
    pub fn queries(self) -> impl Iterator<Item = Query> {
        let (group, versions, kind): (_, &[_], _) = match self {
            Self::SchedulerPlugins => ("scheduling.x-k8s.io", &["v1alpha1"], "PodGroup"),
            Self::Volcano => ("scheduling.volcano.sh", &["v1beta1"], "PodGroup"),
            Self::PodGroup => {
                ("scheduling.k8s.io", &["v1beta1", "v1alpha3", "v1alpha2"], "PodGroup")
            }
            Self::Workload => ("scheduling.k8s.io", &["v1alpha1"], "Workload"),
            Self::Controller => ("", &[], ""),
        };
        versions.iter().map(move |version| Query::all(&format!("{group}/{version}"), kind))
    }
}

impl Gang {
    /// How many more members must get a node for the gang to reach its minimum.
    pub fn shortfall(&self) -> usize {
        let have = self.placed.len() + self.succeeded.len();
        let of_tasks = self.task_shortfalls().into_values().sum();
        self.group.as_ref().map_or(0, |it| it.minimum.saturating_sub(have).max(of_tasks))
    }

    /// The same for each task that has a minimum.
    pub fn task_shortfalls(&self) -> BTreeMap<&str, usize> {
        let have = || self.placed.iter().filter_map(|it| it.gang.as_ref()).chain(&self.succeeded);
        let minimums = self.group.iter().flat_map(|it| &it.task_minimums);
        let short = minimums.map(|(task, minimum)| {
            (&**task, minimum.saturating_sub(have().filter(|it| *it.task == **task).count()))
        });
        short.collect()
    }

    /// Whether some members hold resources, and are too few to be of use.
    pub fn is_partial(&self) -> bool {
        !self.placed.is_empty() && self.shortfall() > 0
    }

    /// How many placed members it can lose and still run.
    pub fn surplus(&self) -> usize {
        let have = self.placed.len() + of_same_controllers(&self.succeeded, &self.placed).len();
        let group =
            self.group.iter().find(|it| !it.is_disrupted_whole && it.task_minimums.is_empty());
        group.map_or(0, |it| have.saturating_sub(it.minimum))
    }
}

impl Snapshot {
    /// The gang of a pod, if it is in one.
    pub fn gang_of(&self, pod: &Pod) -> Option<Gang> {
        let membership = pod.gang.as_ref()?;
        let (key, ledger) = (membership.key.clone(), &self.ledger);
        let members = ledger.members.of(&key).filter_map(|(key, _)| self.pod(key));
        let (placed, mut waiting): (Vec<_>, Vec<_>) = members
            .filter(|it| !it.terminating)
            .cloned()
            .partition(|it| self.node_of(&it.key).is_some());
        waiting.retain(|it| it.pending.as_ref().is_some_and(|it| !it.gated));
        // The two watches may both show a pod for a moment.
        let succeeded = ledger.succeeded.of(&key).filter(|(key, _)| self.pod(key).is_none());
        let mut succeeded = Vec::from_iter(succeeded.map(|(_, it)| it.clone()));
        if placed.is_empty() {
            // A CronJob's runs share a group, and the pods of an earlier run may still be there.
            succeeded = of_same_controllers(&succeeded, &waiting);
        }
        Some(Gang { group: self.group(membership), key, waiting, placed, succeeded })
    }

    /// What defines the gangs that have a pod.
    pub fn gang_kinds(&self) -> impl Iterator<Item = GangKind> {
        self.ledger.members.kinds()
    }

    fn group(&self, membership: &Membership) -> Result<Group, String> {
        let GangKey { kind, object, part } = &membership.key;
        if *kind == GangKind::Controller {
            return of_annotation(membership);
        }
        let mut problem = None;
        for query in kind.queries() {
            match self.objects(&query).map(|it| it.get(Some(&object.namespace), &object.name)) {
                Ok(Some(json)) => {
                    let json = serde_json::from_str(&json)
                        .map_err(|it| format!("its {}: {it}", query.kind))?;
                    return of_object(*kind, query, &json, part);
                }
                Ok(None) => problem = Some(format!("its {} does not exist yet", query.kind)),
                Err(error) => _ = problem.get_or_insert(error),
            }
        }
        Err(problem.unwrap_or_default())
    }
}

/// Nothing tells which run a pod without a controller belongs to, so it counts.
fn of_same_controllers(succeeded: &[Arc<Membership>], live: &[Arc<Pod>]) -> Vec<Arc<Membership>> {
    let uids = live.iter().filter_map(|it| it.gang.as_ref()?.controller_uid.as_ref());
    let uids = HashSet::<_>::from_iter(uids);
    let is_same =
        |it: &&Arc<Membership>| it.controller_uid.as_ref().is_none_or(|it| uids.contains(it));
    succeeded.iter().filter(is_same).cloned().collect()
}

fn of_annotation(
    Membership { key, min_member, controller, .. }: &Membership,
) -> Result<Group, String> {
    let text = min_member.as_deref().unwrap_or_default();
    let minimum = text.trim().parse().ok().filter(|it| *it > 0).ok_or_else(|| {
        format!("{MIN_MEMBER} must be a whole number above 0, not `{}`", one_line(text, 40))
    })?;
    let (api_version, kind) = controller
        .clone()
        .ok_or_else(|| format!("{MIN_MEMBER} is for pods that have a controller, such as a Job"))?;
    let (api_version, kind, uid) = (api_version.into(), kind.into(), key.part.to_string());
    Ok(Group { api_version, kind, uid, minimum, ..Group::default() })
}

fn of_object(kind: GangKind, query: Query, object: &Value, part: &str) -> Result<Group, String> {
    let (spec, count) = (&object["spec"], |it: &Value| it.as_u64().unwrap_or(0) as usize);
    // A group with the policy `basic` has no minimum.
    let minimum = count(match kind {
        GangKind::PodGroup => &spec["schedulingPolicy"]["gang"]["minCount"],
        GangKind::Workload => {
            let name = part.split('/').next().unwrap_or_default();
            let group =
                spec["podGroups"].as_array().into_iter().flatten().find(|it| it["name"] == name);
            &group.ok_or_else(|| format!("its Workload has no pod group {name}"))?["policy"]["gang"]
                ["minCount"]
        }
        _ => &spec["minMember"],
    });
    let tasks = spec["minTaskMember"].as_object().into_iter().flatten();
    let mut task_minimums = BTreeMap::from_iter(tasks.map(|(task, it)| (task.clone(), count(it))));
    // Volcano goes by the tasks only if the whole asks for at least their sum.
    if task_minimums.values().fold(0, |sum: usize, it| sum.saturating_add(*it)) > minimum {
        task_minimums.clear();
    }
    let mode = &spec["disruptionMode"];
    Ok(Group {
        api_version: query.api_version,
        kind: query.kind,
        uid: object["metadata"]["uid"].as_str().unwrap_or_default().into(),
        minimum: minimum.max(1),
        task_minimums,
        is_disrupted_whole: mode == "PodGroup" || mode["all"].is_object(),
    })
}

#[cfg(test)]
mod tests {
    use quarterdeck_formats::manifest;

    use crate::{Key, Model};

    /// The minimum and the shortfall of the gang of the pod `a`, or why they are unknown.
    fn sizes(pod: &str, others: &str) -> Result<(usize, usize), String> {
        let yaml = format!("{{apiVersion: v1, kind: Pod, {pod}}}\n---\n{others}");
        let model = Model::of_manifests(manifest::parse("", yaml.as_bytes()).unwrap()).unwrap();
        model.follow_gangs();
        let snapshot = model.snapshot();
        let gang =
            snapshot.gang_of(snapshot.pod(&Key::new(Some("default"), "a")).unwrap()).unwrap();
        gang.group.clone().map(|it| (it.minimum, gang.shortfall()))
    }

    #[test]
    fn each_api_gives_its_minimum() {
        let group = |version, kind, spec| {
            format!(
                "{{apiVersion: {version}, kind: {kind}, metadata: {{name: g, namespace: default}}, spec: {spec}}}"
            )
        };
        let native = "metadata: {name: a}, spec: {schedulingGroup: {podGroupName: g}}";
        for (pod, group, expected) in [
            (
                "metadata: {name: a, labels: {scheduling.x-k8s.io/pod-group: g}}",
                group("scheduling.x-k8s.io/v1alpha1", "PodGroup", "{minMember: 2}"),
                2,
            ),
            (
                "metadata: {name: a, annotations: {scheduling.k8s.io/group-name: g}}",
                group("scheduling.volcano.sh/v1beta1", "PodGroup", "{minMember: 3}"),
                3,
            ),
            (
                native,
                group(
                    "scheduling.k8s.io/v1alpha2",
                    "PodGroup",
                    "{schedulingPolicy: {gang: {minCount: 4}}}",
                ),
                4,
            ),
            (
                native,
                group("scheduling.k8s.io/v1beta1", "PodGroup", "{schedulingPolicy: {basic: {}}}"),
                1,
            ),
            (
                "metadata: {name: a}, spec: {workloadRef: {name: g, podGroup: w}}",
                group(
                    "scheduling.k8s.io/v1alpha1",
                    "Workload",
                    "{podGroups: [{name: v}, {name: w, policy: {gang: {minCount: 5}}}]}",
                ),
                5,
            ),
        ] {
            assert_eq!(sizes(pod, &group), Ok((expected, expected)), "{group}");
            assert!(sizes(pod, "").unwrap_err().ends_with("does not exist yet"));
        }
    }

    #[test]
    fn the_pods_of_an_earlier_run_do_not_count() {
        let pod = |name: &str, job: &str| {
            format!(
                "metadata: {{name: {name}, labels: {{scheduling.x-k8s.io/pod-group: g}}, ownerReferences: [{{kind: Job, name: {job}, uid: {job}, controller: true}}]}}"
            )
        };
        let others = format!(
            "{{apiVersion: v1, kind: Pod, {}, status: {{phase: Succeeded}}}}\n---\n{{apiVersion: scheduling.x-k8s.io/v1alpha1, kind: PodGroup, metadata: {{name: g, namespace: default}}, spec: {{minMember: 2}}}}",
            pod("b", "first")
        );
        assert_eq!(
            ["first", "second"].map(|job| sizes(&pod("a", job), &others)),
            [Ok((2, 1)), Ok((2, 2))]
        );
    }

    #[test]
    fn a_jobs_pods_count_once_they_are_bound_or_have_succeeded() {
        let pod = |name: &str, minimum: &str| {
            let owner = "{kind: Job, name: j, uid: u, controller: true}";
            format!(
                "metadata: {{name: {name}, annotations: {{quarterdeck.dev/min-member: '{minimum}'}}, ownerReferences: [{owner}]}}"
            )
        };
        let others = [("b", "Running"), ("c", "Succeeded"), ("d", "Failed")].map(|(name, phase)| {
            format!("{{apiVersion: v1, kind: Pod, {}, spec: {{nodeName: n1}}, status: {{phase: {phase}}}}}", pod(name, "4"))
        });
        assert_eq!(sizes(&pod("a", "4"), &others.join("\n---\n")), Ok((4, 2)));
        assert!(sizes(&pod("a", "all"), "").unwrap_err().ends_with("above 0, not `all`"));
    }
}
