//! Reviews a second over HTTPS, against the OPA server.

use std::path::Path;

use anyhow::Result;
use quarterdeck_testbed::figures::Report;
use quarterdeck_testbed::{Daemon, Scratch};
use quarterdeck_tools::programs::OPA_VERSION;

use super::{PLUGIN, samples};
use crate::load::{self, Options, Review, Webhook};
use crate::rounds::{Against, Contender};

pub async fn measure(options: &Options, against: &Against, report: &mut Report) -> Result<()> {
    let files = Scratch::new()?;
    let policy = files.write("baseline.rego", include_str!("baseline.rego"))?;
    let (_opa_process, opa) = crate::opa::start(&files, &[policy.into()]).await?;
    let (daemon, mut other) = (start(None).await?, None);
    let mut servers = vec![
        Contender::new("quarterdeck", "Quarterdeck", Webhook::of(&daemon).await?),
        Contender::new("opa", format!("OPA {OPA_VERSION}"), opa),
    ];
    if let Some(binary) = &against.binary {
        let webhook = Webhook::of(other.insert(start(Some(binary)).await?)).await?;
        servers.push(Contender::new("against", "The other binary", webhook));
    }
    for Contender { name, subject, .. } in &servers {
        samples::check(name, async |pod| subject.denial(&Review::of(pod)).await).await?;
    }
    // It shows what is left for the plugin, once HTTPS and reading the review are paid for.
    let idle = Daemon::offline(&[]).start().await?;
    servers.push(Contender::new(
        "no_plugin",
        "Quarterdeck with no plugin",
        Webhook::of(&idle).await?,
    ));

    let rounds = load::race(options, &servers, report).await?;
    rounds.judge(
        report,
        "throughput_over_opa",
        "Throughput over OPA's",
        ["quarterdeck", "opa"],
        7.0,
    );
    rounds.compare(
        report,
        "no_plugin_over_opa",
        "  the same, with no plugin",
        ["no_plugin", "opa"],
    );
    rounds.compare(
        report,
        "throughput_over_against",
        "Throughput over the other binary's",
        ["quarterdeck", "against"],
    );
    let memory = daemon.resident_megabytes()?;
    report.add("rss_mb", "Quarterdeck's resident memory after that, MB", memory).at_most(60.0);
    Ok(())
}

async fn start(binary: Option<&Path>) -> Result<Daemon> {
    let daemon = Daemon::offline(&[]).binary(binary).plugin(PLUGIN).cold_cache().start().await?;
    daemon.wait_for_plugin(PLUGIN, "serving").await?;
    Ok(daemon)
}
