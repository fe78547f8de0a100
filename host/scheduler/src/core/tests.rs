//! Whole scheduling cycles on a model, with no plugin, no control plane and a clock that is set by hand.

use std::sync::Arc;
use std::time::{Duration, Instant};

use quarterdeck_cluster::{Feed, Key, Model, Pod};
use serde_json::{Value, json};

use super::*;

struct Cluster {
    model: Arc<Model>,
    queue: SchedulingQueue,
    now: Now,
    /// A pod that the plugins reject every node for, and what would change their answer.
    rejected: Option<(&'static str, QueueingHints)>,
    generation: u64,
}

impl Cluster {
    fn with_cpus(cpus: u32) -> Self {
        let now = Now { instant: Instant::now(), timestamp: 1000 };
        let (model, queue) =
            (Model::of_manifests(Vec::new()).unwrap(), SchedulingQueue::new("ours".into(), now));
        let cluster = Self { model, queue, now, rejected: None, generation: 0 };
        cluster.add_node("a", cpus);
        cluster
    }

    fn add_node(&self, name: &str, cpus: u32) {
        let node = json!({"status": {"allocatable": {"cpu": cpus, "pods": 99}}}).to_string();
        self.model.simulate(&Feed::Nodes, Key::new(None, name), Some(&node)).unwrap();
    }

    fn add_pod(&self, name: &str, cpus: u32, mut spec: Value) {
        spec["overhead"] = json!({"cpu": cpus});
        spec.as_object_mut().unwrap().entry("schedulerName").or_insert("ours".into());
        let pod = json!({"metadata": {"uid": name}, "spec": spec}).to_string();
        self.model.simulate(&Feed::Pods, key(name), Some(&pod)).unwrap();
    }

    fn delete_pod(&self, name: &str) {
        self.model.simulate(&Feed::Pods, key(name), None).unwrap();
    }

    fn pod(&self, name: &str) -> Arc<Pod> {
        self.model.snapshot().pod(&key(name)).unwrap().clone()
    }

    fn wait(&mut self, milliseconds: u64) {
        self.now.instant += Duration::from_millis(milliseconds);
        self.now.timestamp += milliseconds;
    }

    fn revision(&self) -> Revision {
        Revision { generation: self.generation, versions: self.model.snapshot().versions() }
    }

    fn next(&mut self) -> Option<Arc<Pod>> {
        let snapshot = self.model.snapshot();
        self.queue.requeue_classes(&snapshot, self.now);
        self.queue.sync(&snapshot, self.revision(), self.now);
        self.queue.next(&snapshot, self.now)
    }

    /// A cycle that ends with a nomination.
    fn preempt(&mut self, name: &str, victims: &[&str], node: &str) {
        let pod = self.next().filter(|it| it.key == key(name)).unwrap();
        let (snapshot, revision) = (self.model.snapshot(), self.revision());
        let refusal = feasible(&snapshot, &pod).err().unwrap();
        let placement = Placement { pod: pod.clone(), node: node.into(), volumes: Vec::new() };
        let victims = Vec::from_iter(victims.iter().map(|it| self.pod(it)));
        self.model.nominate(std::slice::from_ref(&pod), &[placement], &victims);
        self.queue.await_victims(&pod, refusal, &snapshot, revision);
    }

    /// Runs cycles until no pod is next. Gives `pod>node` for each reservation, and `pod!` for each refusal.
    fn run(&mut self) -> Vec<String> {
        let mut cycles = Vec::new();
        loop {
            let Some(pod) = self.next() else { return cycles };
            let (snapshot, revision) = (self.model.snapshot(), self.revision());
            let planned = feasible(&snapshot, &pod).and_then(|feasible| {
                let mut verdict =
                    Verdict { nodes: feasible.nodes.clone().into(), ..Verdict::default() };
                if let Some((_, hints)) = self.rejected.filter(|(name, _)| *name == &*pod.key.name)
                {
                    verdict.reject_all("no".into());
                    verdict.hints = hints;
                }
                select(&snapshot, &pod, &feasible, &verdict)
            });
            match planned {
                Ok(plan) => {
                    assert!(self.queue.reserve(&plan, &self.model, self.now));
                    cycles.push(format!("{}>{}", pod.key.name, plan.placements[0].node));
                }
                Err(refusal) => {
                    self.queue.refuse(&pod, refusal, &snapshot, revision, self.now);
                    cycles.push(format!("{}!", pod.key.name));
                }
            }
        }
    }

