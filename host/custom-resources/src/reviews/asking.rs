//! The command's side of a review.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use kube::api::DynamicObject;
use kube::{Api, Client, ResourceExt};
use quarterdeck_cluster::Key;
use quarterdeck_control::api;
use quarterdeck_control::replicas::questions::PATIENCE;
use serde_json::json;

use super::{Spec, Status};
use crate::kind::DECISION_REVIEW;

const POLL: Duration = Duration::from_millis(100);

/// Each replica with its decisions as JSON, if it answered in time.
pub async fn ask(
    client: &Client,
    [kind, namespace, name]: [String; 3],
) -> Result<Vec<(String, Option<String>)>> {
    let resource = DECISION_REVIEW.resource();
    let mut review = DynamicObject::new("", &resource).data(json!({"spec": Spec { kind, name }}));
    (review.metadata.name, review.metadata.generate_name) = (None, Some("explain-".into()));
    let reviews = Api::<DynamicObject>::namespaced_with(client.clone(), &namespace, &resource);
    let created = api::answered(reviews.create(&api::own_write(), &review)).await;
    let name = created
        .context(
            "creating a DecisionReview, which takes the role `edit` in the namespace that -n names",
        )?
        .name_any();
    let target = DECISION_REVIEW.target(&Key::new(Some(&namespace), &name));

    let (mut status, deadline) = (Status::default(), Instant::now() + PATIENCE);
    let is_whole = |it: &Status| {
        !it.replicas.is_empty() && it.replicas.iter().all(|id| it.decisions.contains_key(id))
    };
    while !is_whole(&status) && Instant::now() < deadline {
        tokio::time::sleep(POLL).await;
        let mut review =
            api::answered(target.get(client)).await.context("reading the DecisionReview")?;
        status = serde_json::from_value(review["status"].take()).unwrap_or_default();
    }
    // Otherwise the replicas delete it.
    let _ = target.delete(client).await;
    ensure!(
        !status.replicas.is_empty(),
        "no daemon answered the DecisionReview in {PATIENCE:?}; one must run with `decisionReviews: true`"
    );
    let answer = |id: &String| status.decisions.get(id).map(|it| json!(it).to_string());
    Ok(status.replicas.iter().map(|id| (id.clone(), answer(id))).collect())
}
