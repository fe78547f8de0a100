//! `eval scheduling --together`, which also shows the scheduler's choices without a control plane.

use std::collections::BTreeSet;

use anyhow::Result;
use quarterdeck_testbed::objects::{self, GPU, gang, gpu_node, merged};
use quarterdeck_testbed::{PluginDir, Scratch};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use super::{DIRECT, with_spec};
use crate::commands::{Ran, quarterdeck};

const HOST: &str = "kubernetes.io/hostname";

/// With preemption on.
pub fn eval(plugins: &PluginDir, cluster: &[Value], output: &str, inputs: &[Value]) -> Result<Ran> {
    let (files, plugins) = (Scratch::new()?, plugins.path().to_str().unwrap());
    files.write("cluster.json", json!(cluster).to_string())?;
    files.write("config.yaml", "scheduler: {preemption: true}")?;
    let args = [
        "--together",
        "--plugins",
        plugins,
        "--objects",
        "cluster.json",
        "--config",
        "config.yaml",
        "-o",
        output,
    ];
    let ran = quarterdeck(
        files.path(),
        &[&["eval", "scheduling"], &args[..]].concat(),
        &json!(inputs).to_string(),
    )?;
    assert!(ran.status < 2, "{}", ran.stderr);
    Ok(ran)
}

/// The node of each pod, with `-` for none, and all victims.
fn outcome(
    plugins: &PluginDir,
    cluster: &[Value],
    inputs: impl IntoIterator<Item = Value>,
) -> Result<(String, Vec<String>)> {
    let reports = eval(plugins, cluster, "json", &Vec::from_iter(inputs))?.lines();
    let mut nodes = Vec::from_iter(reports.iter().map(|it| it["node"].as_str().unwrap_or("-")));
    nodes.sort_unstable();
    let victims = reports.iter().flat_map(|it| it["victims"].as_array().unwrap());
    Ok((nodes.concat(), victims.map(|it| it.as_str().unwrap().replace("default/", "")).collect()))
}

fn on(node: &str, pod: Value) -> Value {
    with_spec(pod, json!({"nodeName": node}))
}

fn at(priority: i32) -> impl Fn(Value) -> Value {
    move |pod| with_spec(pod, json!({"priority": priority}))
}

fn single(name: &str, gpus: u32) -> Value {
    objects::pod_asking(name, DIRECT, &json!({GPU: gpus}))
}

#[test]
fn it_places_every_replica_of_a_job_and_names_the_victims() -> Result<()> {
    let template = json!({"metadata": {"annotations": {"quarterdeck.dev/min-member": "2"}}, "spec": with_spec(single("", 4), json!({"priorityClassName": "p9"}))["spec"]});
    let job = with_spec(
        objects::reference("batch/v1", "Job", "default", "train"),
        json!({"parallelism": 2, "template": template}),
    );
    let cluster = [gpu_node("a", 8), on("a", single("batch", 4)), objects::priority_class(9)];
    let ran = eval(&PluginDir::new()?, &cluster, "text", &[job, single("late", 1)])?;
    let lines =
        Vec::from_iter(ran.stdout.lines().map(|it| it.split_once(": Pod ").map_or(it, |it| it.1)));
    let expected = [
        "default/train-0 would go to a",
        "  preempts default/batch",
        "default/train-1 would go to a",
        "default/late would wait",
        "  0/1 nodes are available: 1 Insufficient nvidia.com/gpu.",
    ];
    assert_eq!((lines, ran.status), (expected.into(), 1));
    Ok(())
}

