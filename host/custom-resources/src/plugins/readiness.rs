//! Works out the status of a `Plugin` from what every replica serves.

use quarterdeck_cluster::Snapshot;
use quarterdeck_control::replicas::Member;
use quarterdeck_control::webhooks::Registered;
use quarterdeck_policy::{NotReady, ObjectLoad, Plugin, PluginSet, Revision, facts};
use quarterdeck_sandbox::Interface;
use quarterdeck_sandbox::wit::admission::Phase;

use super::status::Status;
use super::stored::Stored;

/// What the leader knows at one moment.
pub struct Installation<'a> {
    pub set: &'a PluginSet,
    pub snapshot: &'a Snapshot,
    pub registered: &'a Registered,
    pub peers: &'a [Member],
}

impl Installation<'_> {
    /// `None` while it is too soon to say.
    pub fn status_of(&self, name: &str, stored: &Stored) -> Option<Status> {
        let Stored { object, status: earlier, .. } = stored;
        let own = self.set.objects.as_ref()?.get(name)?;
        if (&own.uid, own.generation) != (&object.uid, object.generation) {
            return None;
        }
        let plugin =
            self.set.slots.get(name).filter(|_| !own.is_shadowed()).map(|slot| slot.asked());
        let failure = self.why_not_loaded(name, own).or_else(|| self.why_not_asked(plugin?));
        // Any plugin's change makes the webhooks lag for a moment, which says nothing about this one.
        let is_lagging = self.registered.generation != Some(self.set.generation)
            && self.registered.error.is_none();
        if failure.is_none() && is_lagging && plugin.is_some_and(|it| needs_webhook(it)) {
            return None;
        }
        let mut status = Status {
            digest: plugin.and_then(|it| Some(it.module()?.digest().into())),
            mode: plugin.map(|it| it.config().mode),
            interfaces: plugin.map(|it| it.interfaces().into()).unwrap_or_default(),
            last_good: self.last_good(name, own, earlier.last_good.as_ref()),
            ..earlier.clone()
        };
        let failure = failure.or_else(|| self.why_not_registered(plugin?));
        status.set_ready(object.generation, failure);
        Some(status)
    }

    fn why_not_loaded(&self, name: &str, own: &ObjectLoad) -> Option<NotReady> {
        let with_fallback = |load: &ObjectLoad, place: &str| {
            let NotReady { reason, message } = load.failure.as_ref()?;
            let kept =
                load.serving_generation.map(|it| format!("; generation {it} stays in force"));
            Some(NotReady::new(reason, format!("{place}{message}{}", kept.unwrap_or_default())))
        };
        let of_peer = |peer: &Member| {
            let (id, load) = (&peer.id, load_on(peer, name, own));
            let load = load.filter(|it| it.generation == own.generation);
            load.and_then(|it| with_fallback(it, &format!("on the replica {id}: "))).or_else(|| {
                let message = format!("the replica {id} does not serve this version yet");
                let lags = load.is_none_or(|it| it.digest != own.digest);
                lags.then(|| NotReady::new(NotReady::PROGRESSING, message))
            })
        };
        // A failure says more than that some other replica is slow.
        let all = with_fallback(own, "").into_iter().chain(self.peers.iter().filter_map(of_peer));
        all.min_by_key(|it| it.reason == NotReady::PROGRESSING)
    }

    pub fn why_not_asked(&self, plugin: &Plugin) -> Option<NotReady> {
        if self.set.is_off(plugin.name()) {
            let message = "the annotation quarterdeck.dev/disabled switches it off";
            return Some(NotReady::new("SwitchedOff", message));
        }
        if plugin.interfaces() == [Interface::Topology] {
            let message =
                "only the node daemon asks a topology plugin, and that daemon reads only files";
            return Some(NotReady::new("NotUsed", message));
        }
        let is_listing = facts::queries(plugin).any(|it| self.snapshot.is_listing(&it));
        let reason = if is_listing { NotReady::PROGRESSING } else { "GrantFailed" };
        facts::grant_error(plugin, self.snapshot).map(|error| NotReady::new(reason, error))
    }

    pub fn why_not_registered(&self, plugin: &Plugin) -> Option<NotReady> {
        let lacks_entry = has_rules(plugin) && !self.registered.has(plugin.name());
        let absence = lacks_entry.then_some("no webhook configuration has an entry for it");
        let phase = plugin.subscription().map_or(Phase::Validate, |it| it.phase);
        let error = self.registered.error.as_deref();
        let error = error.filter(|_| !self.registered.written.contains(&phase)).or(absence);
        error.filter(|_| needs_webhook(plugin)).map(|it| NotReady::new("NotRegistered", it))
    }

    fn last_good(
        &self,
        name: &str,
        own: &ObjectLoad,
        recorded: Option<&Revision>,
    ) -> Option<Revision> {
        let serves_too = |peer| {
            load_on(peer, name, own)
                .is_some_and(|it| it.serving_generation == own.serving_generation)
        };
        let is_everywhere = self.peers.iter().filter(|it| it.is_ready).all(serves_too);
        match (own.serving.as_ref().filter(|_| is_everywhere), recorded) {
            // The digest that was recorded first stands, and the replicas follow it.
            (Some(serving), Some(recorded)) if serving.spec == recorded.spec => {
                Some(Revision { generation: serving.generation, ..recorded.clone() })
            }
            // This replica may be unable to pull what the others could.
            (Some(serving), Some(recorded))
                if (serving.generation + 1..=own.generation).contains(&recorded.generation) =>
            {
                Some(recorded.clone())
            }
            (serving, recorded) => serving.or(recorded).cloned(),
        }
    }
}

fn load_on<'a>(peer: &'a Member, name: &str, own: &ObjectLoad) -> Option<&'a ObjectLoad> {
    peer.objects.get(name).filter(|it| it.uid == own.uid)
}

fn has_rules(plugin: &Plugin) -> bool {
    plugin.subscription().is_some_and(|it| !it.matching.rules.is_empty())
}

fn needs_webhook(plugin: &Plugin) -> bool {
    has_rules(plugin)
        || plugin
            .interfaces()
            .iter()
            .any(|it| matches!(it, Interface::ScaleDown | Interface::Drain))
}
