//! The `PolicyException` objects that count.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use quarterdeck_cluster::{Model, Objects, Query, Snapshot};
use quarterdeck_policy::exception::{Config, Exception};

pub struct Exceptions {
    config: Config,
    query: Option<Query>,
    read: Mutex<Option<(Objects, Arc<[Exception]>)>>,
}

impl Exceptions {
    pub fn new(config: Config, model: &Model) -> Self {
        let query = config.query().inspect(|it| model.keep(it));
        Self { config, query, read: Mutex::default() }
    }

    /// A replica that has only just started must not refuse what the others let through.
    pub async fn await_listing(&self, model: &Model, patience: Duration) {
        if let Some(query) = self.query.as_ref().filter(|it| model.snapshot().is_listing(it)) {
            let _ = tokio::time::timeout(patience, model.require(query)).await;
        }
    }

    /// Expired ones too. The status of each object says why it does not count.
    pub fn of(&self, snapshot: &Snapshot) -> Arc<[Exception]> {
        let Some(objects) = self.query.as_ref().and_then(|it| snapshot.objects(it).ok()) else {
            return Arc::default();
        };
        let mut read = self.read.lock();
        read.take_if(|(earlier, _)| !objects.is_same_as(earlier));
        let all = || objects.list(None).iter().flat_map(|json| self.config.read(json)).collect();
        read.get_or_insert_with(|| (objects.clone(), all())).1.clone()
    }
}