#[test]
fn a_gang_preempts_only_if_all_of_it_fits_and_is_a_victim_whole_unless_it_can_do_without_the_pod()
-> Result<()> {
    let (plugins, nodes) =
        (PluginDir::new()?, [gpu_node("a", 1), gpu_node("b", 1), gpu_node("c", 1)]);
    let with_minimum = |minimum: &str| {
        let change = json!({"metadata": {"annotations": {"quarterdeck.dev/min-member": minimum}}});
        let old =
            gang("old", 2, 1).zip(["a", "b"]).map(|(pod, node)| on(node, merged(pod, &change)));
        Vec::from_iter(nodes.iter().cloned().chain(old).chain([on("c", at(9)(single("high", 1)))]))
    };
    assert_eq!(
        outcome(&plugins, &with_minimum("2"), gang("new", 3, 1).map(at(5)))?,
        ("---".into(), vec![])
    );
    assert_eq!(
        outcome(&plugins, &with_minimum("2"), [at(5)(single("new", 1))])?.1,
        ["old-0", "old-1"]
    );
    assert_eq!(outcome(&plugins, &with_minimum("1"), [at(5)(single("new", 1))])?.1.len(), 1);
    let polite = with_spec(at(5)(single("new", 1)), json!({"preemptionPolicy": "Never"}));
    assert_eq!(outcome(&plugins, &with_minimum("1"), [polite])?, ("-".into(), vec![]));
    Ok(())
}

#[test]
fn a_gang_preempts_for_its_anti_affinity_too() -> Result<()> {
    let term = json!({"topologyKey": HOST, "labelSelector": {"matchLabels": {"noisy": "yes"}}});
    let apart = json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}});
    let noisy =
        merged(on("a", single("noisy", 1)), &json!({"metadata": {"labels": {"noisy": "yes"}}}));
    let members = gang("new", 2, 1).map(at(5)).map(|it| with_spec(it, apart.clone()));
    let cluster = [gpu_node("a", 4), noisy, on("a", single("quiet", 1))];
    assert_eq!(
        outcome(&PluginDir::new()?, &cluster, members)?,
        ("aa".into(), vec!["noisy".into()])
    );
    Ok(())
}

#[test]
fn members_that_must_be_apart_or_beside_a_smaller_one_find_nodes() -> Result<()> {
    let plugins = PluginDir::new()?;
    plugins.install_with("rack-affinity", "")?;
    let nodes = Vec::from_iter(('a'..='z').map(|it| gpu_node(&it.to_string(), 8)));
    let term = json!({"topologyKey": HOST, "labelSelector": {"matchLabels": {"role": "chief"}}});
    let rule = |kind: &str| json!({"affinity": {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}});
    let chief = |pod| merged(pod, &json!({"metadata": {"labels": {"role": "chief"}}}));

    let apart = gang("g", 2, 1).map(chief).map(|it| with_spec(it, rule("podAntiAffinity")));
    assert!(!outcome(&plugins, &nodes, apart)?.0.contains('-'));
    let worker = gang("g", 2, 4).take(1).map(|it| with_spec(it, rule("podAffinity")));
    assert_eq!(
        outcome(&plugins, &nodes[..1], worker.chain(gang("g", 2, 1).skip(1).map(chief)))?.0,
        "aa"
    );
    Ok(())
}

#[test]
fn a_gang_takes_no_more_of_an_elastic_gang_than_is_in_its_way() -> Result<()> {
    let (plugins, names) = (PluginDir::new()?, ["a", "b", "c"]);
    let elastic = json!({"metadata": {"annotations": {"quarterdeck.dev/min-member": "2"}}});
    let old = gang("old", 3, 1).zip(names).map(|(pod, node)| on(node, merged(pod, &elastic)));
    let cluster = Vec::from_iter(names.map(|it| gpu_node(it, 1)).into_iter().chain(old));
    for node in names {
        let new = gang("new", 1, 1)
            .map(at(5))
            .map(|it| with_spec(it, json!({"nodeSelector": {HOST: node}})));
        assert_eq!(outcome(&plugins, &cluster, new)?.1.len(), 1);
    }
    Ok(())
}

