//! A plugin that judges nodes and victims as its settings say, for testing the host.

use quarterdeck_sdk::scale_down::{Choice, Hold, Request};
use quarterdeck_sdk::scheduling::{Nodes, Placement, pod_object};
use quarterdeck_sdk::{Kind, Pod, Result, cluster, host};
use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Settings {
    error: Option<String>,
    /// Rejects each node with what it was told about it as the reason.
    echo: bool,
    reject: Vec<String>,
    max_pods: Option<u32>,
    /// Rejects every node unless this ConfigMap is in `default`.
    needs: Option<String>,
    /// Rejects every node until the pod is this many milliseconds old.
    min_age: u64,
    prefer: Option<String>,
    /// Calls `allow-reuse`.
    reusable: bool,
    /// Holds whatever could cost a pod with this label.
    spare: Option<String>,
}

fn place(pod: &Pod, nodes: &Nodes, settings: &Settings) -> Result<Placement> {
    settings.error.as_deref().map_or(Ok(()), Err)?;
    // A pod's `spin` label makes its calls slow, by that many million steps.
    if let Some(label) = pod.labels.iter().find(|it| it.key == "spin") {
        let steps = 0..label.value.parse::<u64>().unwrap_or_default() * 1_000_000;
        std::hint::black_box(steps.fold(1u64, |sum, step| sum.wrapping_mul(sum) ^ step));
    }
    let (names, all) =
        (Vec::from_iter((0..nodes.count()).map(|at| nodes.name(at))), || vec![true; nodes.count()]);
    let mut placement =
        Placement::pass().reject("not here", names.iter().map(|it| settings.reject.contains(it)));
    for node in (0..nodes.count()).filter(|_| settings.echo) {
        placement = placement.reject(echo(pod, nodes, node)?, (0..=node).map(|at| at == node));
    }
    if let Some(most) = settings.max_pods {
        placement =
            placement.reject("crowded", nodes.pod_count(None, &[]).iter().map(|&it| it >= most));
    }
    if let Some(name) = &settings.needs
        && cluster::get::<Value>(&Kind::new("v1", "ConfigMap"), Some("default"), name)?.is_none()
    {
        placement = placement.reject("no permit", all());
    }
    let wait = (pod.created + settings.min_age).saturating_sub(host::now());
    if wait > 0 {
        placement = placement.reject("too young", all()).retry_after(wait);
    }
    if settings.reusable {
        placement = placement.reusable();
    }
    Ok(match &settings.prefer {
        Some(best) => placement.score(names.iter().map(|name| f32::from(name == best))),
        None => placement,
    })
}

fn echo(pod: &Pod, nodes: &Nodes, node: usize) -> Result<String> {
    let facts = json!({
        "pod": [pod.name, pod.request("cpu"), pod_object::<Value>()?["spec"]["containers"][0]["name"]],
        "cpu": [nodes.allocatable("cpu")[node], nodes.free("cpu")[node]],
        "zone": nodes.label_value("zone", nodes.label_ids("zone")[node]),
        "inX": nodes.has_label("zone", &["x"])[node],
        "web": nodes.pod_count(Some("default"), &[("app", "web")])[node],
        "pods": Vec::from_iter(nodes.pods(node).into_iter().map(|pod| pod.name)),
        "found": nodes.find(&nodes.name(node)) == Some(node),
    });
    Ok(facts.to_string())
}

fn choose(request: &Request, settings: &Settings) -> Result<Choice> {
    settings.error.as_deref().map_or(Ok(()), Err)?;
    let mut labels = request.candidates.iter().flat_map(|candidate| &candidate.labels);
    if labels.any(|label| settings.spare.as_ref() == Some(&label.key)) {
        return Ok(Choice::Hold(Hold { reason: "spared".into(), until: u64::MAX }));
    }
    Ok(Choice::Abstain)
}

quarterdeck_sdk::plugin! {
    settings: Settings,
    scheduling: place,
    scale_down: choose,
}
