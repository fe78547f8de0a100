//! The pod's tolerations, which go with it to the remote cluster.

use quarterdeck_sdk::Result;
use quarterdeck_sdk::capacity::Taint;
use quarterdeck_sdk::scheduling::pod_object;
use serde::Deserialize;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Pod {
    spec: Tolerations,
}

#[derive(Default, Deserialize)]
pub struct Tolerations {
    tolerations: Option<Vec<Toleration>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Toleration {
    key: String,
    operator: String,
    value: String,
    effect: String,
}

impl Tolerations {
    pub fn of_pod() -> Result<Self> {
        Ok(pod_object::<Pod>()?.spec)
    }

    pub fn tolerate(&self, taint: &Taint) -> bool {
        self.tolerations.iter().flatten().any(|it| {
            (it.key.is_empty() || it.key == taint.key)
                && (it.effect.is_empty() || it.effect == taint.effect)
                && (it.operator == "Exists" || it.value == taint.value)
        })
    }
}
