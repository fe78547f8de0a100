//! `eval pool-sizing`, and mistakes in `pools`.

use anyhow::Result;
use quarterdeck_testbed::{PluginDir, Scratch};
use quarterdeck_tools::workspace;

use super::PLUGIN;
use crate::commands::{Ran, quarterdeck};

fn eval(
    files: &Scratch,
    config: impl Fn(String) -> String,
    extra: &[&str],
    jobs: &str,
) -> Result<Ran> {
    let (plugins, example) =
        (PluginDir::new()?, workspace::root().join("deploy/tofu-pool/quarterdeck.yaml"));
    plugins.install_with(PLUGIN, "settings: {sequential: true, maxWait: 12h, idleTime: 5m}")?;
    files.write("config.yaml", config(std::fs::read_to_string(example)?))?;
    let args = [
        "eval",
        "pool-sizing",
        "--config",
        "config.yaml",
        "--plugins",
        plugins.path().to_str().unwrap(),
    ];
    quarterdeck(files.path(), &[&args, extra].concat(), jobs)
}

#[test]
fn it_prints_and_plots_cost_against_waiting_for_each_batch_size() -> Result<()> {
    let (files, jobs) =
        (Scratch::new()?, "{joinTime: 25m, jobs: [{at: 0h, runs: 30m}, {at: 4h, runs: 30m}]}");
    let ran = eval(
        &files,
        |it| it.replace("maximum: 2", "maximum: 2\n    joinTimeout: 1h"),
        &["--vary", "batchSize=1,2,3", "--svg", "plot.svg"],
        jobs,
    )?;
    let expected = "\
stdin with batchSize=1: 2.0 node-hours (1.0 busy) on 2 node(s); jobs wait 0.4 h on average, 0.4 h at most
stdin with batchSize=2: 1.5 node-hours (1.0 busy) on 1 node(s); jobs wait 2.7 h on average, 4.4 h at most
stdin with batchSize=3: 1.5 node-hours (1.0 busy) on 1 node(s); jobs wait 10.7 h on average, 12.4 h at most
";
    assert_eq!(ran.stdout, expected, "{}", ran.stderr);
    assert!(std::fs::read_to_string(files.path().join("plot.svg"))?.contains("batchSize=3"));
    Ok(())
}

#[test]
fn mistakes_are_named() -> Result<()> {
    let (files, jobs) = (Scratch::new()?, "jobs: [{runs: 1h}]");
    for (from, to, cause) in [
        (
            "maximum: 2",
            "maximum: 2\n    minimum: 3",
            "config.yaml: pools[0]: `minimum` is above `maximum`",
        ),
        ("worker_nodes", "'a) b'", "is not the name of a variable"),
        (", effect: NoSchedule", "", "needs a `key` and an `effect`"),
    ] {
        let ran = eval(&files, |it| it.replace(from, to), &[], jobs)?;
        assert!(ran.status == 2 && ran.stderr.contains(cause), "{}", ran.stderr);
    }
    assert!(
        eval(&files, |it| it, &[], "jobs: [{runs: 1h, requests: {cpu: 17}}]")?
            .stderr
            .contains("jobs[0] does not fit")
    );
    assert!(
        eval(&files, |it| it, &["--vary", "batchSize=0"], jobs)?
            .stderr
            .contains("must be 1 or more")
    );
    Ok(())
}
