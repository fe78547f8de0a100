//! Comparing contenders that take turns, so that a change in the machine's speed hits all alike.

use std::path::PathBuf;

use anyhow::{Context, Result};
use quarterdeck_testbed::figures::{Figure, Report};

#[derive(clap::Args)]
pub struct Against {
    /// The absolute path of another quarterdeck binary, to run in the same rounds
    #[arg(long = "against", value_name = "PATH")]
    pub binary: Option<PathBuf>,
}

pub struct Contender<C> {
    /// What its figures' keys begin with.
    pub key: String,
    pub name: String,
    pub subject: C,
}

/// What one contender did in one round.
pub struct Turn {
    pub per_second: f64,
    /// The processor time of the contender's own processes, for each decision.
    pub cpu_us: f64,
    /// Further figures, each with the end of its key and its description.
    pub others: Vec<(&'static str, &'static str, f64)>,
}

/// Each contender's turns, by its key.
pub struct Rounds(Vec<(String, Vec<Turn>)>);

impl<C> Contender<C> {
    pub fn new(key: impl Into<String>, name: impl Into<String>, subject: C) -> Self {
        Self { key: key.into(), name: name.into(), subject }
    }
}

impl Rounds {
    /// Runs the rounds, every second one in reverse, and reports each contender's own figures.
    /// `decisions` is what the contenders make, such as "reviews".
    pub async fn run<C>(
        rounds: u32,
        contenders: &[Contender<C>],
        decisions: &str,
        report: &mut Report,
        mut take_turn: impl AsyncFnMut(&C) -> Result<Turn>,
    ) -> Result<Self> {
        let mut all = Vec::from_iter(contenders.iter().map(|it| (it.key.clone(), Vec::new())));
        let mut order = Vec::from_iter(contenders.iter().enumerate());
        for round in 1..=rounds {
            for &(at, Contender { name, subject, .. }) in &order {
                let turn = take_turn(subject).await.with_context(|| name.clone())?;
                eprintln!("Round {round}, {name}: {:.0} {decisions} a second", turn.per_second);
                all[at].1.push(turn);
            }
            order.reverse();
        }
        for (Contender { key, name, .. }, (_, turns)) in contenders.iter().zip(&all) {
            let mut add = |suffix: &str, description: &str, of: &dyn Fn(&Turn) -> f64| {
                report.add_rounds(&format!("{key}_{suffix}"), description, turns.iter().map(of));
            };
            add("per_s", &format!("{name}: {decisions} a second"), &|it| it.per_second);
            add("cpu_us", "  its CPU time for each, µs", &|it| it.cpu_us);
            for (at, (suffix, description, _)) in turns[0].others.iter().enumerate() {
                add(suffix, &format!("  {description}"), &|it| it.others[at].2);
            }
        }
        Ok(Self(all))
    }

    /// Reports how many times as fast one contender was as another, if both took part.
    pub fn compare<'a>(
        &self,
        report: &'a mut Report,
        key: &str,
        description: &str,
        pair: [&str; 2],
    ) -> Option<&'a mut Figure> {
        let [one, other] = pair.map(|key| self.0.iter().find(|it| it.0 == key));
        let ratios =
            one?.1.iter().zip(&other?.1).map(|(one, other)| one.per_second / other.per_second);
        Some(report.add_rounds(key, description, ratios))
    }

    /// The same, with a target that the ratio should reach.
    pub fn judge(
        &self,
        report: &mut Report,
        key: &str,
        description: &str,
        pair: [&str; 2],
        least: f64,
    ) {
        self.compare(report, key, description, pair).into_iter().for_each(|it| it.at_least(least));
    }
}
