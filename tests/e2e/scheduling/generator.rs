//! A random cluster and random pods, with every hard constraint on both sides of its line.

use quarterdeck_testbed::objects::{self, merged};
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

const NODES: usize = 40;
const RESIDENTS: usize = 70;
const VOLUMES: usize = 8;
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const ZONE: &str = "topology.kubernetes.io/zone";
const HOST: &str = "kubernetes.io/hostname";
const GPU: &str = "example.com/gpu";

pub struct Generator(ChaCha8Rng);

impl Generator {
    pub fn new(seed: u64) -> Self {
        Self(ChaCha8Rng::seed_from_u64(seed))
    }

    /// Namespaces, nodes and storage.
    pub fn surroundings(&mut self) -> Vec<Value> {
        let labelled = json!({"metadata": {"labels": {"team": "red"}}});
        let mut all =
            vec![merged(objects::namespace("red"), &labelled), objects::namespace("plain")];
        (0..NODES).for_each(|at| all.extend(self.node(&format!("n{at}"))));
        (0..VOLUMES).for_each(|at| all.extend(self.volume(&format!("v{at}"))));
        all
    }

    /// Pods that are bound already, whether they fit or not.
    pub fn residents(&mut self) -> Vec<Value> {
        let resident = |at| {
            let repelling =
                self.maybe(0.08, |it| json!({"podAntiAffinity": {REQUIRED: [it.pod_term()]}}));
            let spec = json!({"nodeName": self.node_name(), "affinity": repelling});
            merged(self.pod(&format!("old-{at}")), &json!({"spec": spec}))
        };
        (0..RESIDENTS).map(resident).collect()
    }

    pub fn pending(&mut self, at: usize) -> Value {
        let spec = json!({
            "nodeSelector": self.maybe(0.15, |it| it.any(json!([{"disk": "ssd"}, {ZONE: "a"}, {"disk": ""}]))),
            "tolerations": self.maybe(0.5, |it| it.some(Self::toleration)),
            "affinity": {
                "nodeAffinity": self.maybe(0.3, |it| json!({REQUIRED: it.node_selector()})),
                "podAffinity": self.maybe(0.2, |it| json!({REQUIRED: it.some(Self::pod_term)})),
                "podAntiAffinity": self.maybe(0.2, |it| json!({REQUIRED: it.some(Self::pod_term)})),
            },
            "topologySpreadConstraints": self.maybe(0.3, |it| {
                let keys = it.any(json!([[ZONE], [HOST], ["rack"], [ZONE, "rack"]]));
                keys.as_array().unwrap().iter().map(|key| it.spread(key)).collect()
            }),
        });
        merged(self.pod(&format!("new-{at}")), &json!({"spec": spec}))
    }

    fn any(&mut self, choices: Value) -> Value {
        choices.as_array().unwrap().choose(&mut self.0).unwrap().clone()
    }

    fn maybe(&mut self, chance: f64, make: impl FnOnce(&mut Self) -> Value) -> Value {
        if self.0.random_bool(chance) { make(self) } else { Value::Null }
    }

    fn some(&mut self, make: impl Fn(&mut Self) -> Value) -> Value {
        (0..if self.0.random_bool(0.3) { 2 } else { 1 }).map(|_| make(self)).collect()
    }

    fn node_name(&mut self) -> String {
        format!("n{}", self.0.random_range(0..NODES))
    }

