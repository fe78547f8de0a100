//! What `kwctl annotate` embeds in a policy.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, ensure};
use quarterdeck_formats::config::or_default;
use serde::Deserialize;
use wasmparser::{Parser, Payload};

use crate::wit::Kind;
use crate::wit::admission::{self, Operation, Phase, Subscription};
use crate::wit::plugin::Description;

const SECTION: &str = "io.kubewarden.metadata";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Metadata {
    pub(super) execution_mode: ExecutionMode,
    #[serde(deserialize_with = "or_default")]
    rules: Vec<Rule>,
    mutating: bool,
    #[serde(deserialize_with = "or_default")]
    context_aware_resources: Vec<Resource>,
    #[serde(deserialize_with = "or_default")]
    annotations: BTreeMap<String, String>,
    policy_type: Option<String>,
}

#[derive(Default, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum ExecutionMode {
    #[default]
    KubewardenWapc,
    Wasi,
    Gatekeeper,
    Opa,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Rule {
    operations: Vec<String>,
    api_groups: Vec<String>,
    api_versions: Vec<String>,
    resources: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Resource {
    api_version: String,
    kind: String,
}

impl Metadata {
    /// `None` unless the file is a Kubewarden policy. One that speaks waPC need not be annotated.
    pub fn of(wasm: &[u8]) -> Option<Result<Self>> {
        let (mut section, mut exports) = (None, Vec::new());
        for payload in Parser::is_core_wasm(wasm).then(|| Parser::new(0).parse_all(wasm))? {
            match payload.ok()? {
                Payload::CustomSection(it) if it.name() == SECTION => section = Some(it.data()),
                Payload::ExportSection(all) => {
                    exports.extend(all.into_iter().flatten().map(|it| it.name))
                }
                _ => {}
            }
        }
        match section {
            Some(json) => Some(Self::parse(json).context("reading its Kubewarden metadata")),
            None if exports.contains(&"__guest_call") => Some(Ok(Self::default())),
            None if exports.contains(&"opa_eval_ctx_new") => Some(Err(anyhow!(
                "it is Rego with no Kubewarden metadata; run `kwctl annotate`, or use a ConstraintTemplate"
            ))),
            None => None,
        }
    }

    fn parse(json: &[u8]) -> Result<Self> {
        let metadata: Self = serde_json::from_slice(json)?;
        let is_raw = metadata.policy_type.as_deref() == Some("raw");
        ensure!(!is_raw, "it is a raw policy, which takes no admission request");
        Ok(metadata)
    }

    pub(super) fn description(&self, needs_its_grants: bool) -> Description {
        let annotation =
            |name| self.annotations.get(&format!("io.kubewarden.policy.{name}")).cloned();
        let resources = self.context_aware_resources.iter().filter(|_| needs_its_grants);
        let kind =
            |it: &Resource| Kind { api_version: it.api_version.clone(), kind: it.kind.clone() };
        Description {
            version: annotation("version").unwrap_or_default(),
            summary: annotation("description").unwrap_or("A Kubewarden policy".into()),
            reads: resources.map(kind).collect(),
        }
    }

    pub(super) fn subscription(&self) -> Subscription {
        let operations = [
            ("CREATE", Operation::Create),
            ("UPDATE", Operation::Update),
            ("DELETE", Operation::Delete),
            ("CONNECT", Operation::Connect),
        ];
        let rule = |rule: &Rule| {
            let is_named = |name: &str| rule.operations.iter().any(|it| it == "*" || it == name);
            admission::Rule {
                operations: operations.iter().filter(|it| is_named(it.0)).map(|it| it.1).collect(),
                api_groups: rule.api_groups.clone(),
                api_versions: rule.api_versions.clone(),
                resources: rule.resources.clone(),
            }
        };
        let phase = if self.mutating { Phase::Mutate } else { Phase::Validate };
        Subscription { phase, rules: self.rules.iter().map(rule).collect() }
    }
}
