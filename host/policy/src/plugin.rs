//! A loaded plugin, and the calls that can be made to it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use quarterdeck_sandbox::wit::admission::Phase;
use quarterdeck_sandbox::wit::plugin::Description;
use quarterdeck_sandbox::{
    Call, CallQueue, Configuration, Context, Failure, Interface, Limits, Module, Output, Question,
    Sandbox, Throttle, quote,
};

use crate::breaker::Breaker;
use crate::config::{Mode, PluginConfig};
use crate::loading::{Loading, Subscription};

/// The shortest timeout that a plugin can have. The sandbox checks it at its second tick, within 10 ms.
const TIMEOUT_HERE: Duration = Duration::from_millis(1);
/// Bytes of objects. The host's own work on a larger request, such as a patch, cannot be stopped.
const MAX_WEIGHT_HERE: usize = 128 << 10;

/// A module with its configuration, checked and ready to decide. It never changes: a reload makes
/// a new one.
///
/// A plugin that did not load is one too, and fails every call. So each decision applies its
/// `onFailure` as it would for any other failure.
pub struct Plugin {
    pub(crate) name: Arc<str>,
    /// Empty if it did not load.
    pub(crate) digest: Arc<str>,
    config: PluginConfig,
    interfaces: Vec<Interface>,
    subscription: Option<Subscription>,
    /// Or why it did not load.
    code: Result<Code, String>,
    /// One for each of [`Interface::ALL`].
    breakers: [Breaker; Interface::ALL.len()],
    output_lines: Throttle,
    decision_lines: Throttle,
    peak_memory: AtomicUsize,
}

struct Code {
    module: Arc<Module>,
    description: Description,
    configuration: Arc<Configuration>,
    queue: Arc<CallQueue>,
}

impl Plugin {
    /// Has the module describe itself and check its settings. This blocks.
    pub fn load(
        sandbox: &Sandbox,
        name: &str,
        module: Arc<Module>,
        config: PluginConfig,
    ) -> Result<Arc<Self>> {
        let settings = serde_json::to_string(&config.settings)?;
        let (grants, message) = (config.grants.clone(), config.message.clone());
        let mut configuration = Configuration { settings, grants, may_patch: false, message };
        let loading = Loading::new(Some(name), &module, &config, configuration.clone());
        let description = loading.describe()?;
        loading.validate_settings()?;
        for kind in &description.reads {
            let needed =
                quote(&format!("{{apiVersion: {}, kind: {}}}", kind.api_version, kind.kind));
            let granted = config.grants.iter().any(|grant| grant.is_for(kind));
            ensure!(granted, "it reads a kind that is not granted; add {needed} to `grants`");
        }
        let subscription = loading.subscribe()?;
        let interfaces = module.interfaces();
        configuration.may_patch = subscription.as_ref().is_some_and(|it| it.phase == Phase::Mutate);
        let code = Code {
            module,
            description,
            configuration: configuration.into(),
            queue: sandbox.queue(),
        };
        Ok(Self::new(name, config, interfaces, subscription, Ok(code)))
    }

    /// A plugin that fails every call to these interfaces with `error`.
    pub(crate) fn broken(
        name: &str,
        mut config: PluginConfig,
        interfaces: Vec<Interface>,
        subscription: Option<Subscription>,
        error: &str,
    ) -> Arc<Self> {
        // It reads nothing, so nothing is watched or awaited for it.
        config.grants.clear();
        Self::new(name, config, interfaces, subscription, Err(error.into()))
    }

    fn new(
        name: &str,
        config: PluginConfig,
        interfaces: Vec<Interface>,
        subscription: Option<Subscription>,
        code: Result<Code, String>,
    ) -> Arc<Self> {
        Arc::new(Self {
            name: name.into(),
            digest: code.as_ref().map_or("", |it| it.module.digest()).into(),
            config,
            interfaces,
            subscription,
            code,
            breakers: Default::default(),
            output_lines: Throttle::default(),
            decision_lines: Throttle::default(),
            peak_memory: 0.into(),
        })
    }

    /// The same module with another configuration. This blocks.
    pub fn reconfigured(&self, sandbox: &Sandbox, config: PluginConfig) -> Result<Arc<Self>> {
        Self::load(sandbox, &self.name, self.code()?.module.clone(), config)
    }

    /// The name of its files, without the extension.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its compiled code, if it loaded.
    pub fn module(&self) -> Option<&Arc<Module>> {
        self.code.as_ref().ok().map(|code| &code.module)
    }

    /// Whether it loaded, and so can answer.
    pub fn is_loaded(&self) -> bool {
        self.code.is_ok()
    }

