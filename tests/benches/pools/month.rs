//! A month of release jobs, through `quarterdeck eval pool-sizing`.

use std::process::Command;

use anyhow::Result;
use quarterdeck_testbed::figures::Report;
use quarterdeck_testbed::{PluginDir, Scratch, daemon_binary};
use rand::Rng;
use serde_json::{Value, json};

use super::PLUGIN;

const JOBS: usize = 60;
const MINUTES: u32 = 30 * 24 * 60;

pub fn measure(rng: &mut impl Rng, report: &mut Report) -> Result<()> {
    // Each release brings one to six jobs within two hours.
    let mut jobs = Vec::new();
    while jobs.len() < JOBS {
        let release = rng.random_range(0..MINUTES - 120);
        for _ in 0..rng.random_range(1..=6).min(JOBS - jobs.len()) {
            jobs.push(
                json!({"at": format!("{}m", release + rng.random_range(0..120)), "runs": "30m"}),
            );
        }
    }
    let scenario = json!({"joinTime": "10m", "jobs": jobs});
    for (key, title, bounds, settings) in [
        ("always_on", "always on", [1, 1], json!({"sequential": true})),
        ("node_a_job", "a node a job", [0, 60], json!({"idleTime": "0s"})),
        (
            "batching",
            "batches of 4",
            [0, 1],
            json!({"batchSize": 4, "maxWait": "12h", "sequential": true, "idleTime": "5m"}),
        ),
    ] {
        let totals = replay(&scenario, bounds, &settings)?;
        let of = |name: &str| totals[name].as_f64().unwrap_or(f64::NAN);
        // The simulation ends with the last job, and a machine that is always on does not.
        let hours = of("nodeHours").max(f64::from(bounds[0] * MINUTES / 60));
        report.add(&format!("node_hours_{key}"), &format!("A month, {title}: node-hours"), hours);
        report.add(&format!("mean_wait_h_{key}"), "  mean wait, hours", of("meanWaitHours"));
        report.add(
            &format!("longest_wait_h_{key}"),
            "  longest wait, hours",
            of("longestWaitHours"),
        );
        if key == "batching" {
            report
                .add(
                    "node_hours_over_busy_hours",
                    "  node-hours over busy hours",
                    hours / of("busyHours"),
                )
                .at_most(1.3);
        }
    }
    Ok(())
}

fn replay(scenario: &Value, [minimum, maximum]: [u32; 2], settings: &Value) -> Result<Value> {
    let (files, plugins) = (Scratch::new()?, PluginDir::new()?);
    plugins.install_with(PLUGIN, &json!({"settings": settings}).to_string())?;
    let pool = json!({
        "name": "month",
        "minimum": minimum,
        "maximum": maximum,
        "template": {"resources": {"cpu": 16, "memory": "64Gi"}},
        "driver": {"tofu": {"directory": ".", "variable": "unused"}},
    });
    let mut eval = Command::new(daemon_binary()?);
    eval.args(["eval", "pool-sizing", "-o", "json", "--plugins"]).arg(plugins.path());
    eval.arg("--config").arg(files.write("config.json", json!({"pools": [pool]}).to_string())?);
    let printed =
        quarterdeck_tools::output(eval.arg(files.write("jobs.json", scenario.to_string())?))?;
    Ok(serde_json::from_str(&printed)?)
}
