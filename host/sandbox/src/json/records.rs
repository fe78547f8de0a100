//! The [`Json`] form of each type that a plugin is given. These names are a stored format.

use anyhow::{Context, Result, bail};
use quarterdeck_formats::{Quantity, text};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{Json, unexpected};
use crate::wit::{
    self, admission, capacity, consolidation, drain, gang, gang_scheduling, pool_choice,
    pool_sizing, preemption, scale_down, simulation, topology, usage, workload,
};

/// A field's key is its name, unless another follows it.
macro_rules! records {
    (@key $field:ident) => { stringify!($field) };
    (@key $field:ident $key:literal) => { $key };
    ($($type:ty { $($field:ident $($key:literal)?),* })*) => {$(
        impl Json for $type {
            fn write(&self) -> Value {
                let fields = [$((records!(@key $field $($key)?), self.$field.write())),*];
                fields.into_iter().filter(|(_, value)| !value.is_null()).collect()
            }

            fn read(value: Value) -> Result<Self> {
                let mut fields = fields(value, &[$(records!(@key $field $($key)?)),*])?;
                Ok(Self { $($field: take(&mut fields, records!(@key $field $($key)?))?),* })
            }

            fn weight(&self) -> usize {
                0 $(+ self.$field.weight())*
            }
        }
    )*};
}

/// The first case is the default.
macro_rules! enums {
    ($($type:ty { $($case:ident $name:literal),* })*) => {$(
        impl Json for $type {
            fn write(&self) -> Value {
                match self { $(Self::$case => $name),* }.into()
            }

            fn read(value: Value) -> Result<Self> {
                match String::read(value)?.as_str() {
                    "" => Ok([$(Self::$case),*][0]),
                    $($name => Ok(Self::$case),)*
                    other => bail!(text::unknown("value", other, &[$($name),*])),
                }
            }
        }
    )*};
}

/// Lists of these are maps, as in a manifest, unless that would lose their order.
macro_rules! pairs {
    ($($type:ty { $key:ident: $write:expr, $read:expr })*) => {$(
        impl Json for $type {
            fn write(&self) -> Value {
                json!({&self.$key: $write(self)})
            }

            fn read(value: Value) -> Result<Self> {
                let pair = value.as_object().filter(|it| it.len() == 1).and_then(|it| it.iter().next());
                let ($key, value) = pair.ok_or_else(|| unexpected("one key with its value", &value))?;
                let value = $read($key, value).with_context(|| text::one_line($key, 100).into_owned())?;
                Ok(Self { $key: $key.clone(), value })
            }

            fn write_list(items: &[Self]) -> Value {
                match items.is_sorted_by(|a, b| a.$key < b.$key) {
                    true => items.iter().map(|it| (it.$key.clone(), $write(it))).collect(),
                    false => items.iter().map(Self::write).collect(),
                }
            }

            fn items(value: Value) -> Result<Vec<Value>> {
                match value {
                    Value::Object(map) => Ok(map.into_iter().map(|(key, it)| json!({key: it})).collect()),
                    list => bool::items(list),
                }
            }
        }
    )*};
}

pub(crate) fn fields(value: Value, known: &[&str]) -> Result<Map<String, Value>> {
    match value {
        Value::Null => Ok(Map::new()),
        Value::Object(fields) => match fields.keys().find(|key| !known.contains(&key.as_str())) {
            Some(key) => bail!(text::unknown("key", key, known)),
            None => Ok(fields),
        },
        other => Err(unexpected("keys with values", &other)),
    }
}

pub(crate) fn take<T: Json>(fields: &mut Map<String, Value>, key: &'static str) -> Result<T> {
    T::read(fields.remove(key).unwrap_or_default()).context(key)
}

