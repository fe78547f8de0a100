//! Ten times the requests that a daemon can serve, sent on time whatever becomes of the earlier ones.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::StreamExt;
use quarterdeck_testbed::figures::{Report, milliseconds, peak_megabytes, percentile};
use quarterdeck_testbed::{Daemon, allow_many_sockets, objects, try_eventually};
use tokio::time::{interval, sleep};

use crate::load::{Review, Webhook};
use crate::tiny;

/// Slow enough that this machine can also make ten times the load.
const YAML: &str = "settings: {work: 20000000}";
/// What three API servers allow by default. Times count from when a request was due, so a wait
/// for one of these shows too.
const IN_FLIGHT: usize = 1800;
const DURATION: Duration = Duration::from_secs(30);

pub async fn run(report: &mut Report) -> Result<()> {
    allow_many_sockets()?;
    let daemon = Daemon::offline(&[]).plugin_with("probe", YAML).start().await?;
    let (webhook, review) = (Webhook::of(&daemon).await?, Review::of(&objects::typical_pod()));
    let (in_flight, duration) = tiny::or((20, Duration::from_secs(1)), (IN_FLIGHT, DURATION));
    let (calm, ()) = webhook.load(&review, 8, |_, _| Ok(()), sleep(Duration::from_secs(5))).await;
    let before = daemon.resident_megabytes()?;

    // Beforehand, since this one thread cannot also make a burst of handshakes and keep time.
    let (opening, mut idle) = (Instant::now(), Vec::new());
    for _ in 0..in_flight {
        idle.push(webhook.endpoint.connect().await?);
    }
    eprintln!("Opened {in_flight} connections in {:.1?}", opening.elapsed());

    let (rate, started) = (calm.per_second() * 10.0, Instant::now());
    let mut ticks = interval(Duration::from_secs_f64(1.0 / rate));
    let due = futures::stream::poll_fn(|context| ticks.poll_tick(context).map(Some));
    let (idle, [served, shed, lost]) =
        (RefCell::new(idle), [(); 3].map(|()| RefCell::new(Vec::new())));
    let send = async |due: tokio::time::Instant| {
        let mut connection = idle.borrow_mut().pop();
        let times = match webhook.ask(&mut connection, &review).await {
            Ok(None) => &served,
            Ok(Some(denial)) if denial.contains("too many calls") => &shed,
            _ => &lost,
        };
        times.borrow_mut().push(milliseconds(due.elapsed()));
        idle.borrow_mut().extend(connection);
    };
    due.take((rate * duration.as_secs_f64()) as usize).for_each_concurrent(in_flight, send).await;
    let ([served, shed, lost], elapsed) =
        ([served, shed, lost].map(RefCell::into_inner), started.elapsed());
    let recovery = Instant::now();
    try_eventually("a new caller is served", async || {
        anyhow::Ok(webhook.denial(&review).await?.is_none())
    })
    .await?;
    let recovery = milliseconds(recovery.elapsed());

    report.add(
        "capacity_per_s",
        "Overload: requests a second that it can serve",
        calm.per_second(),
    );
    report.add("overload_offered_per_s", "Offered", rate);
    report.add("overload_served_per_s", "Served", served.len() as f64 / elapsed.as_secs_f64());
    report.add("overload_served_p99_ms", "Their p99, ms", percentile(&served, 99.0));
    report.add("overload_shed_p99_ms", "p99 of those that were shed, ms", percentile(&shed, 99.0));
    report.add("overload_lost", "Timed out, or failed otherwise", lost.len() as f64);
    report.add("overload_recovery_ms", "Until a new caller is served afterwards, ms", recovery);
    report.add("overload_before_mb", "Resident memory before, MB", before);
    report.add("overload_peak_mb", "At its peak, MB", peak_megabytes(daemon.id())?);
    Ok(())
}
