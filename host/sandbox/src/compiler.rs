//! The threads that compile modules.

use std::num::NonZero;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};

/// A thread of this niceness gets a tenth of a core that decisions also want. With less, a daemon
/// under overload would take minutes to load the plugin that could end the overload.
const NICENESS: i32 = 10;

#[derive(Default)]
pub(crate) struct Compiler {
    yields: AtomicBool,
}

impl Compiler {
    /// From now on, compiling leaves one core alone, and has a low priority on the others.
    pub fn yield_to_decisions(&self) {
        self.yields.store(true, Ordering::Relaxed);
    }

    /// Runs Wasmtime's parallel work on threads that end with it, and so give their memory back.
    pub fn run<T: Send>(&self, compile: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        let yields = self.yields.load(Ordering::Relaxed);
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        let threads = rayon::ThreadPoolBuilder::new()
            .num_threads((cores - usize::from(yields)).max(1))
            .thread_name(|_| "compile".into())
            .start_handler(move |_| {
                if yields {
                    // On Linux this applies to the calling thread alone.
                    let _ = rustix::process::nice(NICENESS);
                }
            });
        threads.build().context("starting the compiler's threads")?.install(compile)
    }
}
