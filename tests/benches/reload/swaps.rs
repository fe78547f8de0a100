//! Swapping a plugin under full load.
//!
//! The versions are copies of `pod-security` in which a phrase of the denial is overwritten with
//! a number. So each is a different module, and every answer tells which one decided.

use std::cell::RefCell;
use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use quarterdeck_testbed::figures::{Report, milliseconds, percentile};
use quarterdeck_testbed::{Daemon, PluginDir, objects, stock_plugin};
use tokio::sync::oneshot;

use super::Options;
use crate::load::{Review, Webhook};

const PLUGIN: &str = "pod-security";
const PHRASE: &str = "Pod Security Standard: ";
const STAMP: &str = "version ";
const SWAP_DEADLINE: Duration = Duration::from_secs(120);

pub async fn measure(options: &Options, report: &mut Report) -> Result<()> {
    let module = fs::read(stock_plugin(PLUGIN)?)?;
    let plugins = PluginDir::new()?;
    plugins.install_bytes(PLUGIN, stamped(&module, 0)?)?;
    let daemon = Daemon::offline(&[]).plugin_dir(plugins).cold_cache().start().await?;
    daemon.wait_for_plugin(PLUGIN, "serving").await?;

    let webhook = Webhook::of(&daemon).await?;
    let mut pod = objects::typical_pod();
    pod["spec"]["hostPID"] = true.into();
    let swapper = Swapper { daemon, module, latest: RefCell::default() };
    let swapping = async {
        swapper.swap_to(1).await?;
        let warm = swapper.series("compiled before", (0..options.swaps).map(|n| n % 2)).await?;
        let cold = swapper.series("never compiled", 2..options.cold_swaps + 2).await?;
        anyhow::Ok((warm, cold))
    };
    let check = |sent, denial| swapper.check(sent, denial);
    let (tally, series) =
        webhook.load(&Review::of(&pod), options.connections, check, swapping).await;
    if let Some(failure) = &tally.first_failure {
        eprintln!("The first of {} failed requests: {failure:#}", tally.failed);
    }
    let (warm, cold) = series?;

    report.add("requests", "Requests", (tally.latencies_ms.len() + tally.failed) as f64);
    report.add("failed_requests", "Failed requests", tally.failed as f64).at_most(0.0);
    report.add("requests_per_s", "Requests a second", tally.per_second());
    report.add("request_p99_ms", "Request p99, ms", percentile(&tally.latencies_ms, 99.0));
    warm.add_to(report, "", "Compiled before", Some(300.0));
    cold.add_to(report, "cold_", "Never compiled", None);
    Ok(())
}

fn stamped(module: &[u8], version: u32) -> Result<Vec<u8>> {
    let found = module.windows(PHRASE.len()).position(|bytes| bytes == PHRASE.as_bytes());
    let start = found.with_context(|| format!("{PLUGIN}.wasm no longer says {PHRASE:?}"))?;
    let stamp = format!("{STAMP}{version:<width$}", width = PHRASE.len() - STAMP.len());
    Ok([&module[..start], stamp.as_bytes(), &module[start + PHRASE.len()..]].concat())
}

fn version_in(denial: &str) -> Option<u32> {
    denial.split_once(STAMP)?.1.split(' ').next()?.parse().ok()
}

struct Swapper {
    daemon: Daemon,
    module: Vec<u8>,
    latest: RefCell<Option<Swap>>,
}

struct Swap {
    version: u32,
    renamed: Instant,
    /// Takes the time of the version's first decision.
    first_decision: Option<oneshot::Sender<Instant>>,
}

impl Swapper {
    async fn series(&self, name: &str, versions: impl Iterator<Item = u32>) -> Result<Series> {
        eprintln!("Swapping modules that were {name}");
        let mut series = Series::default();
        for version in versions {
            series.swaps_ms.push(milliseconds(self.swap_to(version).await?));
            series.resident_mb.push(self.daemon.resident_megabytes()?);
        }
        Ok(series)
    }

    /// The time from writing and renaming the file to a client's reading its first decision.
    async fn swap_to(&self, version: u32) -> Result<Duration> {
        let module = stamped(&self.module, version)?;
        let (sender, first_decision) = oneshot::channel();
        let renamed = Instant::now();
        self.daemon.plugins.install_bytes(PLUGIN, module)?;
        self.latest.replace(Some(Swap { version, renamed, first_decision: Some(sender) }));
        let decided = tokio::time::timeout(SWAP_DEADLINE, first_decision).await;
        Ok(decided.with_context(|| format!("version {version} never decided"))?? - renamed)
    }

    /// Only a denial by the plugin itself is right: one from its `onFailure` is a failure.
    fn check(&self, sent: Instant, denial: Option<String>) -> Result<()> {
        let denial = denial.context("a pod that uses hostPID was allowed")?;
        let version = version_in(&denial).with_context(|| format!("denied with {denial:?}"))?;
        // Numbers come round again, so a request from before the rename proves nothing.
        if let Some(swap) = self.latest.borrow_mut().as_mut()
            && swap.version == version
            && swap.renamed <= sent
            && let Some(first_decision) = swap.first_decision.take()
        {
            ensure!(first_decision.send(Instant::now()).is_ok(), "version {version} came too late");
        }
        Ok(())
    }
}

/// One sample of each for every swap.
#[derive(Default)]
struct Series {
    swaps_ms: Vec<f64>,
    resident_mb: Vec<f64>,
}

impl Series {
    fn add_to(&self, report: &mut Report, prefix: &str, name: &str, p99_target: Option<f64>) {
        let swaps = self.swaps_ms.len();
        let key = |key| format!("{prefix}{key}");
        let row = |row| format!("{name}: {row}");
        report.add(&key("swaps"), &row("swaps"), swaps as f64);
        let swap_ms = |percent| percentile(&self.swaps_ms, percent);
        report.add(&key("swap_p50_ms"), &row("rename to decision p50, ms"), swap_ms(50.0));
        let p99 =
            report.add(&key("swap_p99_ms"), &row("rename to decision p99, ms"), swap_ms(99.0));
        if let Some(target) = p99_target {
            p99.at_most(target);
        }
        // Medians, since single readings jump as the allocator gives pages back.
        let fifth = swaps.div_ceil(5);
        let early = percentile(&self.resident_mb[..fifth], 50.0);
        let late = percentile(&self.resident_mb[swaps - fifth..], 50.0);
        report.add(&key("rss_mb_early"), &row("resident in the first fifth, MB"), early);
        report.add(&key("rss_mb_late"), &row("resident in the last fifth, MB"), late);
    }
}
