//! The labels that say that a pod's removal is held, and that the pod is out of its Services.
//!
//! They carry all that it takes to undo them, so any process can.

use quarterdeck_cluster::Pod;
use quarterdeck_victims::SERVING;
use serde_json::{Value, json};

/// Holds the format's version, and each field has a label that starts the same.
const LABEL: &str = "quarterdeck.dev/drain";
const VERSION: &str = "1";
const FIELDS: [&str; 3] = ["since", "asked", "started"];

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct PodHold {
    pub since: u64,
    /// When the removal was last asked for. A ReplicaSet's own hold says that for its victims.
    pub asked: Option<u64>,
    /// When the pod was taken out of its Services.
    pub started: Option<u64>,
}

impl PodHold {
    pub fn on(pod: &Pod) -> Option<Self> {
        pod.labels.get(LABEL).filter(|version| *version == VERSION)?;
        let [since, asked, started] =
            FIELDS.map(|field| pod.labels.get(&format!("{LABEL}-{field}"))?.parse().ok());
        // Someone may have put the pod back by hand.
        let started = started.filter(|_| pod.labels.get(SERVING) == Some("false"));
        Some(Self { since: since?, asked, started })
    }

    /// The labels that give a pod this hold, or with `None` no hold.
    pub fn labels(hold: Option<Self>, pod: &Pod) -> Value {
        let values = hold.map_or([None; 3], |it| [Some(it.since), it.asked, it.started]);
        let fields = FIELDS.iter().zip(values);
        let mut labels: Value = fields
            .map(|(field, it)| (format!("{LABEL}-{field}"), it.map(|it| it.to_string())))
            .collect();
        labels[LABEL] = json!(hold.map(|_| VERSION));
        let drains = hold.is_some_and(|it| it.started.is_some());
        if drains || is_drained(pod) {
            labels[SERVING] = (!drains).to_string().into();
        }
        labels
    }
}

pub(crate) fn is_drained(pod: &Pod) -> bool {
    PodHold::on(pod).is_some_and(|it| it.started.is_some())
}

/// A pod that someone else has taken out of its Services is left to them.
pub(crate) fn is_drainable(pod: &Pod) -> bool {
    pod.labels.get(SERVING) == Some("true") || is_drained(pod)
}

pub(crate) fn is_serving(pod: &Pod) -> bool {
    pod.ready && !pod.terminating && pod.labels.get(SERVING) != Some("false")
}

#[cfg(test)]
mod tests {
    use quarterdeck_cluster::Key;

    use super::*;

    fn pod(labels: &Value) -> Pod {
        Pod::parse(Key::default(), &json!({"metadata": {"labels": labels}}).to_string()).unwrap()
    }

    #[test]
    fn a_stored_hold_reads_whole_and_undoing_it_puts_the_pod_back() {
        let stored = include_str!("../../../tests/fixtures/stored/pod-hold-1.json");
        let stored: Value = serde_json::from_str(stored).unwrap();
        let drained = pod(&stored);
        assert_eq!(PodHold::labels(PodHold::on(&drained), &drained), stored);
        assert_eq!(PodHold::labels(None, &drained)[SERVING], "true");
    }

    #[test]
    fn a_pod_that_someone_else_took_out_is_not_put_back() {
        let foreign = pod(&json!({SERVING: "false", LABEL: "1", format!("{LABEL}-since"): "5"}));
        assert!(!is_drainable(&foreign) && PodHold::labels(None, &foreign).get(SERVING).is_none());
    }
}