#[test]
fn on_random_clusters_a_gang_fits_whenever_it_could_and_no_victim_is_needless() -> Result<()> {
    let (plugins, mut with_victims) = (PluginDir::new()?, 0);
    plugins.install_with("rack-affinity", "settings: {levels: [rack]}")?;
    for seed in 0..30 {
        let (mut random, mut cluster, mut running) =
            (ChaCha8Rng::seed_from_u64(seed), Vec::new(), Vec::new());
        let mut free = [8u32; 6];
        for node in 0..free.len() {
            cluster.push(merged(
                gpu_node(&node.to_string(), 8),
                &json!({"metadata": {"labels": {"rack": (node / 2).to_string()}}}),
            ));
        }
        for name in (0..20).map(|it| format!("g{it}")) {
            let (gpus, priority) = (1 << random.random_range(0..3), random.random_range(0..4));
            let mut nodes = Vec::from_iter(
                (0..random.random_range(1..4)).map(|_| random.random_range(0..free.len())),
            );
            nodes.retain(|&it| free[it].checked_sub(gpus).map(|left| free[it] = left).is_some());
            cluster.extend(
                gang(&name, nodes.len(), gpus)
                    .zip(&nodes)
                    .map(|(pod, node)| on(&node.to_string(), at(priority)(pod))),
            );
            running.push((name, priority, gpus, nodes));
        }
        let (size, gpus) = (random.random_range(2..8), 1 << random.random_range(0..4));
        let fits_without = |is_gone: &dyn Fn(&str, i32) -> bool| {
            let mut free = free;
            running
                .iter()
                .filter(|it| is_gone(&it.0, it.1))
                .for_each(|(.., gpus, nodes)| nodes.iter().for_each(|&it| free[it] += gpus));
            free.iter().map(|it| it / gpus).sum::<u32>() as usize >= size
        };
        let (nodes, victims) = outcome(&plugins, &cluster, gang("new", size, gpus).map(at(3)))?;
        let gone = BTreeSet::from_iter(victims.iter().map(|it| it.split('-').next().unwrap()));
        assert_eq!(
            nodes.matches('-').count(),
            if fits_without(&|_, priority| priority < 3) { 0 } else { size },
            "seed {seed}"
        );
        assert_eq!(
            victims.len(),
            running.iter().filter(|it| gone.contains(&*it.0)).map(|it| it.3.len()).sum::<usize>(),
            "seed {seed}"
        );
        for spared in &gone {
            assert!(
                !nodes.contains('-')
                    && !fits_without(&|name, _| name != *spared && gone.contains(name)),
                "seed {seed}: {spared}"
            );
        }
        with_victims += usize::from(!gone.is_empty());
    }
    assert!(with_victims > 10, "too easy: {with_victims}");
    Ok(())
}

#[test]
fn rack_affinity_takes_the_smallest_domain_in_which_the_gang_really_fits() -> Result<()> {
    let in_rack = |(name, rack): (&str, &str)| {
        merged(gpu_node(name, 4), &json!({"metadata": {"labels": {"rack": rack}}}))
    };
    let cluster =
        [("a", "x"), ("b", "y"), ("c", "y"), ("d", "z"), ("e", "z"), ("f", "z")].map(in_rack);
    let plugins = PluginDir::new()?;
    plugins.install("node-score")?;
    plugins.install_with("rack-affinity", "settings: {levels: [rack]}")?;
    assert_eq!(outcome(&plugins, &cluster, gang("g", 2, 2))?.0, "aa");
    assert_eq!(outcome(&plugins, &cluster, gang("g", 6, 4))?.0, "abcdef");
    let term = json!({"topologyKey": HOST, "labelSelector": {"matchLabels": {"gang": "g"}}});
    let apart = json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}});
    assert_eq!(
        outcome(&plugins, &cluster, gang("g", 2, 2).map(|it| with_spec(it, apart.clone())))?.0,
        "bc"
    );

    plugins.configure("rack-affinity", "settings: {levels: [rack], required: rack}")?;
    let ran = eval(&plugins, &cluster, "text", &Vec::from_iter(gang("g", 4, 4)))?;
    assert!(
        ran.stdout.contains(
            "The gang default/g has to wait: rack-affinity: no rack holds 4 of its pods."
        ),
        "{}",
        ran.stdout
    );
    assert_eq!(ran.stderr, "");
    plugins.configure("rack-affinity", "settings: {levels: [row], required: row}")?;
    let ran = eval(&plugins, &cluster, "text", &Vec::from_iter(gang("g", 4, 4)))?;
    assert!(ran.stdout.contains("could take its pods has the label row"), "{}", ran.stdout);
    Ok(())
}

