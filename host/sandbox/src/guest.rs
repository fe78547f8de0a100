//! The host's side of one instance, and the limits on it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cpu_time::ThreadTime;
use quarterdeck_formats::text::one_line;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use wasmtime::{Engine, ResourceLimiter, Store, Trap, UpdateDeadline};

use crate::failure::quote;
use crate::wit::Kind;
use crate::{Call, Configuration, Context, Failure, Grant, Limits, NoFacts, Output};

/// Bytes that a guest may hand the host at once: enough to patch the largest object, 3 MiB.
pub(crate) const MAX_ANSWER: usize = 4 << 20;
/// Each reading moves the clock on, so that a guest that waits for it in a loop gets there.
pub(crate) const CLOCK_STEP_NANOS: u32 = 1000;
pub(crate) const MAX_RANDOM_BYTES: u64 = 1 << 20;

/// `A` is what the guest's ABI keeps during a call.
pub(crate) struct Guest<A> {
    pub configuration: Arc<Configuration>,
    pub context: Context,
    pub limits: Limits,
    pub output: Output,
    pub abi: A,
    pub memory_used: usize,
    /// The guest's own clock, which has nothing to do with the machine's.
    pub elapsed: Duration,
    slept: Duration,
    random: Option<Box<ChaCha8Rng>>,
    /// The thread's CPU time at the first tick. Most calls end sooner and never read the clock.
    first_tick: Option<Duration>,
}

pub(crate) fn too_large() -> Failure {
    Failure::BadAnswer(format!("it is larger than {} MiB", MAX_ANSWER >> 20))
}

impl<A: Send + 'static> Guest<A> {
    pub fn new(call: &Call, abi: A) -> Self {
        Self {
            configuration: call.configuration.clone(),
            context: call.context.clone(),
            limits: call.limits,
            output: Output::default(),
            abi,
            memory_used: 0,
            elapsed: Duration::ZERO,
            slept: Duration::ZERO,
            random: None,
            first_tick: None,
        }
    }

    pub fn into_store(self, engine: &Engine) -> Store<Self> {
        let mut store = Store::new(engine, self);
        store.limiter(|guest| guest);
        store.set_hostcall_fuel(MAX_ANSWER);
        store.set_epoch_deadline(1);
        store.epoch_deadline_callback(|mut store| {
            store.data_mut().check_time()?;
            Ok(UpdateDeadline::Continue(1))
        });
        store
    }

    /// Hands the call what the guest leaves behind, and says why the call failed if it did.
    pub fn finish<T>(
        &mut self,
        call: &mut Call,
        result: wasmtime::Result<T>,
    ) -> Result<T, Failure> {
        let result = result.map_err(|error| self.explain(&error));
        (call.output, call.memory_used) = (std::mem::take(&mut self.output), self.memory_used);
        result
    }

    /// For an instance that outlives its call, and must not keep a snapshot of the cluster alive.
    pub fn forget_facts(&mut self) {
        self.context.facts = Arc::new(NoFacts);
    }

    pub fn grant(&self, kind: &Kind, namespace: Option<&str>) -> Result<&Grant, String> {
        self.configuration.grants.iter().find(|grant| grant.covers(kind, namespace)).ok_or_else(
            || {
                let short = |name| one_line(name, 317);
                let scope = namespace
                    .map_or("the whole cluster".into(), |it| format!("namespace {}", short(it)));
                let (api_version, kind) = (short(&kind.api_version), short(&kind.kind));
                format!("its .yaml grants no reading of {api_version} {kind} in {scope}")
            },
        )
    }

    /// To be checked before copying, or the host would hold what the guest never could.
    pub fn could_hold(&self, objects: &[Arc<str>]) -> Result<(), Failure> {
        let fits = objects.iter().map(|json| json.len()).sum::<usize>() <= self.limits.memory;
        if fits { Ok(()) } else { Err(Failure::Memory(self.limits.memory)) }
    }

    pub fn read_clock(&mut self) -> Duration {
        self.elapsed += Duration::new(0, CLOCK_STEP_NANOS);
        self.elapsed
    }

    pub fn read_wall_clock(&mut self) -> Duration {
        Duration::from_millis(self.context.now) + self.read_clock()
    }

    /// Moves the guest's clock on. No real time passes, but the timeout applies.
    pub fn sleep(&mut self, wait: Duration) -> Result<(), Failure> {
        self.elapsed += wait;
        self.slept += wait;
        if self.slept > self.limits.timeout {
            Err(Failure::Timeout(self.limits.timeout))
        } else {
            Ok(())
        }
    }

    pub fn random(&mut self) -> &mut ChaCha8Rng {
        self.random.get_or_insert_with(|| ChaCha8Rng::seed_from_u64(self.context.now).into())
    }

    /// CPU time rather than wall time, so that a busy machine does not fail an innocent plugin.
    fn check_time(&mut self) -> Result<(), Failure> {
        // Not through rustix, whose clock crashes under Valgrind.
        let cpu_time = ThreadTime::try_now().map_or(Duration::ZERO, |it| it.as_duration());
        if cpu_time.saturating_sub(*self.first_tick.get_or_insert(cpu_time)) > self.limits.timeout {
            Err(Failure::Timeout(self.limits.timeout))
        } else if Instant::now() > self.context.deadline {
            Err(Failure::Deadline)
        } else {
            Ok(())
        }
    }

    /// Stops the guest rather than refusing it, since its allocator would only abort without
    /// saying why.
    fn grow(&mut self, bytes: usize) -> wasmtime::Result<bool> {
        self.memory_used = self.memory_used.saturating_add(bytes);
        if self.memory_used > self.limits.memory {
            return Err(Failure::Memory(self.limits.memory).into());
        }
        Ok(true)
    }

    /// Says why a call ended in an error.
    fn explain(&self, error: &wasmtime::Error) -> Failure {
        if let Some(failure) = error.downcast_ref::<Failure>() {
            return failure.clone();
        }
        if error.downcast_ref() == Some(&Trap::StackOverflow) {
            return Failure::Stack;
        }
        let cause = format!("{error:#}");
        // Wasmtime 48 keeps this error's type private, so only its text can be matched. The test
        // of an oversized answer fails if that text changes.
        if cause.contains("fuel allocated for hostcalls") {
            return too_large();
        }
        Failure::Trap(quote(&match self.output.last_words() {
            Some(words) => format!("{words} ({cause})"),
            None => cause,
        }))
    }
}

impl<A: Send + 'static> ResourceLimiter for Guest<A> {
    fn memory_growing(
        &mut self,
        from: usize,
        to: usize,
        _: Option<usize>,
    ) -> wasmtime::Result<bool> {
        self.grow(to.saturating_sub(from))
    }

    fn table_growing(
        &mut self,
        from: usize,
        to: usize,
        _: Option<usize>,
    ) -> wasmtime::Result<bool> {
        self.grow(to.saturating_sub(from).saturating_mul(size_of::<usize>()))
    }
}