    fn node(&mut self, name: &str) -> [Value; 2] {
        let resources = json!({
            "cpu": self.any(json!(["1", "2500m", "4", "8"])),
            "memory": self.any(json!(["2Gi", "4G", "16Gi"])),
            "pods": self.any(json!(["2", "4", "110", "110"])),
            "ephemeral-storage": "10Gi",
            GPU: self.any(json!([null, "1", "4"])),
        });
        let labels = json!({
            ZONE: self.any(json!([null, "a", "a", "b", "b", "c", "d"])),
            "rack": self.any(json!([null, "1", "2", "3", "10", "20", "x"])),
            "disk": self.any(json!([null, "ssd", "ssd", "hdd", ""])),
        });
        let taints = self.maybe(0.25, |it| {
            let effect = it.any(json!(["NoSchedule", "NoExecute", "PreferNoSchedule"]));
            json!([{"key": it.any(json!(["spot", "gpu"])), "value": it.any(json!(["", "yes"])), "effect": effect}])
        });
        let spec = json!({"taints": taints, "unschedulable": self.0.random_bool(0.08)});
        let limit = self.maybe(0.6, |it| json!({"count": it.any(json!([0, 1, 2]))}));
        let drivers = json!([{"name": "disk.example.com", "nodeID": name, "allocatable": limit}]);
        [
            merged(
                objects::node_with(name, &resources),
                &json!({"metadata": {"labels": labels}, "spec": spec}),
            ),
            merged(
                objects::reference("storage.k8s.io/v1", "CSINode", "", name),
                &json!({"spec": {"drivers": drivers}}),
            ),
        ]
    }

