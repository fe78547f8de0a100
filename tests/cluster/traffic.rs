//! Requests that flow while something happens to a daemon whose plugin `strict` is `pod-security`.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use quarterdeck_testbed::{User, eventually, objects};
use tokio::sync::watch;
use tokio::task::JoinSet;

#[derive(Default)]
struct Tally {
    rounds: usize,
    wrongly_admitted: usize,
    /// Every answer that is neither an admission nor the plugin's denial of the bad pod.
    failures: Vec<String>,
}

pub struct Traffic {
    tally: Arc<watch::Sender<Tally>>,
    sender: JoinSet<()>,
}

impl Traffic {
    pub async fn start(admin: &User) -> Result<Self> {
        admin.kubectl(&["create", "serviceaccount", "checkout"]).await?;
        let tally = Arc::new(watch::Sender::new(Tally::default()));
        Ok(Self {
            sender: JoinSet::from_iter([send_requests(admin.clone(), tally.clone())]),
            tally,
        })
    }

    /// Waits for some more answers, and asserts that none so far was wrong.
    pub async fn check(&self, step: &str) {
        let rounds = self.tally.borrow().rounds;
        eventually("more requests are answered", async || self.tally.borrow().rounds > rounds + 10)
            .await;
        let Tally { wrongly_admitted, failures, .. } = &*self.tally.borrow();
        assert_eq!((*wrongly_admitted, &failures[..]), (0, &[][..]), "during {step}");
    }

    /// The first release closes connections unannounced when it stops, which can lose a request on each.
    pub fn forgive_closed_connections(&self) {
        let causes = ["broken pipe", "EOF", "connection reset by peer"];
        self.tally.send_modify(|tally| {
            let closed =
                tally.failures.extract_if(.., |it| causes.iter().any(|end| it.ends_with(end)));
            assert!(closed.count() <= 4, "two replicas had two connections each");
        });
    }

    pub fn has_failed(&self) -> bool {
        !self.tally.borrow().failures.is_empty()
    }

    pub async fn stop_and_count_wrong_admissions(mut self) -> usize {
        self.sender.shutdown().await;
        self.tally.borrow().wrongly_admitted
    }
}

/// Asks for a good pod and a bad one, over and over.
async fn send_requests(user: User, tally: Arc<watch::Sender<Tally>>) {
    let (good, bad) = (objects::typical_pod(), objects::privileged_pod("bad"));
    loop {
        let (good, bad) = tokio::join!(user.dry_run(&good), user.dry_run(&bad));
        tally.send_modify(|tally| {
            tally.rounds += 1;
            tally.wrongly_admitted += usize::from(bad.is_ok());
            let bad = bad.err().filter(|it| !it.message.contains("denied the request: strict"));
            tally.failures.extend(good.err().into_iter().chain(bad).map(|it| it.message));
        });
        // The pods that are starting need the cores too.
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}
