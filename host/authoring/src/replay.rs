//! `quarterdeck replay`: puts recorded decisions to the plugins of a directory.

use std::collections::BTreeSet;
use std::fmt;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail, ensure};
use quarterdeck_cluster::Model;
use quarterdeck_formats::output::Format;
use quarterdeck_formats::text::one_line;
use quarterdeck_policy::facts::{self, ClusterFacts, RecordedFacts};
use quarterdeck_policy::log::{REDACTED, Reader, Record};
use quarterdeck_policy::{PluginSet, dry_run_json};
use quarterdeck_sandbox::{Context, Facts};
use serde::Serialize;

use crate::case::Case;
use crate::diff;

const BUDGET: Duration = Duration::from_secs(3600);
/// These say more about the machine at that moment than about the plugin.
const INCOMPLETE: [&str; 5] = ["timeout", "deadline", "overloaded", "breaker", "unavailable"];

/// The arguments of `quarterdeck replay`.
#[derive(clap::Args)]
pub struct Args {
    /// Files of the decision log.
    #[arg(value_name = "LOG", required = true)]
    logs: Vec<PathBuf>,
    /// The plugins to try. Each gets the decisions that were recorded under its name.
    #[arg(long, value_name = "DIR", required_unless_present = "case")]
    plugins: Option<PathBuf>,
    /// Put the decisions that were recorded for one plugin to a plugin of another name.
    #[arg(long = "as", value_name = "RECORDED=NEW", value_parser = renaming, requires = "plugins")]
    renamings: Vec<(String, String)>,
    /// Saved objects, for what a plugin reads through a grant that the recorded one did not use.
    #[arg(long, value_name = "FILE", requires = "plugins")]
    pub objects: Vec<PathBuf>,
    /// The daemon's configuration file.
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Print the record on this line as a case for `quarterdeck test`.
    #[arg(long, value_name = "LINE", conflicts_with = "plugins")]
    case: Option<u64>,
    /// The form of the output.
    #[arg(short, long, value_name = "FORMAT", value_enum, default_value_t)]
    output: Format,
}