    fn fail_binding(&mut self, name: &str) {
        self.queue.note_failed_binding(&self.pod(name), self.now);
        self.model.release(&self.pod(name));
    }
}

fn key(name: &str) -> Key {
    Key::new(Some("default"), name)
}

const NOTHING: [&str; 0] = [];

#[test]
fn pods_go_by_priority_and_a_reservation_keeps_the_next_pod_out() {
    let mut cluster = Cluster::with_cpus(4);
    cluster.add_pod("low", 3, json!({}));
    cluster.add_pod("high", 2, json!({"priority": 9}));
    cluster.add_pod("small", 2, json!({}));
    assert_eq!(cluster.run(), ["high>a", "low!", "small>a"]);
}

#[test]
fn gated_pods_and_those_of_another_scheduler_are_left_alone() {
    let mut cluster = Cluster::with_cpus(4);
    cluster.add_pod("theirs", 1, json!({"schedulerName": "default-scheduler"}));
    cluster.add_pod("gated", 1, json!({"schedulingGates": [{"name": "quota"}]}));
    assert_eq!((cluster.run().len(), cluster.queue.len()), (0, 0));
    cluster.add_pod("gated", 1, json!({}));
    assert_eq!(cluster.run(), ["gated>a"]);
}

#[test]
fn an_equivalence_class_costs_one_cycle_and_each_of_its_pods_is_told_once() {
    let mut cluster = Cluster::with_cpus(1);
    ["x", "y", "z"].into_iter().for_each(|name| cluster.add_pod(name, 2, json!({})));
    assert_eq!(cluster.run(), ["x!"]);
    assert_eq!(cluster.queue.take_notices().len(), 3);

    cluster.add_node("too-small", 1);
    assert_eq!(cluster.run(), NOTHING);
    cluster.add_node("b", 4);
    assert_eq!(cluster.run(), ["x>b", "y>b", "z!"]);
    assert_eq!(cluster.queue.take_notices().len(), 0);
}

#[test]
fn a_rejected_pod_is_tried_again_when_its_time_comes_or_the_plugins_change() {
    let mut cluster = Cluster::with_cpus(4);
    let at = cluster.now.instant + Duration::from_secs(5);
    cluster.rejected = Some(("web", QueueingHints { at: Some(at), ..QueueingHints::default() }));
    cluster.add_pod("web", 1, json!({}));
    assert_eq!(cluster.run(), ["web!"]);
    assert_eq!(cluster.queue.next_due(&cluster.model.snapshot(), cluster.now), Some(at));

    cluster.rejected = Some(("web", QueueingHints::default()));
    cluster.wait(4999);
    assert_eq!(cluster.run(), NOTHING);
    cluster.wait(1);
    assert_eq!(cluster.run(), ["web!"]);

    cluster.rejected = None;
    cluster.wait(3_600_000);
    assert_eq!(cluster.run(), NOTHING);
    cluster.generation += 1;
    assert_eq!(cluster.run(), ["web>a"]);
}

#[test]
fn freed_resources_go_to_a_rejected_pod_before_one_of_lower_priority() {
    let mut cluster = Cluster::with_cpus(2);
    cluster.rejected = Some(("high", QueueingHints::default()));
    cluster.add_pod("running", 1, json!({"nodeName": "a"}));
    cluster.add_pod("high", 1, json!({"priority": 9}));
    assert_eq!(cluster.run(), ["high!"]);

    cluster.rejected = None;
    cluster.delete_pod("running");
    cluster.add_pod("low", 2, json!({}));
    assert_eq!(cluster.run(), ["high>a", "low!"]);
}

#[test]
fn a_failed_binding_frees_the_node_at_once_and_its_pod_waits_longer_each_time() {
    let mut cluster = Cluster::with_cpus(1);
    cluster.add_pod("web", 1, json!({}));
    assert_eq!(cluster.run(), ["web>a"]);
    for wait in [500, 1000, 2000, 4000, 8000, 10_000, 10_000] {
        cluster.fail_binding("web");
        assert_eq!(cluster.run(), NOTHING);
        cluster.wait(wait - 100);
        assert_eq!(cluster.run(), NOTHING, "before {wait} ms");
        cluster.wait(100);
        assert_eq!(cluster.run(), ["web>a"], "after {wait} ms");
    }
    cluster.fail_binding("web");
    cluster.add_pod("worker", 1, json!({}));
    assert_eq!(cluster.run(), ["worker>a"]);
}

#[test]
fn a_plan_reserves_all_of_its_pods_or_none() {
    let cluster = Cluster::with_cpus(4);
    ["x", "y", "z"].into_iter().for_each(|name| cluster.add_pod(name, 1, json!({})));
    let plan = |names: [&str; 2]| Plan {
        placements: names
            .map(|name| Placement { pod: cluster.pod(name), node: "a".into(), volumes: Vec::new() })
            .into(),
        ..Plan::default()
    };
    let reserved = || ["x", "y"].map(|name| cluster.model.snapshot().node_of(&key(name)).is_some());

    let with_a_deleted_pod = plan(["x", "z"]);
    cluster.delete_pod("z");
    assert_eq!((with_a_deleted_pod.reserve(&cluster.model), reserved()), (false, [false, false]));
    assert_eq!((plan(["x", "y"]).reserve(&cluster.model), reserved()), (true, [true, true]));
    assert!(!plan(["x", "y"]).reserve(&cluster.model));
}

#[test]
fn a_pod_waits_with_the_slow_ones_only_after_three_slow_tries_in_a_row() {
    let mut cluster = Cluster::with_cpus(4);
    cluster.add_pod("web", 1, json!({}));
    let (pod, snapshot) = (cluster.pod("web"), cluster.model.snapshot());
    cluster.queue.sync(&snapshot, Revision::default(), cluster.now);
    let deferred = [false, false, true, false, false, false].map(|was_quick| {
        cluster.queue.note_pace(&pod.key, was_quick);
        cluster.queue.defer_if_slow(&pod, cluster.now)
    });
    assert_eq!(deferred, [false, false, false, false, false, true]);
    assert_eq!(cluster.run(), NOTHING);
    assert!(
        cluster.queue.next_slow().is_some_and(|it| cluster.queue.awaiting_verdict(&it).is_some())
    );
}

#[test]
fn a_preemptor_is_tried_again_only_when_a_node_fits_or_its_own_no_longer_will() {
    let after = |change: &dyn Fn(&Cluster)| {
        let mut cluster = Cluster::with_cpus(2);
        cluster.add_node("b", 2);
        cluster.add_pod("victim", 2, json!({"nodeName": "a"}));
        ["x", "y"].into_iter().for_each(|it| cluster.add_pod(it, 1, json!({"nodeName": "b"})));
        cluster.add_pod("high", 2, json!({"priority": 9}));
        cluster.preempt("high", &["victim"], "a");
        change(&cluster);
        cluster.wait(1000);
        cluster.next().is_some()
    };
    let set_node = |cluster: &Cluster, node: Option<Value>| {
        let node = node.map(|it| it.to_string());
        cluster.model.simulate(&Feed::Nodes, Key::new(None, "a"), node.as_deref()).unwrap();
    };
    let cordoned =
        json!({"spec": {"unschedulable": true}, "status": {"allocatable": {"cpu": 2, "pods": 99}}});
    assert!(!after(&|_| ()), "its own nomination");
    assert!(!after(&|it| it.delete_pod("x")), "too little became free");
    assert!(!after(&|it| it.add_node("c", 1)), "a small node joined");

    assert!(after(&|it| it.delete_pod("victim")));
    assert!(after(&|it| ["x", "y"].into_iter().for_each(|name| it.delete_pod(name))));
    assert!(after(&|it| it.add_node("c", 2)));
    assert!(after(&|it| it.add_pod("other", 1, json!({"nodeName": "a"}))));
    assert!(after(&|it| it.model.spare(&it.pod("victim"))));
    assert!(after(&|it| it.model.end_nominations([&it.pod("high")])));
    assert!(after(&|it| set_node(it, Some(cordoned.clone()))));
    assert!(after(&|it| set_node(it, None)));
}

#[test]
fn a_preemptor_is_tried_again_when_one_of_higher_priority_takes_its_place() {
    let mut cluster = Cluster::with_cpus(4);
    cluster.add_pod("leaving", 2, json!({"nodeName": "a"}));
    cluster.model.nominate(&[], &[], &[cluster.pod("leaving")]);
    // No preemptor of this priority counts on its end.
    let peer = json!({
        "metadata": {"uid": "peer", "deletionTimestamp": "2100-01-01T00:00:00Z"},
        "spec": {"nodeName": "a", "priority": 9, "overhead": {"cpu": 2}},
    });
    cluster.model.simulate(&Feed::Pods, key("peer"), Some(&peer.to_string())).unwrap();
    cluster.add_pod("high", 2, json!({"priority": 5}));
    cluster.preempt("high", &[], "a");
    cluster.wait(1000);
    assert!(cluster.next().is_none());

    cluster.add_pod("higher", 2, json!({"priority": 9}));
    cluster.preempt("higher", &[], "a");
    cluster.wait(1000);
    assert_eq!(cluster.run(), ["high!"]);
}
