//! A load generator for admission webhooks. It checks every answer.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use clap::value_parser;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use http::Method;
use quarterdeck_testbed::figures::{Report, cpu_seconds, milliseconds, percentile};
use quarterdeck_testbed::http::{Connection, Endpoint};
use quarterdeck_testbed::{Daemon, objects};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde::Deserialize;
use serde_json::Value;

use crate::rounds::{Contender, Rounds, Turn};

/// An API server's default.
const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
#[group(id = "load")]
pub struct Options {
    /// Rounds, in each of which every contender takes a turn
    #[arg(long, default_value_t = 8, value_parser = value_parser!(u32).range(1..))]
    pub rounds: u32,
    /// Seconds of load in a turn
    #[arg(long, default_value_t = 4, value_parser = value_parser!(u32).range(1..))]
    pub seconds: u32,
    /// Requests in flight under load
    #[arg(long, default_value_t = 32, value_parser = value_parser!(u32).range(1..))]
    pub connections: u32,
    /// Pods created through the API server in a turn
    #[arg(long, default_value_t = 300, value_parser = value_parser!(u32).range(1..))]
    pub pods: u32,
}

/// Where a server takes AdmissionReviews.
pub struct Webhook {
    pub endpoint: Endpoint,
    pub path: &'static str,
    /// The server's process id.
    pub process: u32,
}

/// The review of a pod's creation, serialised once.
pub struct Review {
    uid: Value,
    body: Bytes,
}

impl Review {
    pub fn of(pod: &Value) -> Self {
        let review = objects::pod_review(pod);
        Self { uid: review["request"]["uid"].clone(), body: review.to_string().into() }
    }
}

#[derive(Deserialize)]
struct Answer<'a> {
    #[serde(borrow)]
    response: Verdict<'a>,
}

#[derive(Deserialize)]
struct Verdict<'a> {
    #[serde(borrow)]
    uid: Cow<'a, str>,
    allowed: bool,
    #[serde(default)]
    status: Status,
}

#[derive(Default, Deserialize)]
struct Status {
    message: String,
}

/// What a spell of load came to.
#[derive(Default)]
pub struct Tally {
    /// One for each request that was answered correctly.
    pub latencies_ms: Vec<f64>,
    /// Every other request: not connected, timed out, or answered wrongly.
    pub failed: usize,
    pub first_failure: Option<anyhow::Error>,
    pub elapsed: Duration,
}

impl Tally {
    pub fn per_second(&self) -> f64 {
        self.latencies_ms.len() as f64 / self.elapsed.as_secs_f64()
    }

    /// One failed request ends a benchmark, since a figure that includes failures compares nothing.
    pub fn without_failures(mut self) -> Result<Self> {
        match self.first_failure.take() {
            Some(error) => Err(error.context(format!("{} requests failed", self.failed))),
            None => Ok(self),
        }
    }

    fn record(&mut self, sent: Instant, outcome: Result<()>) {
        match outcome {
            Ok(()) => self.latencies_ms.push(milliseconds(sent.elapsed())),
            Err(error) => {
                self.failed += 1;
                self.first_failure.get_or_insert(error);
            }
        }
    }
}

impl Webhook {
    /// The route that asks all of a daemon's validators.
    pub async fn of(daemon: &Daemon) -> Result<Self> {
        Ok(Self { endpoint: daemon.webhook().await?, path: "/validate", process: daemon.id() })
    }

    /// Asks once. `None` means that the pod is allowed.
    pub async fn denial(&self, review: &Review) -> Result<Option<String>> {
        self.ask(&mut None, review).await
    }

    /// Keeps one request in flight on each connection until `meanwhile` ends, then waits for the
    /// last answers. `check` is given the time when each request was sent, and its denial.
    pub async fn load<T>(
        &self,
        review: &Review,
        connections: u32,
        check: impl Fn(Instant, Option<String>) -> Result<()>,
        meanwhile: impl Future<Output = T>,
    ) -> (Tally, T) {
        self.load_with_pauses(review, connections, Duration::ZERO, check, meanwhile).await
    }

    /// The same, with a random pause of this mean length before each request.
    pub async fn load_with_pauses<T>(
        &self,
        review: &Review,
        connections: u32,
        pause: Duration,
        check: impl Fn(Instant, Option<String>) -> Result<()>,
        meanwhile: impl Future<Output = T>,
    ) -> (Tally, T) {
        let (tally, running) = (RefCell::new(Tally::default()), Cell::new(true));
        let client = async |number: u32| {
            let (mut connection, mut random) = (None, ChaCha8Rng::seed_from_u64(number.into()));
            while running.get() {
                if !pause.is_zero() {
                    tokio::time::sleep(pause.mul_f64(random.random_range(0.0..2.0))).await;
                }
                let sent = Instant::now();
                let denial = self.ask(&mut connection, review).await;
                tally.borrow_mut().record(sent, denial.and_then(|denial| check(sent, denial)));
            }
        };
        let clients: FuturesUnordered<_> = (0..connections).map(client).collect();
        let started = Instant::now();
        let ((), outcome) = tokio::join!(clients.collect::<()>(), async {
            let outcome = meanwhile.await;
            running.set(false);
            outcome
        });
        (Tally { elapsed: started.elapsed(), ..tally.take() }, outcome)
    }

    /// Uses the connection in `kept`, or opens one, and puts it back unless it broke.
    pub async fn ask(
        &self,
        kept: &mut Option<Connection>,
        review: &Review,
    ) -> Result<Option<String>> {
        let exchange = async {
            let mut connection = match kept.take() {
                Some(connection) => connection,
                None => self.endpoint.connect().await?,
            };
            let response = connection.send(Method::POST, self.path, review.body.clone()).await?;
            *kept = Some(connection);
            anyhow::Ok(response)
        };
        let response = tokio::time::timeout(TIMEOUT, exchange).await.context("no answer")??;
        let text = response.text()?;
        let Answer { response } =
            serde_json::from_str(&text).with_context(|| format!("reading the answer {text}"))?;
        ensure!(review.uid == *response.uid, "the answer has another uid: {text}");
        Ok((!response.allowed).then_some(response.status.message))
    }
}

/// The check for a pod that must be allowed.
pub fn is_allowed(_: Instant, denial: Option<String>) -> Result<()> {
    denial.map_or(Ok(()), |why| bail!("denied: {why}"))
}

pub async fn take_turn(webhook: &Webhook, connections: u32, seconds: u32) -> Result<Turn> {
    let (review, before) = (Review::of(&objects::typical_pod()), cpu_seconds(webhook.process)?);
    let turn = tokio::time::sleep(Duration::from_secs(seconds.into()));
    let tally = webhook.load(&review, connections, is_allowed, turn).await.0.without_failures()?;
    Ok(Turn {
        per_second: tally.per_second(),
        cpu_us: 1e6 * (cpu_seconds(webhook.process)? - before) / tally.latencies_ms.len() as f64,
        others: vec![("p99_ms", "p99, ms", percentile(&tally.latencies_ms, 99.0))],
    })
}

/// Full load on each server in turn, after a second in which its heap and its caches settle.
pub async fn race(
    load: &Options,
    servers: &[Contender<Webhook>],
    report: &mut Report,
) -> Result<Rounds> {
    for Contender { name, subject, .. } in servers {
        take_turn(subject, load.connections, 1).await.with_context(|| name.clone())?;
    }
    let turn = async |webhook: &Webhook| take_turn(webhook, load.connections, load.seconds).await;
    Rounds::run(load.rounds, servers, "reviews", report, turn).await
}
