//! The time for which a daemon may act on the cluster, and the fence that holds it to that.

use std::time::{Duration, Instant};

use kube::Client;
use kube::core::Status;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

/// A status that everything which writes takes as final.
const LOCKED: u16 = 423;

/// How long the programs that a leader started have to end, once its deadline has passed.
pub const GRACE: Duration = Duration::from_secs(5);

/// One unbroken period in which this replica leads.
#[derive(Clone)]
pub struct Leadership {
    /// Refuses every request once the deadline has passed. A process that was paused wakes up in
    /// the middle of its work, so cancelling that work would come too late.
    pub client: Client,
    /// When the Lease runs out.
    pub deadline: Deadline,
    /// Begin nothing more. What is under way may finish, if the deadline allows.
    pub ending: CancellationToken,
    tasks: TaskTracker,
}

/// It moves on while the Lease is renewed, and never again once it has passed. A daemon that is
/// alone has none.
#[derive(Clone, Default)]
pub struct Deadline(Option<watch::Receiver<Instant>>);

impl Leadership {
    /// For a daemon that has no replicas.
    pub fn until_shutdown(client: Client, shutdown: &CancellationToken) -> Self {
        Self {
            client,
            deadline: Deadline::default(),
            ending: shutdown.child_token(),
            tasks: TaskTracker::new(),
        }
    }

    pub(crate) fn leased(
        client: Client,
        until: watch::Receiver<Instant>,
        shutdown: &CancellationToken,
    ) -> Self {
        let (deadline, namespace) = (Deadline(Some(until)), client.default_namespace().to_owned());
        let fence = deadline.clone();
        let fenced = tower::service_fn(move |request| {
            let (client, fence) = (client.clone(), fence.clone());
            async move {
                tokio::select! {
                    biased;
                    () = fence.passed() => Err(deposed()),
                    response = client.send(request) => response,
                }
            }
        });
        Self {
            client: Client::new(fenced, namespace),
            deadline,
            ending: shutdown.child_token(),
            tasks: TaskTracker::new(),
        }
    }

    /// Runs a task until the leadership begins to end.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(self.ending.clone().run_until_cancelled_owned(task));
    }

    /// Waits for those tasks. One that is running when the leadership ends goes on until it next waits.
    pub async fn ended(&self) {
        self.tasks.close();
        self.tasks.wait().await;
    }
}

impl Deadline {
    /// The deadline now.
    pub fn get(&self) -> Option<Instant> {
        self.0.as_ref().map(|until| *until.borrow())
    }

    /// Returns once the deadline has passed.
    pub async fn passed(&self) {
        let Some(mut until) = self.0.clone() else { return std::future::pending().await };
        loop {
            let deadline = *until.borrow_and_update();
            if Instant::now() >= deadline {
                return;
            }
            tokio::select! {
                () = tokio::time::sleep_until(deadline.into()) => {}
                Ok(()) = until.changed() => {}
            }
        }
    }
}

fn deposed() -> kube::Error {
    let status = Status::failure("this replica is no longer the leader", "Deposed");
    kube::Error::Api(status.with_code(LOCKED).boxed())
}

#[cfg(test)]
mod tests {
    use axum::http::Response;
    use kube::client::Body;
    use std::convert::Infallible;

    use super::*;
    use crate::api::{self, Target};

    #[tokio::test]
    async fn a_leadership_has_ended_only_once_its_tasks_have() {
        let server = tower::service_fn(async |_| Ok::<_, Infallible>(Response::new(Body::empty())));
        let leadership =
            Leadership::until_shutdown(Client::new(server, "default"), &CancellationToken::new());
        let (held, released) = tokio::sync::oneshot::channel::<()>();
        leadership.spawn(async move { (std::future::pending::<()>().await, drop(held)).0 });

        leadership.ending.cancel();
        leadership.ended().await;
        assert!(futures::FutureExt::now_or_never(released).is_some());
    }

    #[tokio::test]
    async fn nothing_is_sent_after_the_deadline() {
        let (sent, mut requests) = tokio::sync::mpsc::unbounded_channel();
        let server = tower::service_fn(move |_| {
            sent.send(()).unwrap();
            async { Ok::<_, Infallible>(Response::new(Body::from(b"{}".to_vec()))) }
        });
        let (until, deadline) = watch::channel(Instant::now() + Duration::from_secs(600));
        let leadership =
            Leadership::leased(Client::new(server, "default"), deadline, &CancellationToken::new());

        Target::node("a").delete(&leadership.client).await.unwrap();
        until.send_replace(Instant::now());
        let error = Target::node("a").delete(&leadership.client).await.unwrap_err();

        assert!(api::is_refusal(&error), "{error}");
        assert_eq!((requests.try_recv().is_ok(), requests.try_recv().is_ok()), (true, false));
    }
}
