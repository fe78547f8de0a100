//! Answers for one Constraint, with its template's module.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use quarterdeck_formats::admission::{AdmissionRequest, Operation};
use quarterdeck_formats::requests::AUDIT_USER;
use quarterdeck_sandbox::opa::{Data, Input, Rego, inventory};
use quarterdeck_sandbox::wit::admission::{Phase, Rule, Subscription};
use quarterdeck_sandbox::wit::plugin::Description;
use quarterdeck_sandbox::{Call, Decision, Evaluator, Failure, Grant, Interface, quote};
use serde::Deserialize;

use crate::constraint::Action;
use crate::expansion::Expansion;
use crate::matching::{Head, Match, Source};
use crate::review::{Review, Reviews};
use crate::template::Template;

/// ExpansionTemplates that feed each other would never end.
const MAX_GENERATED: usize = 30;

/// A template with its module.
pub struct Compiled {
    pub template: Template,
    pub rego: Arc<Rego>,
    pub reviews: Arc<Reviews>,
    /// Whether the module can use the parsed input of a review.
    pub suits_parser: bool,
    pub reads_inventory: bool,
    pub reads_namespace: bool,
}

pub struct ConstraintEvaluator {
    pub name: String,
    /// Or why the Constraint cannot be used. It then still says which requests are its own.
    pub compiled: Result<Arc<Compiled>, String>,
    pub matching: Match,
    pub rules: Vec<Rule>,
    /// Those that lead to a kind which it matches.
    pub expansions: Vec<Expansion>,
}

pub fn namespaces() -> Grant {
    Grant { api_version: "v1".into(), kind: "Namespace".into(), namespace: None }
}

impl Evaluator for ConstraintEvaluator {
    fn interfaces(&self) -> Vec<Interface> {
        vec![Interface::Admission]
    }

    fn imports_and_exports(&self) -> (Vec<String>, Vec<String>) {
        Default::default()
    }

    fn constraint(&self) -> Option<&str> {
        Some(&self.name)
    }

    fn describe(&self, _: &mut Call) -> Result<Description, Failure> {
        let Template { kind, description, .. } =
            &self.compiled().map_err(Failure::Unavailable)?.template;
        Ok(Description { version: kind.clone(), summary: description.clone(), reads: Vec::new() })
    }

    fn validate_settings(&self, _: &mut Call) -> Result<Result<(), String>, Failure> {
        Ok(Ok(()))
    }

    fn subscribe(&self, _: &mut Call) -> Result<Subscription, Failure> {
        Ok(Subscription { phase: Phase::Validate, rules: self.rules.clone() })
    }

    fn review(
        &self,
        call: &mut Call,
        request: &Arc<AdmissionRequest>,
    ) -> Result<Decision, Failure> {
        let review = self.compiled().map_err(Failure::Unavailable)?.reviews.of(request);
        let mut decision = Decision {
            denials: self.violations(call, &review, Source::Original)?,
            ..Decision::default()
        };
        let is_audit = request.user_info.username == AUDIT_USER;
        for (expansion, generated) in self.expand(&review.request).map_err(unavailable)? {
            let violations = self.violations(call, &generated.into(), Source::Generated)?;
            let implied =
                violations.into_iter().map(|it| format!("[Implied by {}] {it}", expansion.name));
            match expansion.enforcement_action.filter(|_| !is_audit) {
                None | Some(Action::Deny) => decision.denials.extend(implied),
                Some(Action::Warn) => decision.warnings.extend(implied),
                Some(Action::Dryrun | Action::Scoped) => {}
            }
        }
        Ok(decision)
    }
}

impl ConstraintEvaluator {
    fn compiled(&self) -> Result<&Compiled, String> {
        self.compiled.as_deref().map_err(String::clone)
    }

    fn expand(&self, request: &AdmissionRequest) -> Result<Vec<(&Expansion, AdmissionRequest)>> {
        let of = |parent: &AdmissionRequest| {
            let applying = self
                .expansions
                .iter()
                .filter(|it| parent.operation != Operation::Delete && it.applies_to(&parent.kind));
            applying.map(|it| Ok((it, it.expand(parent)?))).collect::<Result<Vec<_>>>()
        };
        let (mut generated, mut at) = (of(request)?, 0);
        while let Some((_, parent)) = generated.get(at) {
            ensure!(
                at < MAX_GENERATED,
                "the ExpansionTemplates generate more than {MAX_GENERATED} objects"
            );
            generated.extend(of(parent)?);
            at += 1;
        }
        Ok(generated)
    }

    fn violations(
        &self,
        call: &mut Call,
        review: &Review,
        source: Source,
    ) -> Result<Vec<String>, Failure> {
        let (compiled, request) = (self.compiled().map_err(Failure::Unavailable)?, &review.request);
        let namespace = |name: &str| {
            call.context.facts.object(&namespaces(), None, name).map_err(|it| anyhow!(it))
        };
        let labels_of = |name: &str| {
            let json = namespace(name)?.with_context(|| {
                format!("its namespaceSelector needs the Namespace {name}, which is unknown")
            })?;
            Ok(serde_json::from_str::<Head>(&json)?.metadata.labels)
        };
        if !self
            .matching
            .takes(request, source, || review.metadata(), labels_of)
            .map_err(unavailable)?
        {
            return Ok(Vec::new());
        }
        let name = request.namespace.as_deref().filter(|_| compiled.reads_namespace);
        let namespace = name.map(namespace).transpose().map_err(unavailable)?.flatten();
        let configuration = call.configuration.clone();
        let mut additions = vec![(r#"["parameters"]"#, &*configuration.settings)];
        additions.extend(namespace.as_deref().map(|it| (r#"["review","namespaceObject"]"#, it)));
        let parsed = if compiled.suits_parser {
            review.parsed(&compiled.reviews.parser, call)?
        } else {
            None
        };
        let parts =
            if compiled.reads_inventory { inventory::granted_objects(call)? } else { Vec::new() };
        let messages = compiled.rego.evaluate(
            call,
            Input { json: review.input(), parsed, additions: &additions },
            Data { parts, write: &inventory::as_gatekeeper },
        )?;
        Vec::deserialize(messages)
            .map_err(|_| Failure::Unavailable("the `msg` of a violation is not a string".into()))
    }
}

fn unavailable(error: anyhow::Error) -> Failure {
    Failure::Unavailable(quote(&format!("{error:#}")))
}
