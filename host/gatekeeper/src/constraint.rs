//! A Constraint.

use anyhow::{Context, Result, ensure};
use quarterdeck_formats::manifest::Manifest;
use quarterdeck_policy::Mode;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::kind;
use crate::matching::Match;

/// The strictest mode that a Constraint runs in. Gatekeeper ignores it, so both can read one object.
pub const MODE_ANNOTATION: &str = "quarterdeck.dev/mode";

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Scoped,
    Dryrun,
    Warn,
    #[default]
    Deny,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Constraint {
    #[serde(rename = "match")]
    pub matching: Match,
    pub parameters: Map<String, Value>,
    enforcement_action: Action,
    scoped_enforcement_actions: Vec<Scoped>,
    #[serde(skip)]
    strictest: Mode,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Scoped {
    action: Action,
    enforcement_points: Vec<Point>,
}

#[derive(Deserialize)]
struct Point {
    name: String,
}

impl Constraint {
    pub fn read(manifest: &Manifest) -> Result<Self> {
        let strictest = Option::<Mode>::deserialize(
            &manifest.object["metadata"]["annotations"][MODE_ANNOTATION],
        );
        let strictest = strictest
            .with_context(|| format!("the annotation {MODE_ANNOTATION}"))?
            .unwrap_or_default();
        let this = Self { strictest, ..kind::spec(manifest)? };
        this.matching.validate().context("spec.match")?;
        let is_scoped = this.enforcement_action == Action::Scoped;
        ensure!(
            !is_scoped || !this.scoped_enforcement_actions.is_empty(),
            "`scoped` needs `scopedEnforcementActions`"
        );
        Ok(this)
    }

    /// What can be read of a Constraint that has a mistake. It says which requests are refused.
    pub fn salvage(manifest: &Manifest) -> Self {
        let spec = &manifest.object["spec"];
        let by_kinds =
            || Match::deserialize(serde_json::json!({"kinds": spec["match"]["kinds"]})).ok();
        let matching = Match::deserialize(&spec["match"])
            .ok()
            .filter(|it| it.validate().is_ok())
            .or_else(by_kinds);
        // A slip must not block anything unless the Constraint plainly denies.
        let is_plain = spec.get("enforcementAction").is_none_or(|it| it == "deny")
            && manifest.object["metadata"]["annotations"]
                .get(MODE_ANNOTATION)
                .is_none_or(|it| it == "enforce");
        let strictest = if is_plain { Mode::Enforce } else { Mode::Monitor };
        Self { matching: matching.unwrap_or_default(), strictest, ..Self::default() }
    }

    /// Its mode, which is no stricter than `limit`.
    pub fn mode(&self, limit: Mode) -> Mode {
        let own = match self.action_at("validation.gatekeeper.sh") {
            Some(Action::Deny) => Mode::Enforce,
            Some(Action::Warn) => Mode::Warn,
            Some(Action::Dryrun | Action::Scoped) | None => Mode::Monitor,
        };
        let is_asked = |mode: &Mode| [own, self.strictest, limit].contains(mode);
        [Mode::Monitor, Mode::Warn].into_iter().find(is_asked).unwrap_or(Mode::Enforce)
    }

    pub fn is_audited(&self) -> bool {
        self.action_at("audit.gatekeeper.sh").is_some()
    }

    fn action_at(&self, point: &str) -> Option<Action> {
        if self.enforcement_action != Action::Scoped {
            return Some(self.enforcement_action);
        }
        let applies = |it: &&Scoped| {
            it.enforcement_points.iter().any(|it| it.name == "*" || it.name == point)
        };
        self.scoped_enforcement_actions.iter().filter(applies).map(|it| it.action).max()
    }
}
