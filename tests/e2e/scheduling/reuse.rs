//! Kept scores choose nodes as good as those that asking about every node does. This runs the
//! scheduler and the real plugins on a model, with no control plane.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use prometheus_client::encoding::text::encode;
use prometheus_client::registry::Registry;
use quarterdeck_cluster::{Feed, Fit, Key, Model, Placement, Pod, Snapshot};
use quarterdeck_policy::facts::{self, Offer};
use quarterdeck_policy::{Invocation, Invoker, Mode, Outcome};
use quarterdeck_sandbox::{Interface, Sandbox};
use quarterdeck_scheduler::Scheduling;
use quarterdeck_scheduler::direct::{Action, Config, Scheduler};
use quarterdeck_sources::Loader;
use quarterdeck_testbed::PluginDir;
use quarterdeck_testbed::objects::{self, merged};
use quarterdeck_tools::workspace;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::DIRECT;

const NODES: usize = 260;
const STEPS: usize = 150;
const KEYS: [&str; 3] = ["kubernetes.io/hostname", "topology.kubernetes.io/zone", "rack"];

fn node(at: usize, random: &mut ChaCha8Rng) -> Value {
    let host = match at % 80 {
        0 => None,
        39 | 40 => Some("shared".into()),
        _ => Some(at.to_string()),
    };
    let labels = json!({
        KEYS[0]: host,
        KEYS[1]: random.random_bool(0.95).then(|| format!("zone-{}", at % 3)),
        KEYS[2]: (at / 20).to_string(),
        "pool": random.random_range(0..2).to_string(),
    });
    let taints =
        random.random_bool(0.1).then(|| json!([{"key": "old", "effect": "PreferNoSchedule"}]));
    // The few large nodes would get every pod, if no rule spoke against that.
    let cpu = if at.is_multiple_of(40) { 16 } else { random.random_range(1..4) };
    let node = objects::node_with(&format!("node-{at}"), &json!({"cpu": cpu, "memory": "8Gi"}));
    merged(node, &json!({"metadata": {"labels": labels}, "spec": {"taints": taints}}))
}

/// A workload with any mix of hard and soft rules, about its own pods or another's.
fn template(app: usize, random: &mut ChaCha8Rng) -> Value {
    let mut term = || {
        let about = if random.random_bool(0.7) { app } else { random.random_range(0..4) };
        json!({"topologyKey": KEYS[random.random_range(0..3)], "labelSelector": {"matchLabels": {"app": about.to_string()}}})
    };
    let (required, preferred) = (
        "requiredDuringSchedulingIgnoredDuringExecution",
        "preferredDuringSchedulingIgnoredDuringExecution",
    );
    let pool = json!({"matchExpressions": [{"key": "pool", "operator": "In", "values": ["1"]}]});
    let spread = |term, when| merged(term, &json!({"maxSkew": 1, "whenUnsatisfiable": when}));
    let rules = [
        json!({"affinity": {"podAntiAffinity": {required: [merged(term(), &json!({"topologyKey": KEYS[0]}))]}}}),
        json!({"affinity": {"podAntiAffinity": {preferred: [{"weight": 30, "podAffinityTerm": term()}]}}}),
        json!({"affinity": {"podAffinity": {preferred: [{"weight": 20, "podAffinityTerm": term()}]}}}),
        json!({"affinity": {"nodeAffinity": {preferred: [{"weight": 1, "preference": pool}]}}}),
        json!({"topologySpreadConstraints": [spread(term(), "DoNotSchedule")]}),
        json!({"topologySpreadConstraints": [spread(term(), "ScheduleAnyway")]}),
        json!({"nodeSelector": {"pool": "0"}}),
    ];
    let cpu = format!("{}m", 100 * random.random_range(1..15));
    let owner = json!({"kind": "ReplicaSet", "name": app.to_string(), "controller": true});
    let metadata =
        json!({"metadata": {"labels": {"app": app.to_string()}, "ownerReferences": [owner]}});
    let pod = merged(objects::pod_asking("", DIRECT, &json!({"cpu": cpu})), &metadata);
    let chosen = rules.into_iter().filter(|_| random.random_bool(0.3));
    chosen.fold(pod, |pod, spec| merged(pod, &json!({"spec": spec})))
}

/// The total of each node that passes, when the plugins are asked about every feasible node.
async fn totals(
    invoker: &Arc<Invoker>,
    snapshot: &Arc<Snapshot>,
    pod: Arc<Pod>,
) -> HashMap<u32, u32> {
    let feasible = Fit::new(snapshot, &pod).unwrap().feasible().nodes;
    let mut totals = HashMap::from_iter(feasible.iter().map(|&node| (node, 0)));
    for plugin in invoker.plugins().deciding(Interface::Scheduling) {
        let nodes =
            Arc::new(Vec::from_iter(feasible.iter().copied().filter(|it| totals.contains_key(it))));
        let offer = Offer::new(snapshot.clone(), pod.clone(), nodes.clone(), Arc::default());
        let deadline = Instant::now() + Duration::from_secs(600);
        let invocation = Invocation::new(snapshot.clone(), deadline).with_facts(offer);
        let Outcome::Answered(answer) =
            invoker.invoke(plugin, &invocation, &Arc::new(facts::pod(&pod))).await
        else {
            panic!("{} failed", plugin.name())
        };
        for (node, score) in nodes.iter().zip(answer.scores) {
            *totals.entry(*node).or_default() += u32::from(score) * plugin.config().weight();
        }
        for at in answer.rejections.into_iter().flat_map(|it| it.nodes) {
            totals.remove(&nodes[at as usize]);
        }
    }
    totals
}

