//! Allowing, denying and changing requests to the API server.

use serde::Deserialize;
use serde_json::Value;

pub use crate::bindings::admission::exports::quarterdeck::policy::admission::{
    Decision, Operation, Phase, Request, Rule, Subscription, User, Verdict,
};
pub use crate::patch::Patch;
use crate::{Kind, Result};

impl Rule {
    /// Matches some operations on resources of one group (`""` for the core group) and version.
    pub fn new<'a>(
        operations: impl IntoIterator<Item = Operation>,
        api_group: &str,
        api_version: &str,
        resources: impl IntoIterator<Item = &'a str>,
    ) -> Self {
        Self {
            operations: operations.into_iter().collect(),
            api_groups: vec![api_group.into()],
            api_versions: vec![api_version.into()],
            resources: resources.into_iter().map(String::from).collect(),
        }
    }
}

impl Subscription {
    /// Sees matching requests after every mutator, and may deny them.
    pub fn validate(rules: impl IntoIterator<Item = Rule>) -> Self {
        Self { phase: Phase::Validate, rules: rules.into_iter().collect() }
    }

    /// Sees matching requests before the validators, and may change or deny them.
    pub fn mutate(rules: impl IntoIterator<Item = Rule>) -> Self {
        Self { phase: Phase::Mutate, rules: rules.into_iter().collect() }
    }
}

impl Request {
    /// Parses the object as it would be stored. It is an error on delete, where there is none.
    ///
    /// A struct with only the fields that the policy needs is faster than a `Value`.
    pub fn parse_object<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        parse("object", self.object.as_deref())
    }

    /// Parses the stored object. It is an error on create and connect, where there is none.
    pub fn parse_old_object<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        parse("old object", self.old_object.as_deref())
    }

    /// For tests: a request to create `object`. `resource` is a plural name such as `pods`, or
    /// a subresource such as `pods/ephemeralcontainers`.
    pub fn create(resource: &str, object: &Value) -> Self {
        let text = |path| object.pointer(path).and_then(Value::as_str);
        let api_version = text("/apiVersion").unwrap_or_default();
        let (resource, subresource) =
            resource.split_once('/').map_or((resource, None), |(main, sub)| (main, Some(sub)));
        Self {
            operation: Operation::Create,
            kind: Kind::new(api_version, text("/kind").unwrap_or_default()),
            api_group: api_version.split_once('/').map_or("", |(group, _)| group).into(),
            resource: resource.into(),
            subresource: subresource.map(String::from),
            namespace: text("/metadata/namespace").map(String::from),
            name: text("/metadata/name").map(String::from),
            user: User { name: "test".into(), groups: Vec::new() },
            dry_run: false,
            object: Some(object.to_string()),
            old_object: None,
        }
    }

    /// For tests: a request to change `old` into `new`. See [`Request::create`].
    pub fn update(resource: &str, old: &Value, new: &Value) -> Self {
        Self {
            operation: Operation::Update,
            old_object: Some(old.to_string()),
            ..Self::create(resource, new)
        }
    }
}

fn parse<'a, T: Deserialize<'a>>(what: &str, json: Option<&'a str>) -> Result<T> {
    let json = json.ok_or_else(|| format!("the request has no {what}"))?;
    serde_json::from_str(json).map_err(|error| format!("reading the {what}: {error}").into())
}

impl Decision {
    /// Lets the request through unchanged.
    pub fn allow() -> Self {
        Self { verdict: Verdict::Allow, warnings: Vec::new() }
    }

    /// Refuses the request. Say what is wrong and how to mend it.
    pub fn deny(reason: impl Into<String>) -> Self {
        Self { verdict: Verdict::Deny(reason.into()), warnings: Vec::new() }
    }

    /// Lets the request through with changes. An empty patch is the same as [`Decision::allow`].
    pub fn patch(patch: &Patch) -> Self {
        let verdict =
            if patch.is_empty() { Verdict::Allow } else { Verdict::Patch(patch.to_json()) };
        Self { verdict, warnings: Vec::new() }
    }

    /// Adds a warning for the client.
    #[must_use]
    pub fn warn(mut self, warning: impl Into<String>) -> Self {
        self.warnings.push(warning.into());
        self
    }

    /// The reason, if this is a denial.
    pub fn denial(&self) -> Option<&str> {
        match &self.verdict {
            Verdict::Deny(reason) => Some(reason),
            Verdict::Allow | Verdict::Patch(_) => None,
        }
    }
}
