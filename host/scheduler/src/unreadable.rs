//! Tells of objects that are in the model without some of their fields.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use quarterdeck_cluster::{Feed, Key, Model, Snapshot, Unreadable};
use quarterdeck_control::events::{Event, Events, Subject};

/// The model changes far too often to look each time.
const PAUSE: Duration = Duration::from_secs(1);

/// How many objects `status` names.
const MAX_NAMED: usize = 20;

/// The lines for `status`.
pub fn problems(snapshot: &Snapshot) -> Vec<String> {
    let mut lines = Vec::from_iter(snapshot.unreadable().map(|(feed, key, fields)| {
        let (_, kind) = feed.kind().unwrap_or_default();
        format!("the {kind} {key} is counted without a field that cannot be read: {fields}")
    }));
    lines.sort_unstable();
    if let Some(more @ 1..) = lines.len().checked_sub(MAX_NAMED) {
        lines.truncate(MAX_NAMED);
        lines.push(format!("{more} more objects have fields that cannot be read"));
    }
    lines
}

/// How many there are of each kind.
pub fn counts(snapshot: &Snapshot) -> impl Iterator<Item = ([&'static str; 1], usize)> {
    Feed::CORE
        .into_iter()
        .chain(Feed::STORAGE)
        .chain(Feed::PROVISIONING)
        .chain([Feed::Budgets])
        .filter_map(|feed| {
            Some(([feed.kind()?.1], snapshot.unreadable().filter(|it| *it.0 == feed).count()))
        })
}

/// Writes an Event on each such object, and another if the fields change.
pub async fn report(model: Arc<Model>, events: Events) {
    let mut told = HashMap::new();
    loop {
        let earlier = std::mem::take(&mut told);
        for (feed, key, fields) in model.snapshot().unreadable() {
            let object = (feed.clone(), key.clone());
            if earlier.get(&object) != Some(fields) {
                tracing::warn!(kind = %feed, %key, error = %fields, "cannot read part of an object");
                events.record(note(feed, key, fields));
            }
            told.insert(object, fields.clone());
        }
        tokio::time::sleep(PAUSE).await;
    }
}

fn note(feed: &Feed, key: &Key, fields: &Unreadable) -> Event {
    let (api_version, kind) = feed.kind().unwrap_or_default();
    let about = match feed {
        Feed::Nodes => Subject::node(&key.name),
        _ => Subject::new(api_version, kind, key.clone(), &fields.uid),
    };
    let text =
        format!("Quarterdeck counts this {kind} without a field that it cannot read: {fields}");
    Event { about, is_warning: true, action: "Reading", reason: "Unreadable", text }
}
