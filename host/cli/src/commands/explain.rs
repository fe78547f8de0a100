//! `quarterdeck explain`: asks the daemons for their recent decisions about one thing.

use std::fmt;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use quarterdeck_control::replicas::questions::Question;
use quarterdeck_formats::kinds::Kinds;
use quarterdeck_formats::output::Format;
use quarterdeck_formats::text::one_line;
use quarterdeck_policy::{Decision, Mode};
use serde::Serialize;

use super::Exit;
use super::asking::Daemons;

#[derive(clap::Args)]
pub struct Args {
    /// Such as pod/web-0, deployment/web, pool/gpu or plugin/pod-security.
    #[arg(value_name = "KIND/NAME")]
    subject: String,
    /// Its namespace.
    #[arg(short, long, default_value = "default")]
    namespace: String,
    #[command(flatten)]
    daemons: Daemons,
    /// The form of the output.
    #[arg(short, long, value_name = "FORMAT", value_enum, default_value_t)]
    output: Format,
}

#[derive(Serialize)]
struct Shown {
    /// Only when there are several.
    #[serde(skip_serializing_if = "Option::is_none")]
    replica: Option<String>,
    #[serde(flatten)]
    entry: Decision,
}

pub async fn run(args: Args) -> Result<Exit> {
    let (kind, name) = args.subject.split_once('/').context("write the subject like pod/web-0")?;
    // The daemon asks its cluster what the word means. An older daemon takes only the kind itself.
    let (word, kinds) = (kind.to_lowercase(), Kinds::built_in());
    let kind = match kinds.named(&word) {
        (_, None) if word.contains('.') => &word,
        (kind, _) => kind,
    };
    let parts = [kind, &args.namespace, name];
    let is_plain = |it: char| it.is_ascii_alphanumeric() || "-_.:".contains(it);
    ensure!(
        parts.iter().all(|it| !it.is_empty() && it.chars().all(is_plain)),
        "write the subject like pod/web-0"
    );

    let answers =
        args.daemons.ask::<Vec<Decision>>(&Question::Decisions(parts.map(String::from))).await?;
    let (mut exit, mut shown, are_several) = (Exit::Success, Vec::new(), answers.len() > 1);
    for (replica, answer) in answers {
        match answer {
            Ok(entries) => shown.extend(
                entries
                    .into_iter()
                    .map(|entry| Shown { replica: are_several.then(|| replica.clone()), entry }),
            ),
            Err(error) => exit = super::report(error.context(replica)),
        }
    }
    if shown.is_empty() && exit == Exit::Success {
        let Args { subject, namespace, .. } = &args;
        eprintln!("The daemon remembers no decision about {subject} in the namespace {namespace}.");
    }
    shown.sort_by_key(|it| it.entry.at);
    shown.iter().try_for_each(|it| args.output.print(it))?;
    Ok(exit)
}

impl fmt::Display for Shown {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Decision { at, subjects, plugin, digest, mode, interface, outcome, reason, took_ms } =
            &self.entry;
        // The last instant that can be formatted.
        let at = UNIX_EPOCH + Duration::from_millis((*at).min(253_402_300_799_000));
        let about = subjects.first().map(ToString::to_string).unwrap_or_default();
        let on = self.replica.as_ref().map(|it| format!(" on {it}")).unwrap_or_default();
        let (digest, would) = (
            digest.get(..19).unwrap_or_default(),
            if *mode == Mode::Monitor { "would " } else { "" },
        );
        let at = humantime::format_rfc3339_seconds(at);
        let line = format!(
            "{at} {about}: {interface} by {plugin} ({digest}){on} in {took_ms} ms: {would}{outcome}"
        );
        writeln!(out, "{}", one_line(&line, 1000))?;
        if reason.is_empty() { Ok(()) } else { writeln!(out, "  {}", one_line(reason, 2000)) }
    }
}
