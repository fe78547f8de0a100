//! A load generator for admission webhooks. It checks every answer.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use http::Method;
use quarterdeck_testbed::figures::milliseconds;
use quarterdeck_testbed::http::{Connection, Endpoint};
use quarterdeck_testbed::objects;
use serde::Deserialize;
use serde_json::Value;

/// An API server's default.
const TIMEOUT: Duration = Duration::from_secs(10);

/// Where a server takes AdmissionReviews.
pub struct Webhook {
    pub endpoint: Endpoint,
    pub path: &'static str,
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
        let (tally, running) = (RefCell::new(Tally::default()), Cell::new(true));
        let client = async |_| {
            let mut connection = None;
            while running.get() {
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

/// One failed request ends the benchmark, since a rate that includes failures compares nothing.
pub async fn take_turn(
    name: &str,
    webhook: &Webhook,
    connections: u32,
    seconds: u32,
) -> Result<Tally> {
    let review = Review::of(&objects::typical_pod());
    let check = |_, denial: Option<String>| denial.map_or(Ok(()), |why| bail!("denied: {why}"));
    let turn = tokio::time::sleep(Duration::from_secs(seconds.into()));
    let (tally, ()) = webhook.load(&review, connections, check, turn).await;
    match tally.first_failure {
        Some(error) => Err(error.context(format!("{name} failed {} requests", tally.failed))),
        None => Ok(tally),
    }
}
