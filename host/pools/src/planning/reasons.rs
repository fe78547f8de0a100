//! Tells each pod, once for each reason, which pool it waits for or why no pool takes it.

use std::collections::HashMap;
use std::sync::Arc;

use quarterdeck_cluster::{Key, Pod, Snapshot};
use quarterdeck_control::events::{Event, Events, Subject};

use super::{Forecast, Need, View, Wait};

/// What each pod was last told, with the pod's uid.
#[derive(Default)]
pub(crate) struct Reasons(HashMap<Key, (Box<str>, Arc<str>)>);

impl Reasons {
    /// `why_none` is why the pool adds no machine, unless it has just added some.
    pub fn tell_pending(
        &mut self,
        events: &Events,
        View { pool, state, .. }: &View,
        need: &Need,
        why_none: Option<&str>,
    ) {
        let text =
            |end: &str| Arc::from(format!("The pod waits for the pool {}, {end}", pool.name));
        let booting = match state.last_error {
            // The error itself may show more than a tenant should see.
            Some(_) => (true, text("whose driver has failed. `quarterdeck status` has the error.")),
            None => (false, text("which is starting a machine for it.")),
        };
        let full =
            (true, text(&format!("which is at its maximum of {} machine(s).", pool.maximum)));
        let unordered = why_none
            .map(|why| (false, text(&format!("which starts no machine for it yet: {why}"))));
        for (pod, wait) in &need.pending {
            let told = match wait {
                Wait::Booting => Some(&booting),
                Wait::Full => Some(&full),
                Wait::New => unordered.as_ref(),
                Wait::Scheduler => None,
            };
            told.into_iter().for_each(|(is_warning, text)| {
                self.tell(events, pod, *is_warning, "WaitingForPool", text)
            });
        }
    }

    pub fn tell_refused(&mut self, events: &Events, forecast: &Forecast, snapshot: &Snapshot) {
        self.0.retain(|key, _| snapshot.pod(key).is_some_and(|it| it.node.is_none()));
        forecast
            .refused
            .iter()
            .for_each(|(pod, text)| self.tell(events, pod, true, "NoPool", text));
    }

    fn tell(
        &mut self,
        events: &Events,
        pod: &Pod,
        is_warning: bool,
        reason: &'static str,
        text: &Arc<str>,
    ) {
        if self.0.get(&pod.key).is_none_or(|(uid, told)| *uid != pod.uid || told != text) {
            self.0.insert(pod.key.clone(), (pod.uid.clone(), text.clone()));
            let about = Subject::new("v1", "Pod", pod.key.clone(), &pod.uid);
            events.record(Event {
                about,
                is_warning,
                action: "SizePool",
                reason,
                text: text.to_string(),
            });
        }
    }
}
