//! Pods must carry a label.

use quarterdeck_sdk::Result;
use quarterdeck_sdk::admission::{Decision, Operation, Request, Rule, Subscription};
use quarterdeck_sdk::objects::PodObject;

use crate::Settings;

pub fn subscribe(_: &Settings) -> Subscription {
    Subscription::validate([Rule::new([Operation::Create], "", "v1", ["pods"])])
}

pub fn review(request: &Request, settings: &Settings) -> Result<Decision> {
    let pod: PodObject = request.parse_object()?;
    if pod.metadata.labels.contains_key(&settings.label) {
        return Ok(Decision::allow());
    }
    Ok(Decision::deny(format!("pods need the label {}", settings.label)))
}

#[test]
fn a_pod_without_the_label_is_denied() {
    let request = Request::create("pods", &serde_json::json!({"kind": "Pod"}));
    let decision = review(&request, &Settings::default()).unwrap();
    assert_eq!(decision.denial(), Some("pods need the label team"));
}