    /// The digest of its module, or an empty text if it did not load.
    pub fn digest(&self) -> &str {
        &self.digest
    }

    /// The decisions that it makes.
    pub fn interfaces(&self) -> &[Interface] {
        &self.interfaces
    }

    /// Its `.yaml`.
    pub fn config(&self) -> &PluginConfig {
        &self.config
    }

    /// Whether its decisions take effect.
    pub fn is_enforcing(&self) -> bool {
        self.config.mode == Mode::Enforce
    }

    /// The name of the Gatekeeper Constraint that it stands for.
    pub fn constraint(&self) -> Option<&str> {
        self.module()?.evaluator().constraint()
    }

    /// What it says about itself, if it loaded.
    pub fn description(&self) -> Option<&Description> {
        self.code.as_ref().ok().map(|code| &code.description)
    }

    /// The admission requests that it sees, if it exports `admission`.
    pub fn subscription(&self) -> Option<&Subscription> {
        self.subscription.as_ref()
    }

    /// The most memory that any one of its decisions has wanted, in bytes.
    pub fn peak_memory(&self) -> usize {
        self.peak_memory.load(Ordering::Relaxed)
    }

    /// Whether calls to an interface are being refused, because the latest ones all failed.
    pub fn is_paused(&self, interface: Interface) -> bool {
        self.breakers[interface as usize].is_open()
    }

    /// Whether the host may log another line about this plugin's decisions in this second. These
    /// lines are counted apart from the plugin's own output, so the output cannot crowd them out.
    pub fn may_log(&self) -> bool {
        self.decision_lines.allows(&self.name)
    }

    fn code(&self) -> Result<&Code, Failure> {
        self.code
            .as_ref()
            .map_err(|error| Failure::Unavailable(format!("it did not load: {error}")))
    }

    /// Runs the guest, and checks its answer.
    pub(crate) async fn call<Q: Question>(
        self: &Arc<Self>,
        context: Context,
        question: Q,
        heeds_breaker: bool,
    ) -> Result<Q::Answer, Failure> {
        let (code, limits) = (self.code()?, self.config.limits(Q::INTERFACE));
        if let Some(result) = self.call_here(code, &context, &question, heeds_breaker) {
            tokio::task::coop::consume_budget().await;
            return result;
        }
        let (this, deadline) = (self.clone(), context.deadline);
        let mut call = Call::new(code.configuration.clone(), context, limits);
        let job = move || {
            // The breaker is asked only now, since it may open while the call is in the queue.
            let breaker = heeds_breaker.then(|| &this.breakers[Q::INTERFACE as usize]);
            let started = Instant::now();
            breaker.map(|it| it.admit(started, limits.timeout)).transpose()?;
            let result = question.ask(this.code()?.module.evaluator(), &mut call);
            breaker.inspect(|it| it.note(result.as_ref().err(), started, Instant::now()));
            Ok((result, call.output, call.memory_used))
        };
        let (result, output, memory) = code.queue.run(deadline, job).await.flatten()?;
        self.take_note(output, memory);
        result
    }

    /// Tries a short call that someone waits for on this thread. A call has no effects, so one that proves slow
    /// is stopped, and starts again on a worker.
    fn call_here<Q: Question>(
        &self,
        code: &Code,
        context: &Context,
        question: &Q,
        heeds_breaker: bool,
    ) -> Option<Result<Q::Answer, Failure>> {
        let (breaker, started) = (&self.breakers[Q::INTERFACE as usize], Instant::now());
        let is_frequent = matches!(
            Q::INTERFACE,
            Interface::Admission | Interface::Scheduling | Interface::QueueSort
        );
        let is_small = is_frequent && question.weight() <= MAX_WEIGHT_HERE;
        if !is_small || breaker.is_open() || started >= context.deadline {
            return None;
        }
        let limits = Limits { timeout: TIMEOUT_HERE, ..self.config.limits(Q::INTERFACE) };
        let mut call = Call::new(code.configuration.clone(), context.clone(), limits);
        let result = code.queue.run_here(|| question.ask(code.module.evaluator(), &mut call))?;
        if matches!(result, Err(Failure::Timeout(_))) {
            return None;
        } else if heeds_breaker {
            breaker.note(result.as_ref().err(), started, Instant::now());
        }
        self.take_note(call.output, call.memory_used);
        Some(result)
    }

    fn take_note(&self, output: Output, memory: usize) {
        self.peak_memory.fetch_max(memory, Ordering::Relaxed);
        output.write(&self.name, &self.output_lines);
    }
}
