//! A ConstraintTemplate.

use anyhow::{Context, Result, bail, ensure};
use quarterdeck_formats::admission::Operation;
use quarterdeck_formats::is_name;
use quarterdeck_formats::manifest::Manifest;
use quarterdeck_sandbox::{Grant, quote};
use serde::Deserialize;
use serde_json::Value;

use crate::{inventory, kind, schema};

const TARGET: &str = "admission.k8s.gatekeeper.sh";

/// A kind of Constraint, with its Rego.
pub struct Template {
    /// The kind of its Constraints.
    pub kind: String,
    /// The OpenAPI schema of their parameters, or null.
    pub schema: Value,
    pub(crate) source: Source,
    pub(crate) operations: Vec<Operation>,
    /// The kinds that it says it needs in `data.inventory`.
    pub(crate) requires: Vec<Grant>,
    pub(crate) description: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Source {
    pub rego: String,
    pub libs: Vec<String>,
    pub version: String,
}

#[derive(Deserialize)]
struct Spec {
    targets: Vec<Target>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Target {
    target: String,
    rego: String,
    libs: Vec<String>,
    code: Vec<Code>,
    operations: Vec<String>,
}

#[derive(Deserialize)]
struct Code {
    engine: String,
    source: Source,
}

impl Template {
    /// The kind that a template defines, even if the rest of the template is wrong.
    pub fn kind_of(manifest: &Manifest) -> Option<&str> {
        manifest.object["spec"]["crd"]["spec"]["names"]["kind"].as_str()
    }

    /// Reads a template, without compiling it.
    pub fn read(manifest: &Manifest) -> Result<Self> {
        let kind = Self::kind_of(manifest)
            .filter(|it| is_name(it))
            .context("it needs a name in spec.crd.spec.names.kind")?;
        let Ok([target]) = <[Target; 1]>::try_from(kind::spec::<Spec>(manifest)?.targets) else {
            bail!("spec.targets must have one target")
        };
        let Target { target, rego, libs, code, mut operations } = target;
        ensure!(target == TARGET, "its target must be {TARGET}");
        let engines = Vec::from_iter(code.iter().map(|it| quote(&it.engine))).join(" or ");
        let source = match code.into_iter().find(|it| it.engine == "Rego") {
            _ if !rego.is_empty() => Source { rego, libs, version: String::new() },
            Some(code) => code.source,
            None if engines.is_empty() => bail!("it has no Rego"),
            None => bail!("it needs the engine {engines}, and Quarterdeck runs only Rego"),
        };
        ensure!(
            ["", "v0", "v1"].contains(&&*source.version),
            "the `version` of its Rego must be v0 or v1"
        );
        let defines = |line: &str| line.trim_start().starts_with("violation");
        ensure!(source.rego.lines().any(defines), "its Rego has no rule `violation`");
        let validation = &manifest.object["spec"]["crd"]["spec"]["validation"];
        let mut schema = validation["openAPIV3Schema"].clone();
        if validation["legacySchema"].as_bool().unwrap_or(!manifest.api_version.ends_with("/v1")) {
            schema::keep_unknown(&mut schema);
        }
        // `*` is all that the webhook is registered for, as an empty list is.
        operations.retain(|it| it != "*");
        let operations =
            Vec::deserialize(Value::from(operations)).context("reading its `operations`")?;
        let annotation = |key| manifest.object["metadata"]["annotations"][key].as_str();
        let requires = annotation(inventory::ANNOTATION).map(inventory::required).transpose();
        Ok(Self {
            kind: kind.into(),
            schema,
            source,
            operations,
            requires: requires
                .with_context(|| format!("reading the annotation {}", inventory::ANNOTATION))?
                .unwrap_or_default(),
            description: annotation("metadata.gatekeeper.sh/title").unwrap_or(kind).into(),
        })
    }
}

impl Source {
    pub fn mentions(&self, word: &str) -> bool {
        let lines = self.libs.iter().chain([&self.rego]).flat_map(|it| it.lines());
        lines.filter(|it| !it.trim_start().starts_with('#')).any(|it| it.contains(word))
    }
}
