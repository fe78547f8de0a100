//! The calls that are made to a module once, when it loads.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, anyhow, ensure};
use quarterdeck_formats::admission::AdmissionRequest;
use quarterdeck_formats::{Selector, pod_template};
use quarterdeck_sandbox::wit::admission::Phase;
use quarterdeck_sandbox::wit::plugin::Description;
use quarterdeck_sandbox::{
    Call, Configuration, Context, Evaluator, Failure, Interface, Limits, Module, NoFacts, Throttle,
    quote,
};

use crate::config::PluginConfig;
use crate::matching::{Match, Rule, RuleOperation, Scope};

/// Loading happens once and off the request path, so it need not be as quick as a decision.
const LOAD_TIMEOUT: Duration = Duration::from_secs(2);

/// The admission requests that a plugin sees.
#[derive(Debug, Clone, PartialEq)]
pub struct Subscription {
    /// Whether it mutates or validates.
    pub phase: Phase,
    /// The `match` of its `.yaml`, with the plugin's own rules unless that has some.
    pub matching: Match,
    /// Whether it also sees the pods that the templates of workloads stand for.
    pub pod_templates: bool,
}

impl Subscription {
    /// The requests that the API server has to send.
    pub fn for_webhook(&self) -> Match {
        let mut matching = self.matching.clone();
        if self.pod_templates {
            // It is meant for the pod's labels, which the workload need not have.
            matching.object_selector = Selector::default();
            matching.rules.extend(pod_template::WORKLOADS.map(|(group, resources)| Rule {
                operations: vec![RuleOperation::Create, RuleOperation::Update],
                api_groups: vec![group.into()],
                api_versions: vec!["v1".into()],
                resources: resources.iter().map(|it| it.to_string()).collect(),
                scope: Scope::Namespaced,
            }));
        }
        matching
    }
}

/// What a module says about itself, whatever settings and grants it would need to load.
pub fn describe(name: &str, module: &Module, config: &PluginConfig) -> Result<Description> {
    Loading::new(Some(name), module, config, without_grants("{}".into())).describe()
}

/// The admission requests that a module asks for, although it does not load. The module is asked
/// with its settings and then with none, since the settings may be what is wrong. The flag says
/// that the module accepts its own settings, so that the answer is no guess.
pub(crate) fn subscription_of(
    module: &Module,
    config: &PluginConfig,
) -> Option<(Subscription, bool)> {
    let ask = |settings| {
        let loading = Loading::new(None, module, config, without_grants(settings));
        Some((loading.subscribe().ok()??, loading.validate_settings().is_ok()))
    };
    let own = serde_json::to_string(&config.settings).ok().and_then(ask);
    own.or_else(|| Some((ask("{}".into())?.0, false)))
}

fn without_grants(settings: String) -> Configuration {
    Configuration { settings, ..Configuration::default() }
}

pub(crate) struct Loading<'a> {
    /// What the module's output is logged under, if it is logged.
    name: Option<&'a str>,
    module: &'a Module,
    config: &'a PluginConfig,
    configuration: Arc<Configuration>,
}

impl<'a> Loading<'a> {
    pub fn new(
        name: Option<&'a str>,
        module: &'a Module,
        config: &'a PluginConfig,
        configuration: Configuration,
    ) -> Self {
        Self { name, module, config, configuration: configuration.into() }
    }

    pub fn describe(&self) -> Result<Description> {
        let Description { version, summary, reads } =
            self.call("describe", |it, call| it.describe(call))?;
        Ok(Description { version: quote(&version), summary: quote(&summary), reads })
    }

    pub fn validate_settings(&self) -> Result<()> {
        self.call("validate-settings", |it, call| it.validate_settings(call))?
            .map_err(|error| anyhow!("it refused its settings: {}", quote(&error)))
    }

    pub fn subscribe(&self) -> Result<Option<Subscription>> {
        if !self.module.interfaces().contains(&Interface::Admission) {
            return Ok(None);
        }
        let asked = self.call("subscribe", |it, call| it.subscribe(call))?;
        let mut matching = self.config.matching.clone();
        if matching.rules.is_empty() {
            matching.rules = asked.rules.into_iter().map(Into::into).collect();
            matching.validate().context("checking its subscription")?;
        }
        ensure!(
            !matching.rules.is_empty() || self.module.evaluator().chooses_its_rules(),
            "its Kubewarden metadata has no rules; set `match.rules`"
        );
        let phase = match self.config.mutating {
            Some(true) => Phase::Mutate,
            Some(false) => Phase::Validate,
            None => asked.phase,
        };
        let (pod_templates, namespace) = (self.config.pod_templates, Some(String::new()));
        let creation =
            AdmissionRequest { resource: pod_template::pods(), namespace, ..Default::default() };
        let sees_pods =
            phase == Phase::Validate && matching.rules.iter().any(|it| it.matches(&creation));
        ensure!(
            !pod_templates || sees_pods,
            "`podTemplates` is for a validator that sees pods created"
        );
        Ok(Some(Subscription { phase, matching, pod_templates }))
    }

    fn call<T>(
        &self,
        function: &str,
        run: impl FnOnce(&dyn Evaluator, &mut Call) -> Result<T, Failure>,
    ) -> Result<T> {
        let memories = self.module.interfaces().into_iter().map(|it| self.config.limits(it).memory);
        let limits = Limits { timeout: LOAD_TIMEOUT, memory: memories.max().unwrap_or_default() };
        // Nobody is waiting, so on a busy machine only the guest's own running time should count.
        let context = Context::new(Arc::new(NoFacts), Instant::now() + 100 * LOAD_TIMEOUT);
        let mut call = Call::new(self.configuration.clone(), context, limits);
        let result = run(self.module.evaluator(), &mut call);
        if let Some(name) = self.name {
            call.output.write(name, &Throttle::default());
        }
        result.with_context(|| format!("calling {function}"))
    }
}
