//! Helpers around `probe`, the test plugin that does whatever its settings say.

use std::fs;

use anyhow::{Result, ensure};
use quarterdeck_testbed::{Daemon, PluginDir, Refusal, eventually, objects, stock_plugin};
use serde_json::{Value, json};

/// A directory with one probe for each name and `.yaml`.
pub fn probes<'a>(plugins: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<PluginDir> {
    let directory = PluginDir::new()?;
    for (name, yaml) in plugins {
        install(&directory, name, yaml)?;
    }
    Ok(directory)
}

pub fn install(directory: &PluginDir, name: &str, yaml: &str) -> Result<()> {
    let module = fs::read(stock_plugin("probe")?)?;
    directory.configure(name, yaml)?;
    directory.install_bytes(name, module)
}

/// A `match.rules` for every operation on these resources, in any group.
pub fn rules(resources: &[&str]) -> Value {
    json!([{"operations": ["*"], "apiGroups": ["*"], "apiVersions": ["*"], "resources": resources}])
}

/// The daemon's response when it is asked directly about the creation of a pod.
pub async fn review(daemon: &Daemon, path: &str, pod: &Value) -> Result<Value> {
    Ok(daemon.post(path, &objects::pod_review(pod)).await?["response"].take())
}

/// The message with which the daemon refuses an ordinary pod, or an empty one if it does not.
pub async fn refusal(daemon: &Daemon, path: &str) -> Result<String> {
    let response = review(daemon, path, &objects::pod("web")).await?;
    Ok(response["status"]["message"].as_str().unwrap_or_default().to_owned())
}

/// Repeats a request until it is refused with this text, and returns the whole message.
pub async fn until_refused(
    text: &str,
    mut request: impl AsyncFnMut() -> Result<Value, Refusal>,
) -> String {
    eventually(&format!("a request is refused with `{text}`"), async || {
        let message = request().await.err().map(|refusal| refusal.message);
        ensure!(message.as_ref().is_some_and(|it| it.contains(text)), "the refusal is {message:?}");
        Ok(message)
    })
    .await
}

/// Each plugin that a webhook configuration has an entry for, alone or in a group, with its failure policy.
pub fn entries(configuration: &Value) -> Vec<String> {
    let record = configuration["metadata"]["annotations"]["quarterdeck.dev/groups"].as_str();
    let record: Value = serde_json::from_str(record.unwrap_or("{}")).unwrap();
    let entries = configuration["webhooks"].as_array().into_iter().flatten().flat_map(|entry| {
        let [name, policy] = ["name", "failurePolicy"].map(|key| entry[key].as_str().unwrap());
        let names =
            match record["groups"][name.trim_end_matches(".plugins.quarterdeck.dev")].as_array() {
                Some(members) => members.iter().map(|it| it["name"].as_str().unwrap()).collect(),
                None => Vec::from_iter(name.split('.').next()),
            };
        names.into_iter().map(move |name| format!("{name} {policy}"))
    });
    entries.filter(|it| it != "reach Ignore").collect()
}

/// The JSON that a probe put after its name in a denial.
pub fn payload(message: &str, plugin: &str) -> Value {
    let (_, json) =
        message.rsplit_once(&format!("{plugin}: ")).unwrap_or_else(|| panic!("{message}"));
    serde_json::from_str(json).unwrap_or_else(|_| panic!("{message}"))
}