/// Places pods while others go or are nominated, and nodes change. Returns how many were placed by kept scores.
async fn check(seed: u64, plugins: &PluginDir) -> Result<usize> {
    let (mut random, model) = (ChaCha8Rng::seed_from_u64(seed), Model::of_manifests(Vec::new())?);
    let set = |feed: Feed, name: &str, object: Option<Value>| {
        let key = Key::new((feed == Feed::Pods).then_some("default"), name);
        model.simulate(&feed, key, object.map(|it| it.to_string()).as_deref())
    };
    (0..NODES)
        .try_for_each(|at| set(Feed::Nodes, &format!("node-{at}"), Some(node(at, &mut random))))?;
    let sandbox = Sandbox::new(Some(&workspace::target_dir().join("tmp/compiled")))?;
    let plugins = Loader::new(sandbox, Mode::Enforce).load_directory(plugins.path())?;
    let invoker = Invoker::offline(plugins, model.clone(), &"quarterdeck".into(), None)?;
    let (scheduling, mut metrics) =
        (Scheduling::new(invoker.clone(), model.clone()), Registry::default());
    scheduling.register_metrics(&mut metrics);
    let scheduler =
        Scheduler::new(scheduling, Config::default(), None, mpsc::unbounded_channel().1);
    let (sender, mut actions) = mpsc::channel(1);
    let _running = JoinSet::from_iter([scheduler.run(sender)]);

    let templates = Vec::from_iter((0..4).map(|app| template(app, &mut random)));
    for step in 0..STEPS {
        if random.random_bool(0.3) {
            set(Feed::Pods, &random.random_range(0..=step).to_string(), None)?;
        } else if random.random_bool(0.03) {
            let at = random.random_range(0..NODES);
            set(Feed::Nodes, &format!("node-{at}"), Some(node(at, &mut random)))?;
        } else if random.random_bool(0.15) {
            let (name, other) = (format!("nominated-{}", step % 5), &templates[step % 4]);
            let foreign = json!({"spec": {"schedulerName": "another"}});
            set(Feed::Pods, &name, Some(merged(other.clone(), &foreign)))?;
            let pod = model.snapshot().pod(&Key::new(Some("default"), &name)).unwrap().clone();
            let node = format!("node-{}", 40 * random.random_range(0..=NODES / 40)).into();
            let placement = Placement { pod: pod.clone(), node, volumes: Vec::new() };
            model.nominate(&[pod], &[placement], &[]);
        }
        let (name, template, before) =
            (step.to_string(), &templates[random.random_range(0..4)], model.snapshot());
        let pod = Pod::parse(Key::new(Some("default"), &name), &template.to_string())?;
        let totals = totals(&invoker, &before, pod.into()).await;
        set(Feed::Pods, &name, Some(template.clone()))?;
        let node = loop {
            match actions.recv().await {
                Some(Action::Bind(plan)) => break Some(plan.placements[0].node.clone()),
                Some(Action::Explain(..)) => break None,
                Some(Action::Delay(_)) => {}
                _ => bail!("the scheduler did something else"),
            }
        };
        let chosen = node.as_ref().map(|it| totals.get(&before.nodes().find(it)?));
        assert_eq!(chosen, totals.values().max().map(Some), "seed {seed}, step {step}: {template}");
        let bound = node.map(|it| merged(template.clone(), &json!({"spec": {"nodeName": *it}})));
        set(Feed::Pods, &name, bound)?;
    }
    let mut text = String::new();
    encode(&mut text, &metrics)?;
    Ok(text.lines().find_map(|it| it.strip_prefix("score_cache_hits_total ")).unwrap().parse()?)
}

#[tokio::test]
async fn kept_scores_choose_a_node_that_is_as_good_as_any() -> Result<()> {
    for seed in 0..12 {
        let plugins = PluginDir::new()?;
        let strategy = ["spread", "pack", "gpu"][seed % 3];
        plugins.install_with(
            "node-score",
            &format!("{{weight: 2, settings: {{strategy: {strategy}}}}}"),
        )?;
        // Plugins run in the order of their names, so one of these is before node-score and one after.
        if let Some(name) = ["a", "z"].get(seed % 4) {
            plugins.configure(name, "settings: {reusable: true, maxPods: 2, prefer: node-7}")?;
            plugins.install_bytes(
                name,
                std::fs::read(quarterdeck_testbed::stock_plugin("chooser")?)?,
            )?;
        }
        let hits = check(seed as u64, &plugins).await?;
        assert!(hits > STEPS / 4, "seed {seed} has only {hits} hits");
    }
    Ok(())
}

#[tokio::test]
async fn nothing_is_kept_unless_every_plugin_allows_it() -> Result<()> {
    let plugins = PluginDir::new()?;
    plugins.install("node-score")?;
    plugins.install_with("chooser", "settings: {maxPods: 2}")?;
    assert_eq!(check(0, &plugins).await?, 0);
    Ok(())
}
