//! Waiting for conditions rather than for time.

use std::fmt::Display;
use std::time::Duration;

use anyhow::{Result, anyhow};
use serde_json::Value;
use tokio::time::{sleep, timeout};

/// Long enough for a busy machine: only a failure ever waits this long.
const DEADLINE: Duration = Duration::from_secs(120);
const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

/// What a condition may return. `false`, `None` and `Err` mean "not yet", also inside an `Ok`.
pub trait Outcome {
    /// What the waiting yields.
    type Met;

    /// The value if the condition is met, or else why it is not.
    fn met(self) -> Result<Self::Met, String>;
}

impl Outcome for () {
    type Met = ();

    fn met(self) -> Result<(), String> {
        Ok(())
    }
}

impl Outcome for Value {
    type Met = Value;

    fn met(self) -> Result<Value, String> {
        Ok(self)
    }
}

impl Outcome for bool {
    type Met = ();

    fn met(self) -> Result<(), String> {
        self.then_some(()).ok_or_else(|| "false".to_owned())
    }
}

impl<T> Outcome for Option<T> {
    type Met = T;

    fn met(self) -> Result<T, String> {
        self.ok_or_else(|| "None".to_owned())
    }
}

impl<T: Outcome, E: Display> Outcome for Result<T, E> {
    type Met = T::Met;

    fn met(self) -> Result<T::Met, String> {
        self.map_err(|error| format!("{error:#}"))?.met()
    }
}

/// Polls a condition until it is met, and returns its value.
///
/// # Panics
///
/// After two minutes, with the description and the condition's last answer.
pub async fn eventually<T: Outcome>(
    description: &str,
    condition: impl AsyncFnMut() -> T,
) -> T::Met {
    try_eventually(description, condition).await.unwrap_or_else(|error| panic!("{error}"))
}

/// Like [`eventually`], with an error in place of the panic.
pub async fn try_eventually<T: Outcome>(
    description: &str,
    mut condition: impl AsyncFnMut() -> T,
) -> Result<T::Met> {
    let mut last_answer = "it never returned".to_owned();
    let polling = async {
        let mut pause = FIRST_PAUSE;
        loop {
            match condition().await.met() {
                Ok(value) => return value,
                Err(answer) => last_answer = answer,
            }
            sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    };
    timeout(DEADLINE, polling).await.map_err(|_| {
        anyhow!("gave up after {DEADLINE:?} waiting until {description}; last check: {last_answer}")
    })
}