records! {
    wit::Kind { api_version "apiVersion", kind }
    wit::Pod { namespace, name, labels, requests, priority, created }
    admission::User { name, groups }
    admission::Request {
        operation, kind, api_group "apiGroup", resource, subresource, namespace, name, user,
        dry_run "dryRun", object, old_object "oldObject"
    }
    capacity::Taint { key, value, effect }
    capacity::Class { labels, taints, size, counts, free }
    capacity::Report { resources, classes }
    usage::Totals { requested, terminating, unbound }
    gang::Progress { name, minimum, waiting, nodes }
    gang_scheduling::Members { pods, needed }
    preemption::PotentialVictim { pod, node, nominated, gang, load }
    preemption::Contest { preemptors, victims }
    topology::Machine { nodes, distances }
    topology::Hint { nodes, preferred }
    topology::Amounts { request, total, free }
    scale_down::Subject { kind, namespace, name }
    scale_down::Candidate {
        namespace, name, labels, created, load, node, zone, node_pods "nodePods", ready, doomed
    }
    scale_down::Request { cause, subject, candidates, count, held_since "heldSince" }
    workload::Replica {
        deletion_cost "deletionCost", related_pods "relatedPods", ready_since "readySince",
        restarts, occupants
    }
    workload::Spread {
        source, topology_key "topologyKey", max_skew "maxSkew", has_empty_domain "hasEmptyDomain",
        counts, domains
    }
    pool_sizing::Node { name, state, since, free, jobs, idle_since "idleSince" }
    pool_sizing::Claim { name, created, expires, node }
    pool_sizing::Pool { name, minimum, maximum, labels, room, nodes, pending, claims }
    simulation::Shortfall { pods, nodes }
    pool_choice::Offer {
        name, price, labels, free, available, driver_failures "driverFailures",
        join_failures "joinFailures"
    }
    pool_choice::Tender { requests, offers }
    consolidation::OccupiedNode { name, size, requested, newest_job "newestJob", moved, loads }
    consolidation::Occupancy { name, nodes }
    drain::Victim { name, labels, ready, load, drainable, drained_for "drainedFor" }
    drain::Removal { cause, kind, namespace, name, victims, serving, held_since "heldSince" }
}

enums! {
    admission::Operation { Create "create", Update "update", Delete "delete", Connect "connect" }
    scale_down::Cause { Workload "workload", Pool "pool", Preemption "preemption" }
    workload::SpreadSource {
        DoNotSchedule "do-not-schedule", ScheduleAnyway "schedule-anyway", AntiAffinity "anti-affinity"
    }
    pool_sizing::NodeState { Ready "ready", Booting "booting", Leaving "leaving" }
    drain::Cause { ReplicaSet "replica-set", StatefulSet "stateful-set", Eviction "eviction" }
    drain::Step { Wait "wait", Drain "drain", Release "release" }
}

pairs! {
    wit::Label { key: |it: &wit::Label| it.value.write(), |_, it: &Value| String::read(it.clone()) }
    wit::Amount { name: write_amount, read_amount }
}

fn write_amount(amount: &wit::Amount) -> Value {
    if amount.name == "cpu" { format!("{}m", amount.value).into() } else { amount.value.into() }
}

fn read_amount(name: &str, value: &Value) -> Result<i64> {
    if let Some(units) = value.as_i64().filter(|_| name != "cpu") {
        return Ok(units);
    }
    let quantity = Quantity::deserialize(value)?;
    Ok(if name == "cpu" { quantity.millis() } else { quantity.units() })
}

impl Json for topology::Demand {
    fn write(&self) -> Value {
        match &self.supply {
            topology::Supply::Anywhere => json!({"name": self.name}),
            topology::Supply::Hints(it) => json!({"name": self.name, "hints": it.write()}),
            topology::Supply::Amounts(it) => json!({"name": self.name, "amounts": it.write()}),
        }
    }

    fn read(value: Value) -> Result<Self> {
        let mut fields = fields(value, &["name", "hints", "amounts"])?;
        let supply = match (take(&mut fields, "hints")?, take(&mut fields, "amounts")?) {
            (None, None) => topology::Supply::Anywhere,
            (Some(hints), None) => topology::Supply::Hints(hints),
            (None, Some(amounts)) => topology::Supply::Amounts(amounts),
            (Some(_), Some(_)) => bail!("give `hints` or `amounts`, not both"),
        };
        Ok(Self { name: take(&mut fields, "name")?, supply })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_written_is_read_back_exactly() {
        let amount = |name: &str, value| wit::Amount { name: name.into(), value };
        let unsorted = vec![amount("memory", i64::MAX), amount("cpu", -1500)];
        assert_eq!(Vec::<wit::Amount>::read(unsorted.write()).unwrap(), unsorted);
        for load in [0.0, 3.0, 0.1 + 0.2, -1e-300, f64::INFINITY] {
            assert_eq!(f64::read(load.write()).unwrap(), load);
        }
    }

    #[test]
    fn what_people_write_is_understood_and_their_mistakes_are_named() {
        let pod =
            json!({"requests": {"cpu": 2, "memory": "1Ki"}, "created": "1970-01-01T00:01:00Z"});
        let pod = wit::Pod::read(pod).unwrap();
        assert_eq!(
            (pod.requests[0].value, pod.requests[1].value, pod.created),
            (2000, 1024, 60_000)
        );
        let error = pool_sizing::Pool::read(json!({"nodes": [{"idlesince": 1}]})).unwrap_err();
        assert_eq!(
            format!("{error:#}"),
            "nodes: item 0: unknown key `idlesince`; did you mean `idleSince`?"
        );
    }
}
