//! Bounding how many tests have a control plane at once.

use std::cell::RefCell;
use std::sync::{Arc, LazyLock, Weak};
use std::thread;

use anyhow::Result;
use tokio::sync::{OnceCell, Semaphore, SemaphorePermit};

static TURNS: LazyLock<Semaphore> = LazyLock::new(|| {
    let cores = thread::available_parallelism().map_or(1, usize::from);
    Semaphore::new((cores / 2).clamp(2, 8))
});

type Permit = OnceCell<SemaphorePermit<'static>>;

thread_local! {
    static HELD: RefCell<Weak<Permit>> = const { RefCell::new(Weak::new()) };
}

/// One test's turn. Its control planes share it, or two tests that need two each would deadlock.
pub(super) struct Turn {
    _permit: Arc<Permit>,
}

impl Turn {
    pub(super) async fn wait() -> Result<Self> {
        let permit = HELD.with_borrow(Weak::upgrade).unwrap_or_default();
        HELD.set(Arc::downgrade(&permit));
        permit.get_or_try_init(|| TURNS.acquire()).await?;
        Ok(Self { _permit: permit })
    }
}
