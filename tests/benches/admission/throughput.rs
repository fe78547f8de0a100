//! Reviews a second over HTTPS, against the OPA server.

use std::process::Command;
use std::time::Duration;

use anyhow::{Result, bail};
use quarterdeck_testbed::figures::{Report, median, percentile};
use quarterdeck_testbed::http::{Certificate, Endpoint};
use quarterdeck_testbed::{Daemon, Process, Scratch, free_address, objects, retry_taken_ports};
use quarterdeck_tools::programs::{self, OPA_VERSION};

use super::{Options, PLUGIN, samples};
use crate::load::{Review, Tally, Webhook};

pub async fn measure(options: &Options, report: &mut Report) -> Result<()> {
    let files = Scratch::new()?;
    let (_opa_process, opa) = retry_taken_ports(async || start_opa(&files).await).await?;
    let daemon = Daemon::offline(&[]).plugin(PLUGIN).start().await?;
    daemon.wait_for_plugin(PLUGIN, "serving").await?;
    let quarterdeck = Webhook { endpoint: daemon.webhook().await?, path: "/validate" };

    let opa_name = format!("OPA {OPA_VERSION}");
    let contenders = [("quarterdeck", "Quarterdeck", quarterdeck), ("opa", &opa_name, opa)];
    for (_, name, webhook) in &contenders {
        samples::check(name, async |pod| webhook.denial(&Review::of(pod)).await).await?;
        // Not counted: heaps and caches settle.
        take_turn(name, webhook, options.connections, 1).await?;
    }
    let mut rounds = [Vec::new(), Vec::new()];
    for round in 1..=options.rounds {
        for ((_, name, webhook), tallies) in contenders.iter().zip(&mut rounds) {
            let tally = take_turn(name, webhook, options.connections, options.seconds).await?;
            eprintln!("Round {round}, {name}: {:.0} reviews a second", tally.per_second());
            tallies.push(tally);
        }
    }

    let rates = rounds.each_ref().map(|tallies| median(tallies, Tally::per_second));
    for (((key, name, _), tallies), rate) in contenders.iter().zip(&rounds).zip(rates) {
        let p99 = median(tallies, |tally| percentile(&tally.latencies_ms, 99.0));
        let load = format!("{name}, {} in flight", options.connections);
        report.add(&format!("{key}_per_s"), &format!("{load}: reviews a second"), rate);
        report.add(&format!("{key}_p99_ms"), &format!("{load}: p99, ms"), p99);
    }
    report.add("throughput_over_opa", "Throughput over OPA's", rates[0] / rates[1]).at_least(5.0);
    Ok(())
}

/// One failed request ends the benchmark, since a rate that includes failures compares nothing.
async fn take_turn(name: &str, webhook: &Webhook, connections: u32, seconds: u32) -> Result<Tally> {
    let review = Review::of(&objects::typical_pod());
    let check = |_, denial: Option<String>| denial.map_or(Ok(()), |why| bail!("denied: {why}"));
    let turn = tokio::time::sleep(Duration::from_secs(seconds.into()));
    let (tally, ()) = webhook.load(&review, connections, check, turn).await;
    match tally.first_failure {
        Some(error) => Err(error.context(format!("{name} failed {} requests", tally.failed))),
        None => Ok(tally),
    }
}

async fn start_opa(files: &Scratch) -> Result<(Process, Webhook)> {
    let mut command = Command::new(programs::opa()?);
    let (address, certificate) = (free_address()?, Certificate::generate(files)?);
    // The version check is OPA's telemetry. At its default level it would log every request.
    command.args(["run", "--server", "--skip-version-check", "--log-level=error"]);
    command.arg(format!("--addr=https://{address}"));
    command.arg("--tls-cert-file").arg(&certificate.file);
    command.arg("--tls-private-key-file").arg(&certificate.key_file);
    command.arg(files.write("baseline.rego", include_str!("baseline.rego"))?);
    let mut process = Process::spawn("opa", &mut command)?;
    let endpoint = Endpoint::tls(address, &certificate.pem)?;
    let healthy = async |_: &Process| endpoint.get("/health").await.is_ok_and(|r| r.status == 200);
    process.wait_until("is healthy", healthy).await?;
    Ok((process, Webhook { endpoint, path: "/" }))
}
