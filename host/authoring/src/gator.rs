//! The test suites of gator, Gatekeeper's command.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use quarterdeck_cluster::Model;
use quarterdeck_formats::admission::AdmissionRequest;
use quarterdeck_formats::manifest::{self, Manifest};
use quarterdeck_formats::requests::{self, Definitions};
use quarterdeck_gatekeeper::{Config, Gatekeeper, Loaded};
use quarterdeck_policy::facts::{self, ClusterFacts};
use quarterdeck_policy::{Plugin, Reconciler, dry_run};
use quarterdeck_sandbox::{Context, Grant, Sandbox, Verdict};
use regex::Regex;
use serde::Deserialize;
use serde_json::Value;

use crate::finding::Finding;

const BUDGET: Duration = Duration::from_secs(3600);

#[derive(Default, Deserialize)]
#[serde(default)]
struct Suite {
    tests: Vec<Test>,
    skip: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Test {
    name: String,
    template: PathBuf,
    constraint: PathBuf,
    expansion: Option<PathBuf>,
    cases: Vec<Case>,
    /// Whether the Constraint should be refused.
    invalid: bool,
    skip: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Case {
    name: String,
    object: PathBuf,
    inventory: Vec<PathBuf>,
    assertions: Vec<Assertion>,
    skip: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Assertion {
    /// A number, `yes` or `no`.
    violations: Value,
    message: String,
}

/// Whether a file says that it holds a suite, even if the file does not parse.
pub fn is_suite(path: &Path) -> bool {
    let text = quarterdeck_formats::file::read(path, 1 << 20)
        .and_then(|it| quarterdeck_formats::file::decode(&it));
    text.is_ok_and(|it| it.contains("test.gatekeeper.sh/"))
}

/// Runs suites. It keeps the compiled templates of the last test.
pub struct Runner {
    sandbox: Arc<Sandbox>,
    gatekeeper: Gatekeeper,
    pub findings: Vec<Finding>,
}

impl Runner {
    pub fn new(sandbox: Arc<Sandbox>) -> Self {
        Self {
            gatekeeper: Gatekeeper::new(sandbox.clone(), Config::default()),
            sandbox,
            findings: Vec::new(),
        }
    }

    pub async fn run(&mut self, path: &Path) {
        let (folder, file) = (path.parent().unwrap_or(path), path.display().to_string());
        let read = |it: Manifest| Suite::deserialize(it.object).with_context(|| it.source);
        let suites = manifest::read(path).and_then(|all| {
            all.into_iter().filter(|it| it.kind == "Suite").map(read).collect::<Result<Vec<_>>>()
        });
        let suites = suites.unwrap_or_else(|error| {
            self.findings.push(Finding::new(file.clone(), "the file", Err(error)));
            Vec::new()
        });
        for test in
            suites.iter().filter(|it| !it.skip).flat_map(|it| &it.tests).filter(|it| !it.skip)
        {
            if test.invalid {
                let wrongly_valid = |loaded: Result<_>| {
                    Vec::from_iter(loaded.ok().map(|_| "the Constraint is valid".into()))
                };
                let checked =
                    self.load(folder, test, &[]).map(|it| (wrongly_valid(it), Duration::ZERO));
                self.findings.push(Finding::new(file.clone(), &test.name, checked));
                continue;
            }
            for case in test.cases.iter().filter(|it| !it.skip) {
                let checked = self.check(folder, test, case).await;
                self.findings.push(Finding::new(
                    file.clone(),
                    &format!("{}/{}", test.name, case.name),
                    checked,
                ));
            }
        }
    }

    /// The inner error is the Constraint's own.
    fn load(
        &mut self,
        folder: &Path,
        test: &Test,
        inventory: &[Manifest],
    ) -> Result<Result<Arc<Plugin>>> {
        let mut objects = Vec::new();
        // One file may hold several of them.
        for file in BTreeSet::from_iter(
            [&test.template, &test.constraint].into_iter().chain(&test.expansion),
        ) {
            objects.extend(manifest::read(&folder.join(file))?);
        }
        self.gatekeeper.config = Config::default();
        // So that even an empty inventory is one.
        self.gatekeeper.config.grants.push(Grant {
            api_version: "v1".into(),
            kind: "Namespace".into(),
            namespace: None,
        });
        self.gatekeeper.config.grant_kinds_of(inventory);
        let mut plugins = Vec::new();
        for loaded in self.gatekeeper.load(&Vec::from_iter(&objects), |_| false) {
            match loaded {
                Loaded::Plugin(spec) => plugins.push(spec),
                Loaded::Used => {}
                Loaded::Refused(error) => bail!(error),
            }
        }
        let Ok([spec]) = <[_; 1]>::try_from(plugins) else {
            bail!("{} must hold one Constraint", test.constraint.display())
        };
        Ok(Reconciler::new(self.sandbox.clone())
            .update(*spec, |_| Ok(()))
            .map_err(|error| anyhow!(error)))
    }

    async fn check(
        &mut self,
        folder: &Path,
        test: &Test,
        case: &Case,
    ) -> Result<(Vec<String>, Duration)> {
        ensure!(!case.assertions.is_empty(), "it has no `assertions`");
        let inventory = case
            .inventory
            .iter()
            .map(|it| manifest::read(&folder.join(it)))
            .collect::<Result<Vec<_>>>()?
            .concat();
        let (plugin, request) =
            (self.load(folder, test, &inventory)??, request(&folder.join(&case.object))?);
        let model = Model::of_manifests(inventory)?;
        facts::queries(&plugin).for_each(|it| model.keep(&it));
        let (facts, started) =
            (ClusterFacts { snapshot: model.snapshot(), own: None }, Instant::now());
        let review =
            dry_run(&plugin, &Context::new(Arc::new(facts), started + BUDGET), &Arc::new(request))
                .await?;
        let mut violations = review.warnings;
        if let Verdict::Deny(reason) = review.verdict {
            violations.extend(reason.split('\n').map(String::from));
        }
        let mut details = case
            .assertions
            .iter()
            .filter_map(|it| it.unmet(&violations).transpose())
            .collect::<Result<Vec<_>>>()?;
        if !details.is_empty() {
            details.extend(violations.iter().map(|it| format!("violation: {it}")));
        }
        Ok((details, started.elapsed()))
    }
}

/// A bare object is reviewed as it stands: nobody is creating it, in any namespace but its own.
fn request(path: &Path) -> Result<AdmissionRequest> {
    let Ok([object]) = <[_; 1]>::try_from(manifest::read(path)?) else {
        bail!("{} must hold one object", path.display())
    };
    if object.kind == "AdmissionReview" {
        return Definitions::default()
            .request_for(object)
            .with_context(|| path.display().to_string());
    }
    let (plural, namespace) =
        (requests::usual_plural(&object.kind), object.metadata("namespace").map(String::from));
    let creation = requests::creation(object, plural, namespace, "");
    Ok(AdmissionRequest { lacks_operation: true, user_info: Default::default(), ..creation })
}

impl Assertion {
    fn unmet(&self, violations: &[String]) -> Result<Option<String>> {
        let regex = Regex::new(&self.message).context("reading an assertion's `message`")?;
        let count = violations.iter().filter(|it| regex.is_match(it)).count();
        let wanted = match &self.violations {
            Value::Null | Value::Bool(true) => None,
            Value::Bool(false) => Some(0),
            word if word == "yes" => None,
            word if word == "no" => Some(0),
            other => {
                Some(other.as_u64().context("`violations` must be a number, `yes` or `no`")?
                    as usize)
            }
        };
        let like = if self.message.is_empty() {
            String::new()
        } else {
            format!(" like {:?}", self.message)
        };
        let (is_met, wanted) =
            wanted.map_or((count > 0, "some".into()), |it| (count == it, it.to_string()));
        Ok((!is_met).then(|| format!("expected {wanted} violations{like}, found {count}")))
    }
}
