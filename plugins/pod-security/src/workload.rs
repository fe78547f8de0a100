//! Finding the pod template in a workload.

use quarterdeck_sdk::Result;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::pod::Pod;

/// The resources that hold a pod template, by API group.
pub const RESOURCES: [(&str, &[&str]); 3] = [
    ("", &["podtemplates", "replicationcontrollers"]),
    ("apps", &["daemonsets", "deployments", "replicasets", "statefulsets"]),
    ("batch", &["cronjobs", "jobs"]),
];

/// Whether a resource is one of [`RESOURCES`].
pub fn has_template(group: &str, resource: &str) -> bool {
    RESOURCES.iter().any(|(its, resources)| *its == group && resources.contains(&resource))
}

/// One step of `template`, `spec.template` or `spec.jobTemplate.spec.template`.
#[derive(Deserialize)]
#[serde(bound = "'de: 'a", rename_all = "camelCase")]
pub struct Workload<'a> {
    template: Option<&'a RawValue>,
    spec: Option<Box<Workload<'a>>>,
    job_template: Option<Box<Workload<'a>>>,
}

/// A pod template as JSON text.
pub struct Template<'a>(&'a str);

impl<'a> Template<'a> {
    /// The template of a workload, or an empty one if it has none.
    pub fn of(resource: &str, workload: Workload<'a>) -> Self {
        let holder = match resource {
            "podtemplates" => Some(workload),
            "cronjobs" => workload.spec.and_then(|spec| spec.job_template?.spec).map(|spec| *spec),
            _ => workload.spec.map(|spec| *spec),
        };
        Self(holder.and_then(|holder| holder.template).map_or("{}", RawValue::get))
    }

    /// The pods that the template makes.
    pub fn pod(&self) -> Result<Pod<'a>> {
        self.parse()
    }

    /// Whether two templates say the same, whatever their spacing and order of keys.
    pub fn equals(&self, other: &Self) -> Result<bool> {
        Ok(self.0 == other.0 || self.parse::<Value>()? == other.parse::<Value>()?)
    }

    fn parse<T: Deserialize<'a>>(&self) -> Result<T> {
        serde_json::from_str(self.0)
            .map_err(|error| format!("reading the pod template: {error}").into())
    }
}
