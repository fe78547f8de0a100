//! How much slower `pod-security` answers while another plugin is being compiled.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use quarterdeck_sandbox::Module;
use quarterdeck_testbed::figures::{Report, percentile};
use quarterdeck_testbed::workbench::Workbench;
use quarterdeck_testbed::{Daemon, objects, stock_plugin};

use super::Options;
use crate::load::{Review, Webhook, is_allowed};
use crate::tiny;

/// A scheduling plugin, so that no review is for it.
const OTHER: &str = "other";
/// Reviews a second. It is more than a large API server sends, and far less than the daemon can answer.
const STEADY: u32 = 1000;
const POLL: Duration = Duration::from_millis(50);
const DEADLINE: Duration = Duration::from_secs(600);

pub async fn measure(options: &Options, report: &mut Report) -> Result<()> {
    let (rust, steady) = (
        fs::read(stock_plugin("node-score")?)?,
        Duration::from_secs(1) * options.connections / STEADY,
    );
    let mut cases = vec![("rust", "Rust, under steady load", rust.clone(), steady)];
    // A debug build takes minutes to compile Python or JavaScript.
    if tiny::or(false, true) {
        cases.push(("python", "Python, under steady load", scaffold("python")?, steady));
        cases.push(("javascript", "JavaScript, under steady load", scaffold("js")?, steady));
        cases.push(("saturated", "Rust, under full load", rust, Duration::ZERO));
    }
    let daemon = Daemon::offline(&[]).plugin("pod-security").cold_cache().start().await?;
    let mut run = Run { webhook: Webhook::of(&daemon).await?, daemon, versions: 0 };
    for (key, name, module, pause) in cases {
        let mut rounds = Vec::new();
        for round in 1..=options.rounds {
            let (usual, _) = run.spell(options.connections, pause, None).await?;
            let (during, load) = run.spell(options.connections, pause, Some(&module)).await?;
            eprintln!(
                "Round {round}, {name}: p99 of {usual:.2} ms, and {during:.2} ms during a compile"
            );
            rounds.push([usual, during, load]);
        }
        let figures = [
            ("usual_p99_ms", &*format!("{name}: usual p99, ms")),
            ("p99_ms", "  p99 during a compile, ms"),
            ("load_s", "  rename to serving, s"),
        ];
        for (at, (suffix, description)) in figures.into_iter().enumerate() {
            report.add_rounds(
                &format!("compile_{key}_{suffix}"),
                description,
                rounds.iter().map(|it| it[at]),
            );
        }
        let ratios = rounds.iter().map(|it| it[1] / it[0]);
        report
            .add_rounds(&format!("compile_{key}_p99_over_usual"), "  p99 over the usual", ratios)
            .at_most(2.0);
    }
    Ok(())
}

struct Run {
    daemon: Daemon,
    webhook: Webhook,
    versions: u32,
}

impl Run {
    /// The p99 over a few seconds in which new versions of a module, if one is given, load one after
    /// another. Also returns the mean seconds that a version took.
    async fn spell(
        &mut self,
        connections: u32,
        pause: Duration,
        module: Option<&[u8]>,
    ) -> Result<(f64, f64)> {
        let (started, first, length) =
            (Instant::now(), self.versions, Duration::from_secs(tiny::or(1, 4)));
        let reloading = async {
            while started.elapsed() < length {
                self.versions += 1;
                // A custom section makes the file one that no cache has.
                let version =
                    module.map(|it| [it, &[0, 6, 1, b'v'], &self.versions.to_le_bytes()].concat());
                let digest = version.as_deref().map(Module::digest_of);
                version.iter().try_for_each(|it| self.daemon.plugins.install_bytes(OTHER, it))?;
                // A quiet spell polls too, so that the compile is the only difference.
                loop {
                    tokio::time::sleep(POLL).await;
                    let status = self.daemon.plugin_status(OTHER).await?;
                    if digest.as_ref().is_none_or(|it| status["digest"] == **it) {
                        break;
                    }
                    ensure!(started.elapsed() < DEADLINE, "the module does not load: {status}");
                }
            }
            Ok(())
        };
        let review = Review::of(&objects::typical_pod());
        let (tally, reloaded) =
            self.webhook.load_with_pauses(&review, connections, pause, is_allowed, reloading).await;
        reloaded?;
        let each = started.elapsed().as_secs_f64() / f64::from(self.versions - first);
        Ok((percentile(&tally.without_failures()?.latencies_ms, 99.0), each))
    }
}

fn scaffold(language: &str) -> Result<Vec<u8>> {
    let bench = Workbench::new()?;
    bench.run(&format!(
        "quarterdeck new other --lang {language} --interface scheduling; quarterdeck build other"
    ))?;
    Ok(fs::read(bench.files.path().join("other/other.wasm"))?)
}
