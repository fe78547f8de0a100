//! One decision in process, against the least that Wasmtime could take, timed by criterion.

use std::hint::black_box;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, anyhow, ensure};
use criterion::{Bencher, Criterion};
use quarterdeck_admission::{Admission, answer};
use quarterdeck_cluster::Model;
use quarterdeck_policy::{Invoker, Mode};
use quarterdeck_sandbox::Sandbox;
use quarterdeck_sandbox::wit::admission::Phase;
use quarterdeck_sdk::admission::Request;
use quarterdeck_sources::Loader;
use quarterdeck_testbed::figures::Report;
use quarterdeck_testbed::{PluginDir, Scratch, objects, stock_plugin};
use serde_json::Value;
use wasmtime::component::{Component, Linker};
use wasmtime::{Config, Enabled, Engine, PoolingAllocationConfig, Store};

use super::PLUGIN;
use crate::load::Options;

type Routine = Box<dyn FnMut(&mut Bencher)>;

pub fn measure(options: &Options, report: &mut Report) -> Result<()> {
    // The decision needs a runtime of its own, which cannot start inside the caller's.
    let rounds = thread::scope(|scope| scope.spawn(|| time_rounds(options.rounds)).join());
    let rounds = rounds.map_err(|_| anyhow!("a timed call went wrong"))??;

    let figures = [
        ("decision_us", "Whole decision, review in to reply out, µs"),
        ("bare_call_us", "Bare instance that parses the pod, µs"),
        ("bare_scan_us", "Bare instance that only scans it, µs"),
        ("native_policy_us", "The same policy compiled natively, µs"),
    ];
    for (at, (key, description)) in figures.into_iter().enumerate() {
        report.add_rounds(key, description, rounds.iter().map(|it| it[at]));
    }
    let ratios = rounds.iter().map(|it| it[0] / it[1]);
    report.add_rounds("decision_over_bare_call", "Decision over bare call", ratios).at_most(2.0);
    Ok(())
}

fn time_rounds(rounds: u32) -> Result<Vec<Vec<f64>>> {
    let pod = objects::typical_pod();
    let mut routines = [
        ("decision", decision(&pod)?),
        ("bare_call", bare("parse", &pod)?),
        ("bare_scan", bare("scan", &pod)?),
        ("native", native(&pod)),
    ];
    let round =
        |_| routines.iter_mut().map(|(name, routine)| microseconds(name, routine)).collect();
    (0..rounds).map(round).collect()
}

fn microseconds(name: &str, routine: &mut Routine) -> Result<f64> {
    let output = Scratch::new()?;
    Criterion::default()
        .output_directory(output.path())
        .warm_up_time(Duration::from_millis(300))
        .measurement_time(Duration::from_secs(1))
        .nresamples(2000)
        .bench_function(name, routine);
    let estimates = fs::read(output.path().join(name).join("new/estimates.json"))?;
    let nanos = serde_json::from_slice::<Value>(&estimates)?["median"]["point_estimate"].as_f64();
    Ok(nanos.context("criterion gave no median")? / 1000.0)
}

/// Admission by the plugins of a directory, with no cluster.
pub fn admission(plugins: &PluginDir, sandbox: Arc<Sandbox>) -> Result<Arc<Admission>> {
    let set = Loader::new(sandbox, Mode::Enforce).load_directory(plugins.path())?;
    let model = Model::of_manifests(Vec::new())?;
    let invoker = Invoker::offline(set, model.clone(), &"quarterdeck".into(), None)?;
    Ok(Admission::new(invoker, model, Arc::default()))
}

/// All that the webhook does between the HTTP layer and itself: reading the review, matching, the
/// guest, metrics and the reply.
pub async fn decide(admission: &Arc<Admission>, review: &str) -> Result<Vec<u8>> {
    let budget = Duration::from_secs(60);
    Ok(answer(admission, Phase::Validate, Some(PLUGIN), review.as_bytes(), budget).await?)
}

/// On a runtime like the daemon's.
fn decision(pod: &Value) -> Result<Routine> {
    let plugins = PluginDir::new()?;
    plugins.install(PLUGIN)?;
    let admission = admission(&plugins, Sandbox::new(None)?)?;
    let runtime = tokio::runtime::Runtime::new()?;
    for (pod, allowed) in [(pod, true), (&objects::privileged_pod("bad"), false)] {
        let reply = runtime.block_on(decide(&admission, &objects::pod_review(pod).to_string()))?;
        ensure!(serde_json::from_slice::<Value>(&reply)?["response"]["allowed"] == allowed);
    }
    let review = objects::pod_review(pod).to_string();
    Ok(Box::new(move |bencher| {
        bencher.iter_custom(|count| {
            let (admission, review) = (admission.clone(), review.clone());
            let task = runtime.spawn(async move {
                let start = Instant::now();
                for _ in 0..count {
                    black_box(decide(&admission, &review).await.unwrap());
                }
                start.elapsed()
            });
            runtime.block_on(task).unwrap()
        });
    }))
}

/// A pooled instance with no limits, no imports and no other thread.
fn bare(function: &str, pod: &Value) -> Result<Routine> {
    let mut slots = PoolingAllocationConfig::new();
    slots
        .linear_memory_keep_resident(2 << 20)
        .table_keep_resident(1 << 20)
        .pagemap_scan(Enabled::Auto);
    let engine = Engine::new(Config::new().allocation_strategy(slots))?;
    let component = Component::new(&engine, as_component(&stock_plugin("parse-only")?)?)?;
    let export = component.get_export_index(None, function).context("finding the export")?;
    let linked = Linker::new(&engine).instantiate_pre(&component)?;
    let pod = pod.to_string();
    Ok(Box::new(move |bencher| {
        bencher.iter(|| {
            let mut store = Store::new(&engine, ());
            let instance = linked.instantiate(&mut store).unwrap();
            let parse = instance.get_typed_func::<(&str,), (bool,)>(&mut store, export).unwrap();
            assert_eq!(parse.call(&mut store, (&pod,)).unwrap(), (true,));
        });
    }))
}

fn as_component(module: &Path) -> Result<Vec<u8>> {
    wit_component::ComponentEncoder::default().module(&fs::read(module)?)?.encode()
}

fn native(pod: &Value) -> Routine {
    let (request, settings) = (Request::create("pods", pod), pod_security::Settings::default());
    Box::new(move |bencher| {
        bencher.iter(|| pod_security::review(black_box(&request), &settings).unwrap())
    })
}
