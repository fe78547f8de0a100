//! An ExpansionTemplate, which has Constraints check the objects that a workload will make.

use anyhow::{Context, Result, ensure};
use quarterdeck_formats::admission::{AdmissionRequest, GroupVersionKind};
use quarterdeck_formats::manifest::Manifest;
use quarterdeck_formats::requests;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::constraint::Action;
use crate::inventory::Kinds;
use crate::kind;

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Expansion {
    #[serde(skip)]
    pub name: String,
    apply_to: Vec<Kinds>,
    template_source: String,
    #[serde(rename = "generatedGVK")]
    pub generated: GroupVersionKind,
    pub enforcement_action: Option<Action>,
}

impl Expansion {
    pub fn read(manifest: &Manifest) -> Result<Self> {
        let this = Self {
            name: manifest.metadata("name").unwrap_or_default().into(),
            ..kind::spec(manifest)?
        };
        ensure!(!this.applies_to(&this.generated), "it generates a kind that it applies to");
        Ok(this)
    }

    pub fn parents(&self) -> impl Iterator<Item = GroupVersionKind> {
        self.apply_to.iter().flat_map(Kinds::each)
    }

    pub fn applies_to(&self, kind: &GroupVersionKind) -> bool {
        self.parents().any(|it| it == *kind)
    }

    /// The object that a parent will make, with the operation of that parent.
    pub fn expand(&self, parent: &AdmissionRequest) -> Result<AdmissionRequest> {
        let whole: Value = serde_json::from_str(parent.object.as_deref().unwrap_or_default())
            .context("reading the object")?;
        let found = self.template_source.split('.').fold(&whole, |value, key| &value[key]);
        ensure!(
            found.is_object(),
            "the object has no {}, which the ExpansionTemplate {} reads",
            self.template_source,
            self.name
        );
        let (mut object, kind) = (found.clone(), self.generated.kind.clone());
        let mut metadata = found["metadata"].as_object().cloned().unwrap_or_default();
        let name = whole["metadata"]["name"].as_str().unwrap_or_default();
        metadata.insert("name".into(), format!("{name}-{kind}").to_lowercase().into());
        let owner = json!({"apiVersion": parent.kind.api_version(), "kind": parent.kind.kind, "name": name, "uid": ""});
        metadata.insert("ownerReferences".into(), json!([owner]));
        let api_version = self.generated.api_version();
        (object["apiVersion"], object["kind"], object["metadata"]) =
            (json!(api_version), json!(kind), metadata.into());
        let (plural, manifest) = (
            requests::usual_plural(&kind),
            Manifest { source: String::new(), api_version, kind, object },
        );
        Ok(AdmissionRequest {
            operation: parent.operation,
            lacks_operation: parent.lacks_operation,
            ..requests::creation(manifest, plural, parent.namespace.clone(), "")
        })
    }
}
