//! Services, jobs and gangs on three pools, with and without consolidation. A second stands for a minute.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use quarterdeck_testbed::figures::Report;
use quarterdeck_testbed::objects::{self, GPU, merged};
use quarterdeck_testbed::{Cloud, ControlPlane, Daemon, User, try_eventually};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use super::PLUGIN;

const SERVICES: usize = 6;
/// The stock plugin's defaults, on this clock.
const SETTINGS: &str = "settings: {idleTime: 10s, consolidateAfter: 10s, moveAgainAfter: 24m}";
const REFUSES: &str =
    "{match: {objectSelector: {matchLabels: {app: refused}}}, settings: {maxPods: 0}}";

#[derive(Default)]
struct Figures {
    node_hours: f64,
    made: BTreeSet<String>,
    used: BTreeSet<String>,
    leaked: usize,
    killed: usize,
    consolidations: usize,
}

pub async fn measure(minutes: u32, report: &mut Report) -> Result<()> {
    eprintln!("{minutes} minutes of mixed work");
    let (without, with) = tokio::try_join!(run(minutes, false), run(minutes, true))?;
    let sum = |count: fn(&Figures) -> usize| (count(&without) + count(&with)) as f64;
    report.add("mixed_machines", "Mixed work, both runs: machines made", sum(|it| it.made.len()));
    report
        .add(
            "unused_machines",
            "  machines that no pod used",
            sum(|it| it.made.difference(&it.used).count()),
        )
        .at_most(0.0);
    report
        .add("mixed_leaked_nodes", "  machines leaked or made twice", sum(|it| it.leaked))
        .at_most(0.0);
    report.add("mixed_jobs_killed", "  jobs killed", sum(|it| it.killed)).at_most(0.0);
    report.add("node_hours", "  node-hours without consolidation", without.node_hours);
    report.add("node_hours_consolidated", "  node-hours with consolidation", with.node_hours);
    report.add("consolidations", "  nodes that it began to empty", with.consolidations as f64);
    Ok(())
}

async fn run(minutes: u32, consolidate: bool) -> Result<Figures> {
    let mut cluster = ControlPlane::start().await?;
    cluster.start_scheduler("default-scheduler", &json!({})).await?;
    cluster.start_controllers(&["deployment", "replicaset", "disruption"]).await?;
    cluster.start_kubelets().await?;
    let (admin, plain) = (&cluster.admin, json!({"cpu": 16, "memory": "64Gi"}));
    let (mut clouds, mut pools) = (Vec::new(), Vec::new());
    for (name, price, size) in [
        ("sold-out", 1, &plain),
        ("plain", 2, &plain),
        ("gpu", 30, &json!({"cpu": 96, "memory": "768Gi", GPU: 8})),
    ] {
        let cloud = clouds.push_mut(Cloud::start(admin, size)?);
        cloud.set("slow-join", true)?;
        cloud.set("fail-before-create", name == "sold-out")?;
        let pool = json!({"maximum": 40, "price": price, "consolidate": consolidate, "backoff": "500ms", "template": {"resources": size}});
        // Daemons on one machine take turns by a pool's name.
        pools.push(cloud.pool(&format!("{name}-{consolidate}"), &pool));
    }
    let daemon = Daemon::on(&cluster).config(&json!({"pools": pools}).to_string());
    let _daemon =
        daemon.plugin_with(PLUGIN, SETTINGS).plugin_with("chooser", REFUSES).start().await?;
    admin.create_all(hopeless().into_iter().chain((0..SERVICES).flat_map(service))).await?;

    let (mut rng, mut figures, mut jobs) =
        (ChaCha8Rng::seed_from_u64(1), Figures::default(), BTreeMap::new());
    let (mut ticks, deadline) = (
        tokio::time::interval(Duration::from_secs(1)),
        Instant::now() + Duration::from_secs(u64::from(minutes) + 300),
    );
    for minute in 0.. {
        ticks.tick().await;
        ensure!(Instant::now() < deadline, "these jobs never ran: {:?}", jobs.keys());
        if minute < minutes {
            scale_services(admin, minute, minutes).await?;
            let (arrivals, length) = (arrivals(minute, &mut rng), rng.random_range(8..20));
            jobs.extend(arrivals.iter().map(|it| (objects::name(it).to_owned(), length)));
            admin.create_all(arrivals).await?;
            figures.node_hours +=
                clouds.iter().map(|it| it.machines().len()).sum::<usize>() as f64 / 60.0;
        } else if jobs.is_empty() {
            break;
        }
        run_jobs(admin, &mut jobs, &mut figures).await?;
    }
    admin.kubectl(&["delete", "deployments,replicasets,pods", "--all", "--wait=false"]).await?;
    let count = || clouds.iter().map(|it| it.machines().len()).sum::<usize>();
    let _ = try_eventually("the pools are empty", async || count() == 0).await;
    let mishaps =
        |text| clouds.iter().flat_map(Cloud::mishaps).filter(|it| it.contains(text)).count();
    let events = admin.list("v1", "Event", "").await?;
    Ok(Figures {
        made: clouds[1..].iter().flat_map(|it| it.calls("create")).map(|it| it.1).collect(),
        leaked: count() + mishaps("twice"),
        killed: figures.killed + mishaps("killed"),
        consolidations: events.iter().filter(|it| it["reason"] == "Consolidating").count(),
        ..figures
    })
}