#[test]
fn it_warns_of_a_job_that_a_cluster_would_not_run_as_a_gang() -> Result<()> {
    let mut job = objects::reference("batch/v1", "Job", "default", "train");
    job["metadata"]["annotations"] = json!({"quarterdeck.dev/min-member": "2"});
    job["spec"] = json!({"template": {"spec": objects::pod("")["spec"]}});
    let plugins = PluginDir::new()?;
    plugins.install_with("rack-affinity", "")?;
    let warnings = eval(&plugins, &[gpu_node("a", 1)], "text", &[job])?.stderr;
    let [first, second] = Vec::from_iter(warnings.lines())[..] else { panic!("{warnings}") };
    assert!(first.contains("`schedulerName: quarterdeck`"), "{first}");
    assert!(second.ends_with("counts only in the pod template"), "{second}");
    Ok(())
}

#[test]
fn node_score_spreads_replicas_over_zones_and_avoids_a_tainted_node() -> Result<()> {
    let in_zone = |(name, zone, cpu): (&str, &str, u32)| {
        merged(
            objects::node_with(name, &json!({"cpu": cpu})),
            &json!({"metadata": {"labels": {"topology.kubernetes.io/zone": zone}}}),
        )
    };
    let mut cluster =
        [("a", "x", 64), ("b", "x", 32), ("c", "y", 16), ("d", "z", 128)].map(in_zone);
    cluster[3]["spec"] = json!({"taints": [{"key": "spot", "effect": "PreferNoSchedule"}]});
    let (plugins, mut web) = (PluginDir::new()?, objects::deployment("web", 3));
    web["spec"]["template"]["spec"]["containers"][0]["resources"] =
        json!({"requests": {"cpu": "100m"}});
    plugins.install("node-score")?;
    assert_eq!(outcome(&plugins, &cluster, [web.clone()])?.0, "abc");
    plugins.configure("node-score", "settings: {spreadReplicas: false, taintWeight: 0}")?;
    assert!(outcome(&plugins, &cluster, [web])?.0.contains('d'));
    Ok(())
}

#[test]
fn team_quota_shares_out_what_is_free_and_takes_back_only_the_loan() -> Result<()> {
    let (plugins, nodes) = (PluginDir::new()?, [gpu_node("a", 4), gpu_node("b", 4)]);
    let team = |name: &str, guarantee| json!({"namespaces": [name], "guarantee": {GPU: guarantee}});
    plugins.install_with(
        "team-quota",
        &json!({"settings": {"teams": {"x": team("x", 2), "y": team("y", 6)}}}).to_string(),
    )?;
    let of = |team: &'static str| {
        (0..8).map(move |it| {
            merged(single(&it.to_string(), 1), &json!({"metadata": {"namespace": team}}))
        })
    };

    let reports = eval(&plugins, &nodes, "json", &Vec::from_iter(of("x").chain(of("y"))))?.lines();
    let bound = |team| {
        reports.iter().filter(|it| it["namespace"] == team && it["node"].is_string()).count()
    };
    assert_eq!([bound("x"), bound("y")], [2, 6]);
    assert!(reports.iter().all(|it| it["victims"] == json!([])));

    let lent = of("x").zip(["a", "b"].iter().cycle()).map(|(pod, node)| on(node, pod));
    let (nodes, victims) = outcome(&plugins, &Vec::from_iter(lent.chain(nodes)), of("y"))?;
    assert_eq!((nodes.matches('-').count(), victims.len()), (2, 6));
    Ok(())
}
