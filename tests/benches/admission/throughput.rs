//! Reviews a second over HTTPS, against the OPA server.

use anyhow::Result;
use quarterdeck_testbed::figures::{Report, median, percentile};
use quarterdeck_testbed::{Daemon, Scratch};
use quarterdeck_tools::programs::OPA_VERSION;

use super::{Options, PLUGIN, samples};
use crate::load::{Review, Tally, Webhook, take_turn};

pub async fn measure(options: &Options, report: &mut Report) -> Result<()> {
    let files = Scratch::new()?;
    let policy = files.write("baseline.rego", include_str!("baseline.rego"))?;
    let (_opa_process, opa) = crate::opa::start(&files, &[policy.into()]).await?;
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