    fn volume(&mut self, name: &str) -> [Value; 2] {
        let modes = json!([self.any(json!(["ReadWriteMany", "ReadWriteOnce", "ReadWriteOnce"]))]);
        let volume = json!({
            "metadata": {"labels": {ZONE: self.any(json!([null, null, "a", "b__c"]))}},
            "spec": {
                "accessModes": modes,
                "capacity": {"storage": "1Gi"},
                "csi": {"driver": "disk.example.com", "volumeHandle": name},
                "nodeAffinity": self.maybe(0.6, |it| json!({"required": it.node_selector()})),
            },
        });
        let claim = json!({
            "metadata": {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}},
            "spec": {"accessModes": modes, "resources": {"requests": {"storage": "1Gi"}}, "volumeName": name},
        });
        [
            merged(objects::reference("v1", "PersistentVolume", "", name), &volume),
            merged(objects::reference("v1", "PersistentVolumeClaim", "default", name), &claim),
        ]
    }

    fn pod(&mut self, name: &str) -> Value {
        let namespace = self.any(json!(["default", "default", "default", "red", "plain"]));
        let labels =
            json!({"app": self.app(), "track": self.any(json!([null, "stable", "canary"]))});
        let claim = json!({"claimName": format!("v{}", self.0.random_range(0..VOLUMES))});
        let has_volume = if namespace == "default" { 0.25 } else { 0.0 };
        let spec = json!({
            "containers": [self.container("app"), {"name": "log", "image": "log", "resources": {"requests": {"cpu": "100m"}}}],
            "initContainers": self.maybe(0.25, |it| {
                let init = |name| merged(it.container(name), &json!({"restartPolicy": it.any(json!([null, "Always"]))}));
                ["first", "second"].into_iter().map(init).collect()
            }),
            "volumes": self.maybe(has_volume, |_| json!([{"name": "data", "persistentVolumeClaim": claim}])),
        });
        merged(
            objects::pod(name),
            &json!({"metadata": {"namespace": namespace, "labels": labels}, "spec": spec}),
        )
    }

    fn app(&mut self) -> Value {
        self.any(json!(["web", "web", "db", "cache", "queue", "batch", "proxy"]))
    }

    fn container(&mut self, name: &str) -> Value {
        let requests = json!({
            "cpu": self.any(json!([null, "0", "150m", "400m", "900m", "1.4", "2400m"])),
            "memory": self.any(json!([null, "100M", "1Gi", "2Gi"])),
            "ephemeral-storage": self.maybe(0.1, |_| json!("6Gi")),
        });
        let ports = self.maybe(if name == "second" { 0.0 } else { 0.25 }, |it| {
            json!([{
                "containerPort": 80,
                "hostPort": if name == "app" { 80 } else { 81 },
                "protocol": it.any(json!(["TCP", "TCP", "UDP"])),
                "hostIP": it.any(json!(["", "0.0.0.0", "10.0.0.1", "10.0.0.2"])),
            }])
        });
        let limits = json!({GPU: self.maybe(0.1, |it| it.any(json!([1, 2])))});
        let resources = json!({"requests": requests, "limits": limits});
        merged(
            json!({"name": name, "image": name}),
            &json!({"resources": resources, "ports": ports}),
        )
    }

    fn toleration(&mut self) -> Value {
        self.any(json!([
            {"operator": "Exists"},
            {"operator": "Exists", "effect": "NoSchedule"},
            {"key": "spot", "operator": "Exists"},
            {"key": "spot", "value": "yes"},
            {"key": "gpu", "effect": "NoExecute"},
            {"key": "gpu", "operator": "Equal", "value": "yes", "effect": "NoSchedule"},
            {"key": "node.kubernetes.io/unschedulable", "operator": "Exists"},
        ]))
    }

    fn node_selector(&mut self) -> Value {
        let expression = |it: &mut Self| {
            it.any(json!([
                {"key": ZONE, "operator": "In", "values": ["a", "c"]},
                {"key": ZONE, "operator": "NotIn", "values": ["a"]},
                {"key": "disk", "operator": "Exists"},
                {"key": "disk", "operator": "DoesNotExist"},
                {"key": "rack", "operator": "Gt", "values": ["2"]},
                {"key": "rack", "operator": "Lt", "values": ["10"]},
            ]))
        };
        let term = |it: &mut Self| match it.0.random_range(0..8) {
            0 => {
                json!({"matchFields": [{"key": "metadata.name", "operator": it.any(json!(["In", "NotIn"])), "values": [it.node_name()]}]})
            }
            _ => json!({"matchExpressions": it.some(expression)}),
        };
        json!({"nodeSelectorTerms": self.some(term)})
    }

    fn label_selector(&mut self) -> Value {
        match self.0.random_range(0..12) {
            0 => self.any(json!([null, {}, {"matchLabels": {"app": "nobody"}}])),
            1 => {
                json!({"matchExpressions": [{"key": "app", "operator": "NotIn", "values": ["web", "db", self.app()]}]})
            }
            2 => {
                json!({"matchExpressions": [{"key": "app", "operator": "In", "values": [self.app(), self.app()]}]})
            }
            _ => json!({"matchLabels": {"app": self.app()}}),
        }
    }

    fn pod_term(&mut self) -> Value {
        let selector = self.label_selector();
        let extra = self.any(json!([
            {}, {}, {},
            {"namespaces": ["red", "plain"]},
            {"namespaceSelector": {}},
            {"namespaceSelector": {"matchLabels": {"team": "red"}}, "namespaces": ["default"]},
            {"matchLabelKeys": ["track"]},
            {"mismatchLabelKeys": ["track"]},
        ]));
        let extra = if selector.is_null() { json!({}) } else { extra };
        merged(
            json!({"topologyKey": self.any(json!([HOST, HOST, ZONE, "rack"])), "labelSelector": selector}),
            &extra,
        )
    }

    fn spread(&mut self, key: &Value) -> Value {
        let (selector, is_hard) = (self.label_selector(), self.0.random_bool(0.85));
        json!({
            "topologyKey": key,
            "whenUnsatisfiable": if is_hard { "DoNotSchedule" } else { "ScheduleAnyway" },
            "maxSkew": self.any(json!([1, 1, 2])),
            "minDomains": self.maybe(if is_hard { 0.2 } else { 0.0 }, |it| it.any(json!([2, 5]))),
            "nodeAffinityPolicy": self.any(json!([null, "Honor", "Ignore"])),
            "nodeTaintsPolicy": self.any(json!([null, "Honor", "Ignore"])),
            "matchLabelKeys": self.maybe(if selector.is_null() { 0.0 } else { 0.2 }, |_| json!(["track"])),
            "labelSelector": selector,
        })
    }
}
