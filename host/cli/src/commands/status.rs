//! `quarterdeck status`: how every replica and its plugins are.

use std::fmt;

use anyhow::Result;
use quarterdeck_control::replicas::questions::Question;
use quarterdeck_formats::output::Format;
use quarterdeck_formats::text::one_line;
use quarterdeck_policy::PluginStatus;
use serde::Serialize;

use super::Exit;
use super::asking::Daemons;
use crate::status::Status;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    daemons: Daemons,
    /// The form of the output.
    #[arg(short, long, value_name = "FORMAT", value_enum, default_value_t)]
    output: Format,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Shown {
    Answer(Box<Status>),
    Silence { replica: String, error: String },
}

pub async fn run(args: Args) -> Result<Exit> {
    let mut is_well = true;
    for (replica, answer) in args.daemons.ask::<Status>(&Question::Status).await? {
        is_well &= answer.as_ref().is_ok_and(|status| problems(status).is_empty());
        args.output.print(&match answer {
            Ok(status) => Shown::Answer(Status { replica: Some(replica), ..status }.into()),
            Err(error) => Shown::Silence { replica, error: format!("{error:#}") },
        })?;
    }
    Ok(Exit::unless(is_well))
}

fn problems(status: &Status) -> Vec<String> {
    let mut problems =
        Vec::from_iter(status.waiting_for.iter().map(|it| format!("not ready: waiting for {it}")));
    problems.extend(
        [&status.directory_error, &status.registration_error, &status.objects_error]
            .into_iter()
            .flatten()
            .cloned(),
    );
    problems.extend(status.gatekeeper_errors.iter().cloned());
    problems.extend(status.audit_error.iter().map(|it| format!("the audit is incomplete: {it}")));
    let refused = status.refused_objects.iter();
    problems.extend(refused.map(|(name, why)| format!("the Plugin {name} is not in force: {why}")));
    let strays = status.stray_files.iter();
    problems.extend(strays.map(|it| format!("{it} has no .wasm and no `source`, and is ignored")));
    problems.extend(removals(status).filter(|_| status.plugins.is_empty()));
    problems.extend(status.switched_off.iter().map(|name| {
        let is_known = name == "all" || status.plugins.iter().any(|it| it.name == *name);
        let but = if is_known { "" } else { ", but no plugin has that name" };
        format!("the annotation quarterdeck.dev/disabled switches `{name}` off{but}")
    }));
    for PluginStatus { name, error, paused, .. } in &status.plugins {
        problems.extend(error.iter().map(|error| format!("{name}: {error}")));
        problems.extend(
            paused
                .iter()
                .map(|it| format!("{name}: its {it} calls are paused, since they keep failing")),
        );
    }
    problems.extend(status.unreadable.iter().cloned());
    let pools = status.pools.iter();
    problems.extend(
        pools.filter_map(|(name, it)| Some(format!("pool {name}: {}", it.problem.as_ref()?))),
    );
    let down = status.capacity_reports.iter().filter(|it| !it.is_up);
    problems
        .extend(down.map(|it| format!("the capacity report {} is not being {}", it.name, it.role)));
    problems
}

fn removals(status: &Status) -> impl Iterator<Item = String> {
    status.removed_plugins.iter().map(|name| format!("the enforcing plugin {name} was removed"))
}

/// What is worth knowing, but may well be intended.
fn notes(status: &Status) -> impl Iterator<Item = String> {
    let record = status.record_error.iter().map(|error| {
        format!("which decisions the plugins make is not recorded for the next start: {error}")
    });
    let unregistered =
        status.plugins.iter().filter(|it| !status.is_node_daemon && it.lacks_entry());
    let unregistered = unregistered.map(|PluginStatus { name, .. }| {
        format!("{name} has no current webhook, so only a configuration of your own can reach it")
    });
    removals(status)
        .filter(|_| !status.plugins.is_empty())
        .chain(unregistered)
        .chain(record)
        .chain(status.waiting_gangs.iter().cloned())
}

impl fmt::Display for Shown {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let status = match self {
            Self::Answer(status) => status,
            Self::Silence { replica, error } => return writeln!(out, "{replica}\n  ! {error}\n"),
        };
        let role = if status.is_leader { " (leader)" } else { "" };
        writeln!(out, "{}{role}", status.replica.as_deref().unwrap_or_default())?;
        let head =
            ["PLUGIN", "STATE", "MODE", "DIGEST", "CALLS/S", "P50", "P99", "FAILURES IN A MINUTE"];
        table(out, head, status.plugins.iter().map(plugin_row))?;
        let pools = status.pools.iter().map(|(name, pool)| {
            let nodes = |phase| pool.nodes.get(phase).copied().unwrap_or_default().to_string();
            let [booting, ready, leaving, deleting] =
                ["booting", "ready", "leaving", "deleting"].map(nodes);
            [name.clone(), booting, ready, leaving, deleting, pool.pending_pods.to_string()]
        });
        table(out, ["POOL", "BOOTING", "READY", "LEAVING", "DELETING", "WAITING PODS"], pools)?;
        let reports = status.capacity_reports.iter();
        let reports = reports.map(|it| {
            [it.name.clone(), it.role.clone(), if it.is_up { "up" } else { "down" }.into()]
        });
        table(out, ["CAPACITY REPORT", "ROLE", "STATE"], reports)?;
        problems(status).iter().try_for_each(|it| writeln!(out, "  ! {}", one_line(it, 2000)))?;
        notes(status).try_for_each(|it| writeln!(out, "  - {}", one_line(&it, 2000)))?;
        writeln!(
            out,
            "{}",
            if status.plugins.is_empty() { "  There are no plugins.\n" } else { "" }
        )
    }
}

fn plugin_row(plugin: &PluginStatus) -> [String; 8] {
    let usage = plugin.usage.clone().unwrap_or_default();
    let time = |ms: Option<f64>| ms.map(|ms| format!("{ms:.2} ms")).unwrap_or_default();
    let failures =
        Vec::from_iter(usage.failures.iter().map(|(cause, count)| format!("{count} {cause}")));
    [
        plugin.name.clone(),
        plugin.state.clone(),
        plugin.mode.map_or("", |it| it.name()).into(),
        format!("{:.19}", plugin.digest.as_deref().unwrap_or_default()),
        usage.calls_per_second.to_string(),
        time(usage.p50_ms),
        time(usage.p99_ms),
        failures.join(", "),
    ]
}

/// Prints nothing if there are no rows.
fn table<const N: usize>(
    out: &mut fmt::Formatter<'_>,
    head: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> fmt::Result {
    let cell =
        |text: String| if text.is_empty() { "-".into() } else { one_line(&text, 200).into_owned() };
    let rows =
        Vec::from_iter([head.map(String::from)].into_iter().chain(rows.map(|it| it.map(cell))));
    let width = |column: usize| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or_default()
    };
    rows.iter().filter(|_| rows.len() > 1).try_for_each(|row| {
        let cells = row.iter().enumerate().map(|(column, it)| format!("  {it:0$}", width(column)));
        writeln!(out, "{}", String::from_iter(cells).trim_end())
    })
}
