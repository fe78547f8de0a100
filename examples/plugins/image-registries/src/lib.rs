//! Images must come from an allowed registry, or from an allowed path within one.

use quarterdeck_sdk::Result;
use quarterdeck_sdk::admission::{Decision, Operation, Request, Rule, Subscription};
use quarterdeck_sdk::objects::PodObject;

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    allowed: Vec<String>,
}

fn subscribe(_: &Settings) -> Subscription {
    let resources = ["pods", "pods/ephemeralcontainers"];
    Subscription::validate([Rule::new([Operation::Create, Operation::Update], "", "v1", resources)])
}

fn review(request: &Request, settings: &Settings) -> Result<Decision> {
    let pod: PodObject = request.parse_object()?;
    // An image that a pod already runs must not block other changes to it.
    let old: PodObject = request.parse_old_object().unwrap_or_default();
    let is_new = |image: &&str| old.all_containers().all(|it| it.image != *image);
    let is_foreign = |image: &&str| {
        let full = full_name(image);
        !settings
            .allowed
            .iter()
            .any(|it| full.starts_with(&format!("{}/", it.trim_end_matches('/'))))
    };
    let images = pod.all_containers().map(|container| container.image.as_str());
    Ok(match images.filter(is_new).find(is_foreign) {
        Some(image) => {
            Decision::deny(format!("{image} is not from {}", settings.allowed.join(" or ")))
        }
        None => Decision::allow(),
    })
}

/// As a container runtime reads it.
fn full_name(image: &str) -> String {
    match image.split_once('/') {
        None => format!("docker.io/library/{image}"),
        Some((first, _)) if first.contains(['.', ':']) || first == "localhost" => image.into(),
        Some(_) => format!("docker.io/{image}"),
    }
}

quarterdeck_sdk::plugin! {
    settings: Settings,
    admission: (subscribe, review),
}
