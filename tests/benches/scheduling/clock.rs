//! Times a scheduler's turn from outside, by watches that cost the API server as little as can be.

use std::io::ErrorKind;
use std::pin::pin;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::{AsyncRead, AsyncReadExt};
use http::{Request, header};
use kube::Client;
use quarterdeck_testbed::figures::cpu_seconds;
use quarterdeck_testbed::{ControlPlane, User};
use tokio::task::JoinSet;

use crate::rounds::Turn;

const LIMIT: Duration = Duration::from_secs(900);

/// Waits for some objects to exist, and notes when the last one did.
pub struct Awaited(JoinSet<Result<Instant>>);

impl Awaited {
    pub async fn bindings(user: &User, namespace: &str, count: usize) -> Result<Self> {
        Self::new(user, format!("{namespace}/pods?fieldSelector=spec.nodeName%21%3D"), count).await
    }

    pub async fn events(user: &User, namespace: &str, reason: &str, count: usize) -> Result<Self> {
        Self::new(user, format!("{namespace}/events?fieldSelector=reason%3D{reason}"), count).await
    }

    /// Returns once the watch is open.
    async fn new(user: &User, path: String, count: usize) -> Result<Self> {
        // Without a version, a watch would wait for a cache that only the next pod brings up to date.
        let path = format!("/api/v1/namespaces/{path}&watch=true&resourceVersion=0");
        let client = user.client();
        let mut frames = watch(&client, &path).await?;
        Ok(Self(JoinSet::from_iter([async move {
            // The API server may end a watch at any time. The next begins with every object.
            while !has_additions(frames, count).await? {
                eprintln!("A watch ended early, so this rate may be too low");
                frames = watch(&client, &path).await?;
            }
            Ok(Instant::now())
        }])))
    }

    pub async fn time(mut self) -> Result<Instant> {
        let ended = tokio::time::timeout(LIMIT, self.0.join_next()).await;
        ended
            .context("the pods were not bound, or their Events were not written")?
            .context("no watch")??
    }
}

async fn watch(client: &Client, path: &str) -> Result<impl AsyncRead + use<>> {
    let request = Request::get(path).header(header::ACCEPT, "application/vnd.kubernetes.protobuf");
    Ok(client.request_stream(request.body(Vec::new())?).await?)
}

/// It reads only the type of each event. Returns false if the watch ends first.
async fn has_additions(frames: impl AsyncRead, count: usize) -> Result<bool> {
    const ADDED: &[u8] = b"\x0a\x05ADDED";
    let (mut frames, mut seen) = (pin!(frames), 0);
    while seen < count {
        let mut length = [0; 4];
        match frames.read_exact(&mut length).await {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(false),
            read => read.context("reading the watch")?,
        }
        let mut frame = vec![0; u32::from_be_bytes(length) as usize];
        frames.read_exact(&mut frame).await?;
        seen += usize::from(frame.starts_with(ADDED));
    }
    Ok(true)
}

/// Counts the processor time of a scheduler, and of the API server and etcd.
pub struct Clock {
    processes: [Vec<u32>; 2],
    before: [f64; 2],
}

impl Clock {
    /// The scheduler is any kube-scheduler that runs, and the process `own`.
    pub fn start(cluster: &ControlPlane, own: Option<u32>) -> Result<Self> {
        let ids = |is_scheduler: bool| {
            let processes = cluster.processes();
            processes
                .filter(move |it| it.name().starts_with("kube-scheduler") == is_scheduler)
                .map(|it| it.id())
        };
        let processes = [ids(true).chain(own).collect(), ids(false).collect()];
        let clock = Self { processes, before: [0.0; 2] };
        Ok(Self { before: clock.used()?, ..clock })
    }

    /// A turn that lasts from `started` until all that is awaited exists.
    pub async fn stop(
        self,
        started: Instant,
        pods: usize,
        awaited: impl IntoIterator<Item = Awaited>,
    ) -> Result<Turn> {
        let mut ended = started;
        for objects in awaited {
            ended = ended.max(objects.time().await?);
        }
        let [cpu_us, servers_us] = self.used()?.map(|seconds| 1e6 * seconds / pods as f64);
        Ok(Turn {
            per_second: pods as f64 / (ended - started).as_secs_f64(),
            cpu_us,
            others: vec![("api_cpu_us", "that of the API server and etcd, µs", servers_us)],
        })
    }

    fn used(&self) -> Result<[f64; 2]> {
        let sum =
            |at: usize| self.processes[at].iter().map(|&id| cpu_seconds(id)).sum::<Result<f64>>();
        Ok([sum(0)? - self.before[0], sum(1)? - self.before[1]])
    }
}