/// Gives each job that has a node one minute of its work, and notes the nodes that are used.
async fn run_jobs(
    admin: &User,
    jobs: &mut BTreeMap<String, u32>,
    figures: &mut Figures,
) -> Result<()> {
    let (pods, before) = (admin.list("v1", "Pod", "").await?, jobs.len());
    jobs.retain(|name, _| pods.iter().any(|it| objects::name(it) == name));
    figures.killed += before - jobs.len();
    for pod in &pods {
        let Some(node) = pod["spec"]["nodeName"].as_str() else { continue };
        figures.used.insert(node.into());
        match jobs.get_mut(objects::name(pod)) {
            Some(0) => {
                admin
                    .patch_subresource(pod, "status", &json!({"status": {"phase": "Succeeded"}}))
                    .await?;
                admin.delete(pod).await?;
                jobs.remove(objects::name(pod));
            }
            Some(left) => *left -= 1,
            None => {}
        }
    }
    Ok(())
}

/// Two services keep their pods apart, and each has a budget.
fn service(at: usize) -> [Value; 2] {
    let name = format!("service-{at}");
    let pod = objects::pod_asking(
        "",
        "default-scheduler",
        &json!({"cpu": 1 + at % 3, "memory": format!("{}Gi", 2 + at)}),
    );
    let spec =
        merged(pod["spec"].clone(), &if at < 2 { objects::apart_from(&name) } else { json!({}) });
    [
        merged(objects::deployment(&name, 0), &json!({"spec": {"template": {"spec": spec}}})),
        objects::budget(&name, 1),
    ]
}

/// A peak for the first third of the time, and a quarter of that afterwards.
async fn scale_services(admin: &User, minute: u32, minutes: u32) -> Result<()> {
    for at in (0..SERVICES).filter(|_| minute == 0 || minute == minutes / 3) {
        let replicas = if at < 2 { 8 } else { 16 } / if minute == 0 { 1 } else { 4 };
        admin.patch(&service(at)[0], &json!({"spec": {"replicas": replicas}})).await?;
    }
    Ok(())
}

fn arrivals(minute: u32, rng: &mut impl Rng) -> Vec<Value> {
    let (name, count) = (format!("job-{minute}"), rng.random_range(2..=4));
    let job = |cpu: u32, at| {
        objects::pod_asking(&format!("{name}-{at}"), "default-scheduler", &json!({"cpu": cpu}))
    };
    match rng.random_range(0..20) {
        0 => objects::gang(&name, 2 * count, 4).collect(),
        1 => {
            let listening = |mut pod: Value| {
                pod["spec"]["containers"][0]["ports"] =
                    json!([{"containerPort": 80, "hostPort": 80}]);
                pod
            };
            (0..count).map(|at| listening(job(2, at))).collect()
        }
        2..4 => (0..count).map(|at| job(rng.random_range(2..=12), at)).collect(),
        _ => Vec::new(),
    }
}

/// Pods that no machine would help.
fn hopeless() -> Vec<Value> {
    let pod = |name| objects::pod_asking(name, "quarterdeck", &json!({"cpu": 8}));
    let claim = json!({"storageClassName": "missing", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let pods = [
        merged(
            objects::reference("v1", "PersistentVolumeClaim", "default", "data"),
            &json!({"spec": claim}),
        ),
        merged(
            pod("stateful"),
            &json!({"spec": {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}}),
        ),
        merged(pod("refused"), &json!({"metadata": {"labels": {"app": "refused"}}})),
    ];
    pods.into_iter().chain(objects::gang("huge", 41, 8)).collect()
}
