//! One narrow way of using Wasmtime: a fresh, limited instance for every call.

use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use wasmtime::{Config, Enabled, Engine, Module, PoolingAllocationConfig};

use crate::cache::{Cache, Code};
use crate::compiler::Compiler;
use crate::workers::{CallQueue, Workers};

/// How often a running guest's time is checked. A guest overruns its timeout by two ticks at
/// most, and 200 wake-ups a second cost an idle daemon next to nothing.
const TICK: Duration = Duration::from_millis(5);

/// Native stack for a guest's frames: half of the 2 MiB that Rust and Tokio give a thread.
const STACK: usize = 1 << 20;

/// Compiles modules, and bounds how many of their instances run at once.
pub struct Sandbox {
    pub(crate) engine: Engine,
    /// For guests whose instances outlive a call, and so cannot take up the slots.
    pub(crate) lasting: Engine,
    cache: Option<Cache>,
    compiler: Compiler,
    workers: Workers,
}

impl Sandbox {
    /// Starts an engine. Compiled code is kept in `cache_dir`, if there is one and it is private.
    pub fn new(cache_dir: Option<&Path>) -> Result<Arc<Self>> {
        let workers = Workers::for_this_machine();
        let engine = Engine::new(config().allocation_strategy(slots(workers.count())))
            .or_else(|error| {
                // The slots reserve about 1 TiB of address space, which `ulimit -v` forbids.
                tracing::warn!(%error, "cannot reserve instance slots; decisions will be slower");
                Engine::new(&config())
            })
            .map_err(anyhow::Error::from)
            .context("starting the WebAssembly engine")?;
        let lasting = Engine::new(&config()).map_err(anyhow::Error::from)?;
        start_ticking([&engine, &lasting])?;
        let cache = cache_dir.and_then(|directory| Cache::open(directory, &engine));
        Ok(Arc::new(Self { engine, lasting, cache, compiler: Compiler::default(), workers }))
    }

    /// From now on, compiling takes longer so that it does not delay decisions.
    pub fn yield_to_decisions(&self) {
        self.compiler.yield_to_decisions();
    }

    /// The code with this digest from the cache, or else what `compile` makes.
    pub(crate) fn compiled<T: Code + Send>(
        &self,
        engine: &Engine,
        digest: &str,
        compile: impl FnOnce(&Engine) -> Result<T> + Send,
    ) -> Result<T> {
        if let Some(code) = self.cache.as_ref().and_then(|cache| cache.load(engine, digest)) {
            return Ok(code);
        }
        self.compiler.run(|| {
            compile(engine).inspect(|code| self.cache.iter().for_each(|it| it.store(digest, code)))
        })
    }

    pub(crate) fn core_module(&self, engine: &Engine, digest: &str, wasm: &[u8]) -> Result<Module> {
        self.compiled(engine, digest, |engine| {
            Module::from_binary(engine, wasm).map_err(anyhow::Error::from).context("compiling")
        })
    }

    /// The module that an earlier pull or build with this digest gave, perhaps in another process.
    pub fn cached_module(&self, digest: &str) -> Option<Vec<u8>> {
        self.cache.as_ref()?.load_module(digest)
    }

    /// Keeps a module for [`Self::cached_module`].
    pub fn cache_module(&self, digest: &str, wasm: &[u8]) {
        self.cache.iter().for_each(|cache| cache.store_module(digest, wasm));
    }

    /// A new queue, for the calls to one plugin.
    pub fn queue(&self) -> Arc<CallQueue> {
        self.workers.queue()
    }
}

fn config() -> Config {
    let mut config = Config::new();
    config
        .epoch_interruption(true)
        .max_wasm_stack(STACK)
        // Failures are reported in one line, from the guest's own last words.
        .wasm_backtrace_max_frames(None)
        .generate_address_map(false)
        .native_unwind_info(false)
        // The same facts give the same answer on any processor.
        .relaxed_simd_deterministic(true);
    config
}

/// The bounds are what the largest guests, Python and JavaScript, need. They cost address space,
/// not memory.
fn slots(workers: usize) -> PoolingAllocationConfig {
    const MEMORIES: u32 = 4;
    const TABLES: u32 = 8;
    const CORE_INSTANCES: u32 = 64;
    // A slot that last served another module has to be mapped again, which costs more than a call.
    const WARM: u32 = 128;
    // A plugin that is loading runs outside the workers.
    let instances = workers as u32 + 2;

    let mut slots = PoolingAllocationConfig::new();
    slots
        .total_component_instances(instances)
        .total_memories(instances * MEMORIES + WARM)
        .total_tables(instances * TABLES)
        .total_core_instances(instances * CORE_INSTANCES)
        .max_memories_per_component(MEMORIES)
        .max_memories_per_module(MEMORIES)
        .max_tables_per_component(TABLES)
        .max_tables_per_module(TABLES)
        .max_core_instances_per_component(CORE_INSTANCES)
        .table_elements(200_000)
        .max_core_instance_size(8 << 20)
        .max_component_instance_size(8 << 20)
        // Resetting the pages that a guest touched is cheaper than faulting them in again.
        .linear_memory_keep_resident(2 << 20)
        .table_keep_resident(1 << 20)
        .pagemap_scan(Enabled::Auto)
        .max_unused_warm_slots(WARM);
    slots
}

/// Ticks come from a thread of their own, so that they arrive however busy everything else is.
fn start_ticking(engines: [&Engine; 2]) -> Result<()> {
    let engines = engines.map(Engine::weak);
    let tick = move || {
        while engines.iter().filter_map(|it| it.upgrade()).inspect(Engine::increment_epoch).count()
            > 0
        {
            thread::sleep(TICK);
        }
    };
    thread::Builder::new().name("epoch".into()).spawn(tick).context("starting the epoch thread")?;
    Ok(())
}