fn renaming(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .map(|(old, new)| (old.into(), new.into()))
        .ok_or("write it like labels=labels-v2")
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Summary {
    same: u64,
    different: u64,
    redacted_same: u64,
    redacted_different: u64,
    unrecorded_facts: u64,
    incomplete: u64,
    without_plugin: u64,
    damaged: u64,
    #[serde(skip)]
    absent_plugins: BTreeSet<String>,
}

#[derive(Serialize)]
struct Finding {
    source: String,
    plugin: String,
    about: String,
    redacted: bool,
    unrecorded: Vec<String>,
    differences: Vec<String>,
}

/// Returns whether every decision came out the same. `load` loads the plugins of a directory, and
/// `cluster` holds the objects of `--objects`.
pub async fn run(
    args: Args,
    load: impl FnOnce(&Path) -> Result<PluginSet>,
    cluster: Option<Arc<Model>>,
) -> Result<bool> {
    let Some(directory) = &args.plugins else {
        let [log] = &args.logs[..] else { bail!("--case takes one log") };
        return print_case(log, args.case.unwrap_or_default())
            .with_context(|| log.display().to_string());
    };
    let (plugins, mut summary) = (load(directory)?, Summary::default());
    let granted = plugins.slots.values().flat_map(|it| facts::queries(it.asked()));
    let cluster = cluster.map(|model| {
        granted.for_each(|query| model.keep(&query));
        Arc::new(ClusterFacts { snapshot: model.snapshot(), own: None }) as Arc<dyn Facts>
    });
    for log in &args.logs {
        let name = || log.display().to_string();
        for line in Reader::open(log).with_context(name)? {
            let (number, record) = line.with_context(name)?;
            let source = format!("{}:{number}", name());
            let replayed = async {
                let mut record = record?;
                let renaming = args.renamings.iter().find(|it| it.0 == record.plugin);
                renaming.into_iter().for_each(|(_, new)| record.plugin.clone_from(new));
                summary.replay(&source, record, &plugins, cluster.clone()).await
            };
            let replayed = replayed.await;
            match replayed {
                Ok(finding) => finding.iter().try_for_each(|it| args.output.print(it))?,
                Err(error) => {
                    summary.damaged += 1;
                    eprintln!(
                        "warning: {source} is damaged: {}",
                        one_line(&format!("{error:#}"), 300)
                    );
                }
            }
        }
    }
    args.output.print(&summary)?;
    let changed = summary.different + summary.redacted_different + summary.unrecorded_facts;
    // Comparing nothing must not look like a pass.
    ensure!(
        changed + summary.same + summary.redacted_same > 0,
        "no decision in {} could be replayed with {}",
        Vec::from_iter(args.logs.iter().map(|it| it.to_string_lossy())).join(", "),
        directory.display()
    );
    Ok(changed == 0)
}

fn print_case(log: &Path, wanted: u64) -> Result<bool> {
    for line in Reader::open(log)? {
        let (number, record) = line?;
        if number == wanted {
            let record = record.with_context(|| format!("line {number} is damaged"))?;
            let redacted = if record.redacted { ", redacted" } else { "" };
            if record.answer.to_string().contains(REDACTED) {
                eprintln!("warning: {REDACTED} under `expect` matches anything; put values there");
            }
            let case = Case::of_record(format!("{} as recorded{redacted}", record.about), record)?;
            io::stdout().write_all(quarterdeck_formats::config::write(&case)?.as_bytes())?;
            return Ok(true);
        }
    }
    bail!("line {wanted} is not a decision")
}

impl Summary {
    async fn replay(
        &mut self,
        source: &str,
        record: Record,
        plugins: &PluginSet,
        cluster: Option<Arc<dyn Facts>>,
    ) -> Result<Option<Finding>> {
        let Record { now, interface, redacted, answer: expected, input, facts, about, .. } = record;
        let Some(plugin) =
            plugins.deciding(interface).into_iter().find(|it| it.name() == record.plugin)
        else {
            self.without_plugin += 1;
            let absent = format!("{interface} plugin called {}", one_line(&record.plugin, 100));
            if self.absent_plugins.insert(absent.clone()) {
                eprintln!("warning: there is no {absent}, so its decisions are not replayed");
            }
            return Ok(None);
        };
        if expected["cause"].as_str().is_some_and(|cause| INCOMPLETE.contains(&cause)) {
            self.incomplete += 1;
            return Ok(None);
        }
        let recorded = RecordedFacts::playing_or(facts.into_iter().collect(), cluster);
        let context = Context { now, ..Context::new(recorded.clone(), Instant::now() + BUDGET) };
        let (answer, _) = dry_run_json(interface, plugin, &context, input).await?;
        // Through text, as the recorded one came, since that may round a number in a patch.
        let answer = serde_json::from_str(&answer.to_string()).unwrap_or(answer);

        let unrecorded = recorded.missing();
        let differences =
            if unrecorded.is_empty() { diff::lines(&expected, &answer) } else { Vec::new() };
        *match (unrecorded.is_empty(), differences.is_empty(), redacted) {
            (false, ..) => &mut self.unrecorded_facts,
            (true, true, false) => &mut self.same,
            (true, true, true) => &mut self.redacted_same,
            (true, false, false) => &mut self.different,
            (true, false, true) => &mut self.redacted_different,
        } += 1;
        let is_notable = !unrecorded.is_empty() || !differences.is_empty();
        Ok(is_notable.then(|| Finding {
            source: source.into(),
            plugin: record.plugin,
            about,
            redacted,
            unrecorded,
            differences,
        }))
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (about, redacted) =
            (one_line(&self.about, 600), if self.redacted { " (redacted)" } else { "" });
        writeln!(out, "{}: {} on {about}{redacted}", self.source, self.plugin)?;
        for fact in self.unrecorded.iter().take(10) {
            writeln!(out, "  it asked for {}, which was not recorded", one_line(fact, 300))?;
        }
        self.differences.iter().try_for_each(|line| writeln!(out, "  {line}"))
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} the same, {} different", self.same, self.different)?;
        let rest = [
            (self.redacted_same, "redacted and the same"),
            (self.redacted_different, "redacted and different"),
            (self.unrecorded_facts, "asked for facts that were not recorded"),
            (self.incomplete, "had not completed"),
            (self.without_plugin, "have no plugin here"),
            (self.damaged, "damaged"),
        ];
        rest.iter()
            .filter(|it| it.0 > 0)
            .try_for_each(|(count, what)| write!(out, ", {count} {what}"))?;
        writeln!(out)
    }
}
