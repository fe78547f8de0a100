//! The filter stage: the nodes that meet a pod's own constraints, or why there are none.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Instant;

use quarterdeck_cluster::{Feasible, Fit, Obstacle, Pod, Snapshot, preemption_would_help};

use super::unschedulable::QueueingHints;

/// The reasons that a message lists. The rest are counted.
const MAX_REASONS: usize = 6;

const USE_THE_EXTENDER: &str = "use kube-scheduler with Quarterdeck as its extender";

/// Why a pod has to wait.
pub(crate) enum Refusal {
    /// No node suits it even taken by itself, and so none suits any pod with the same demand.
    /// It is worth another try at this time, even if no node fits it by then.
    NoNodeFits(String, Option<Instant>),
    Other(String, QueueingHints),
}

/// The nodes that meet every hard constraint, of which there is at least one.
pub(crate) fn feasible(snapshot: &Snapshot, pod: &Pod) -> Result<Feasible, Refusal> {
    let fit = Fit::new(snapshot, pod)
        .map_err(|obstacle| Refusal::Other(describe(obstacle), QueueingHints::default()))?;
    let feasible = fit.feasible();
    if !feasible.nodes.is_empty() {
        return Ok(feasible);
    }
    let mut message = summary(snapshot, feasible.ruled_out.iter().map(|(why, n)| (&**why, *n)));
    if !Fit::demand_is_all(snapshot, pod)
        && !Fit::of_demand(snapshot, pod).feasible().nodes.is_empty()
    {
        // Affinity and spread can be met by a pod that has yet to be placed.
        return Err(Refusal::Other(
            message,
            QueueingHints { arrivals: pod.depends_on_neighbours(), ..QueueingHints::default() },
        ));
    }
    if let Some(resource) = unoffered_extended_resource(snapshot, pod) {
        message += &format!(
            " No node has {resource} in status.allocatable; if a DeviceClass provides it, \
             {USE_THE_EXTENDER}."
        );
    }
    Err(Refusal::NoNodeFits(message, None))
}

/// What a scheduler that evicts nobody says.
pub(crate) fn without_preemption(refusal: Refusal, snapshot: &Snapshot, pod: &Pod) -> Refusal {
    if matches!(refusal, Refusal::NoNodeFits(..))
        && pod.may_preempt()
        && preemption_would_help(snapshot, pod)
    {
        return refusal.adding(&format!("This scheduler does no preemption; for that, {USE_THE_EXTENDER}, or set scheduler.preemption."));
    }
    refusal
}

/// Dynamic resource allocation can serve such a request, and only kube-scheduler arranges that.
fn unoffered_extended_resource<'a>(snapshot: &Snapshot, pod: &'a Pod) -> Option<&'a str> {
    let nodes = snapshot.nodes();
    let mut extended = pod.requests.iter().map(|(name, _)| name).filter(|name| name.contains('/'));
    extended.find(|name| nodes.count() > 0 && !nodes.offers(name))
}

pub(super) fn describe(obstacle: Obstacle) -> String {
    match obstacle {
        Obstacle::Unsupported(feature) => format!(
            "The pod has {feature}, which this scheduler does not arrange; {USE_THE_EXTENDER}."
        ),
        Obstacle::Missing(what) => format!("The pod has to wait: {what}."),
    }
}

/// In the form that kube-scheduler uses, which people and tools know.
pub(super) fn summary<'a>(
    snapshot: &Snapshot,
    reasons: impl Iterator<Item = (&'a str, usize)>,
) -> String {
    let mut counts = BTreeMap::<_, usize>::new();
    reasons.for_each(|(reason, count)| *counts.entry(reason).or_default() += count);
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|(_, count)| Reverse(*count));
    let others: usize = counts.iter().skip(MAX_REASONS).map(|(_, count)| count).sum();
    counts.truncate(MAX_REASONS);
    counts.extend((others > 0).then_some(("for other reasons", others)));

    let listed: Vec<_> = counts.iter().map(|(reason, count)| format!("{count} {reason}")).collect();
    match snapshot.nodes().count() {
        0 => "There are no nodes.".into(),
        nodes => format!("0/{nodes} nodes are available: {}.", listed.join(", ")),
    }
}

impl Refusal {
    pub fn message(&self) -> &str {
        let (Self::NoNodeFits(message, _) | Self::Other(message, _)) = self;
        message
    }

    pub fn into_message(self) -> String {
        self.into_parts().0
    }

    /// The same, for this pod alone and not for its equivalence class.
    pub fn into_parts(self) -> (String, QueueingHints) {
        match self {
            Self::NoNodeFits(message, at) => {
                (message, QueueingHints { at, ..QueueingHints::default() })
            }
            Self::Other(message, hints) => (message, hints),
        }
    }

    pub fn adding(mut self, sentence: &str) -> Self {
        let (Self::NoNodeFits(message, _) | Self::Other(message, _)) = &mut self;
        *message = format!("{message} {sentence}");
        self
    }

    pub fn retrying_by(mut self, time: Instant) -> Self {
        let (Self::NoNodeFits(_, at) | Self::Other(_, QueueingHints { at, .. })) = &mut self;
        *at = Some(at.map_or(time, |earlier| earlier.min(time)));
        self
    }
}

#[cfg(test)]
mod tests {
    use quarterdeck_cluster::{Feed, Key, Model};
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_that_only_kube_scheduler_can_place_is_told_which_field_is_why() {
        let model = Model::of_manifests(Vec::new()).unwrap();
        let node = json!({"status": {"allocatable": {"pods": 9, "example.com/fpga": 1}}});
        model.simulate(&Feed::Nodes, Key::new(None, "a"), Some(&node.to_string())).unwrap();
        let asking = |name: &str| json!({"containers": [{"resources": {"limits": {name: 2}}}]});
        for (spec, expected) in [
            (json!({"resourceClaims": [{"name": "gpu"}]}), "(spec.resourceClaims)"),
            (asking("example.com/gpu"), "No node has example.com/gpu in status.allocatable"),
            (asking("example.com/fpga"), "1 Insufficient example.com/fpga."),
        ] {
            let pod = Pod::parse(Key::default(), &json!({"spec": spec}).to_string()).unwrap();
            let message = feasible(&model.snapshot(), &pod).err().unwrap().into_message();
            assert!(message.contains(expected), "{message}");
            assert_eq!(message.contains(USE_THE_EXTENDER), !expected.contains("fpga"), "{message}");
        }
    }
}
