//! The plugin's settings, and the checks that keep a typo in them from spoiling every pod.

use std::collections::BTreeMap;

use quarterdeck_sdk::Result;
use serde::Deserialize;
use serde_json::Value;

use crate::selector::Selector;
use crate::toleration::Toleration;
use crate::{DEFAULT_SCHEDULER, MIRROR_ANNOTATION, syntax};

/// Any other resource needs a limit equal to its request, so a request alone would be invalid.
const RESOURCES: [&str; 3] = ["cpu", "memory", "ephemeral-storage"];

/// The starts of annotations that the API server holds against the rest of the pod, so that no
/// value suits every pod.
const RESERVED_ANNOTATIONS: [&str; 5] = [
    MIRROR_ANNOTATION,
    "container.apparmor.security.beta.kubernetes.io/",
    "container.seccomp.security.alpha.kubernetes.io/",
    "scheduler.alpha.kubernetes.io/tolerations",
    "seccomp.security.alpha.kubernetes.io/pod",
];

const DELETION_COST: &str = "controller.kubernetes.io/pod-deletion-cost";

/// What the API server allows for all of an object's annotations together.
const MAX_ANNOTATION_BYTES: usize = 256 * 1024;

/// The `settings` of `pod-defaults.yaml`.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub(crate) labels: BTreeMap<String, String>,
    pub(crate) annotations: BTreeMap<String, String>,
    pub(crate) requests: BTreeMap<String, Quantity>,
    pub(crate) tolerations: Vec<Toleration>,
    pub(crate) scheduler: Option<Scheduler>,
}

/// Which pods leave the default scheduler, and for which other.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scheduler {
    pub name: String,
    #[serde(default)]
    pub selector: Selector,
}

/// An amount such as `100m`, as text even where YAML made a number of it.
#[derive(Debug, Deserialize)]
#[serde(from = "Value")]
pub struct Quantity(pub String);

impl From<Value> for Quantity {
    fn from(value: Value) -> Self {
        Self(value.as_str().map_or_else(|| value.to_string(), String::from))
    }
}

impl Settings {
    /// Refuses whatever the API server would refuse in a pod, and names the setting at fault.
    pub fn validate(&self) -> Result<()> {
        within("labels", syntax::labels(&self.labels))?;
        within("annotations", self.validate_annotations())?;
        for (resource, quantity) in &self.requests {
            within("requests", syntax::one_of(resource, &RESOURCES))?;
            within(&format!("requests.{resource}"), syntax::quantity(&quantity.0))?;
        }
        for (index, toleration) in self.tolerations.iter().enumerate() {
            within(&format!("tolerations[{index}]"), toleration.validate())?;
        }
        if let Some(Scheduler { name, selector }) = &self.scheduler {
            if name == DEFAULT_SCHEDULER {
                return Err(format!("scheduler.name: pods have {name} already").into());
            }
            within("scheduler.name", syntax::subdomain(name))?;
            within("scheduler.selector", selector.validate())?;
        }
        Ok(())
    }

    fn validate_annotations(&self) -> Result<()> {
        for (key, value) in &self.annotations {
            // Unlike a label's, an annotation's prefix may have capitals.
            syntax::key(&key.to_ascii_lowercase())?;
            if RESERVED_ANNOTATIONS.iter().any(|reserved| key.starts_with(reserved)) {
                return Err(format!("{key:?} would make some pods invalid").into());
            }
            let is_plain_integer =
                || value.parse().is_ok_and(|cost: i32| cost.to_string() == *value);
            if key == DELETION_COST && !is_plain_integer() {
                return Err(format!("{key:?} takes a 32-bit integer, not {value:?}").into());
            }
        }
        let bytes: usize = self.annotations.iter().map(|(key, text)| key.len() + text.len()).sum();
        if bytes > MAX_ANNOTATION_BYTES {
            return Err(format!("{bytes} bytes is over the limit of {MAX_ANNOTATION_BYTES}").into());
        }
        Ok(())
    }
}

fn within(setting: &str, outcome: Result<()>) -> Result<()> {
    outcome.map_err(|error| format!("{setting}: {error}").into())
}
