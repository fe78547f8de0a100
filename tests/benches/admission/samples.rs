//! Pods on both sides of every baseline rule, to show that the contenders enforce the same policy.

use anyhow::{Context, Result, ensure};
use quarterdeck_testbed::objects::{self, merged};
use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Deserialize)]
struct Samples {
    allowed: Vec<Change>,
    denied: Vec<Change>,
}

/// Merge patches to the typical pod, and to its last container.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Change {
    #[serde(default = "nothing")]
    pod: Value,
    #[serde(default = "nothing")]
    container: Value,
}

fn nothing() -> Value {
    json!({})
}

/// Fails unless `denial` gives the right verdict on every sample.
pub async fn check(
    name: &str,
    denial: impl AsyncFn(&Value) -> Result<Option<String>>,
) -> Result<()> {
    let samples: Samples = serde_json::from_str(include_str!("samples.json"))?;
    for (changes, must_deny) in [(&samples.allowed, false), (&samples.denied, true)] {
        for Change { pod, container } in changes {
            let mut sample = merged(objects::typical_pod(), pod);
            json_patch::merge(&mut sample["spec"]["containers"][1], container);
            let asked = || format!("asking {name} about pod {pod}, container {container}");
            let denial = denial(&sample).await.with_context(asked)?;
            ensure!(denial.is_some() == must_deny, "{}: the denial is {denial:?}", asked());
        }
    }
    let (allowed, denied) = (samples.allowed.len(), samples.denied.len());
    eprintln!("{name} allows all {allowed} good pods and denies all {denied} bad ones");
    Ok(())
}
