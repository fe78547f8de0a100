//! The Node Resource Interface of containerd and CRI-O.

pub(crate) mod frames;
mod messages;

use std::convert::Infallible;
use std::path::Path;

use anyhow::{Context, Result, bail};
use prost::Message;
use tokio::net::UnixStream;

use self::frames::{Frame, PLUGIN, REQUEST, RESPONSE, RUNTIME, Wire};
use self::messages as wire;
use super::cpus::{list, parse_list};
use super::ledger::{Container, Need};
use super::pinning::{Change, Pinner};

const CREATE: i32 = 4;
const CREATED: i32 = 5;
const UPDATE: i32 = 8;
const STOP: i32 = 10;
const REMOVE: i32 = 11;
const STOPPED: i32 = 4;

/// A client's calls have odd numbers.
const REGISTRATION: u32 = 1;
/// gRPC's code for an error of no particular kind.
const UNKNOWN: i32 = 2;
const SHARES_PER_CPU: i64 = 1024;

/// Answers one runtime until the connection ends.
pub async fn serve(socket: &Path, pinner: &mut Pinner) -> Result<Infallible> {
    let stream = UnixStream::connect(socket)
        .await
        .with_context(|| format!("connecting to {} (is NRI on?)", socket.display()))?;
    let (mut connection, mut existing) = (Wire::new(stream), wire::Synchronize::default());
    let registration = wire::Registration { name: "quarterdeck".into(), index: "50".into() };
    connection.write(call_runtime(REGISTRATION, "RegisterPlugin", &registration)).await?;
    // Updates that no event could carry. One batch is under way at a time.
    let (mut last_call, mut pushed) = (REGISTRATION, Vec::new());
    loop {
        if pushed.is_empty() && pinner.published.borrow().is_some() {
            pushed = pinner.changes();
            if !pushed.is_empty() {
                last_call = last_call.checked_add(2).context("the call numbers are used up")?;
                let batch = wire::Updates { updates: updates(pushed.clone()), more: false };
                connection.write(call_runtime(last_call, "UpdateContainers", &batch)).await?;
            }
        }
        let Frame { channel, call, body, .. } = connection.read().await?;
        if channel == RUNTIME {
            match wire::Response::decode(&*body)?.status.filter(|status| status.code != 0) {
                Some(status) if call == REGISTRATION => {
                    bail!("the runtime refuses this plugin: {}", status.message)
                }
                Some(status) => tracing::warn!(error = status.message, "cannot update cpusets"),
                None => {}
            }
            // They may have overwritten a later answer, which is then sent again.
            pushed.drain(..).for_each(|change| pinner.observe(change));
            continue;
        }
        let response = match answer(wire::Request::decode(&*body)?, pinner, &mut existing).await {
            Ok(payload) => wire::Response { status: Some(Default::default()), payload },
            Err(error) => {
                let status =
                    wire::Status { code: UNKNOWN, message: format!("quarterdeck: {error:#}") };
                wire::Response { status: Some(status), payload: Vec::new() }
            }
        };
        connection
            .write(Frame { channel: PLUGIN, call, kind: RESPONSE, body: response.encode_to_vec() })
            .await?;
    }
}

fn call_runtime(call: u32, method: &str, payload: &impl Message) -> Frame {
    let request = wire::Request {
        service: "nri.pkg.api.v1alpha1.Runtime".into(),
        method: method.into(),
        payload: payload.encode_to_vec(),
    };
    Frame { channel: RUNTIME, call, kind: REQUEST, body: request.encode_to_vec() }
}

async fn answer(
    request: wire::Request,
    pinner: &mut Pinner,
    existing: &mut wire::Synchronize,
) -> Result<Vec<u8>> {
    let event = || {
        let wire::ContainerEvent { pod, container, new_resources } =
            Message::decode(&*request.payload)?;
        anyhow::Ok((pod.unwrap_or_default(), container.unwrap_or_default(), new_resources))
    };
    let changes = match request.method.as_str() {
        "Configure" => {
            let events =
                [CREATE, CREATED, UPDATE, STOP, REMOVE].iter().map(|event| 1 << (event - 1)).sum();
            return Ok(wire::Subscription { events }.encode_to_vec());
        }
        "Synchronize" => {
            existing.more = false;
            existing.merge(&*request.payload)?;
            if existing.more {
                return Ok(wire::Updates { updates: Vec::new(), more: true }.encode_to_vec());
            }
            let wire::Synchronize { pods, containers, .. } = std::mem::take(existing);
            let known =
                containers.iter().filter(|it| it.state != STOPPED).filter_map(|container| {
                    let pod = pods.iter().find(|pod| pod.id == container.pod_id)?;
                    Some((container.id.clone(), describe(pod, container, resources_of(container))))
                });
            tracing::info!(containers = containers.len(), "connected to the runtime");
            pinner.synchronize(known.collect()).await
        }
        "CreateContainer" => {
            let (pod, container, _) = event()?;
            let mut others = pinner
                .create(container.id.clone(), describe(&pod, &container, resources_of(&container)))
                .await?;
            let own = others.extract_if(.., |change| change.id == container.id).next();
            let linux = own.map(|own| wire::LinuxAdjustment { resources: Some(resources(&own)) });
            return Ok(wire::Created {
                adjustment: Some(wire::Adjustment { linux }),
                updates: updates(others),
            }
            .encode_to_vec());
        }
        "UpdateContainer" => {
            let (pod, container, asked) = event()?;
            let mut resized = describe(&pod, &container, asked.as_ref());
            if asked.as_ref().and_then(shares).is_none() {
                resized.need = describe(&pod, &container, resources_of(&container)).need;
            }
            pinner.update(container.id, resized).await
        }
        "StopContainer" => {
            pinner.release(&event()?.1.id);
            pinner.changes()
        }
        method => {
            let (kind, container) = match method {
                "PostCreateContainer" => (CREATED, event()?.1),
                "RemoveContainer" => (REMOVE, event()?.1),
                "StateChange" => {
                    let change = wire::StateChange::decode(&*request.payload)?;
                    (change.event, change.container.unwrap_or_default())
                }
                _ => Default::default(),
            };
            if kind == REMOVE {
                pinner.release(&container.id);
            } else if kind == CREATED {
                // The runtime drops updates for a container that it is still creating.
                let Container { cpus, mems, .. } =
                    describe(&Default::default(), &container, resources_of(&container));
                pinner.observe(Change { id: container.id, cpus, mems });
            }
            Vec::new()
        }
    };
    Ok(wire::Updates { updates: updates(changes), more: false }.encode_to_vec())
}

fn resources_of(container: &wire::Container) -> Option<&wire::Resources> {
    container.linux.as_ref()?.resources.as_ref()
}

fn shares(resources: &wire::Resources) -> Option<i64> {
    resources.cpu.as_ref()?.shares.as_ref().map(|it| it.value).filter(|&shares| shares > 0)
}

/// The runtime knows only cgroup values, from which the pod's spec has to be told.
fn describe(
    pod: &wire::Pod,
    container: &wire::Container,
    resources: Option<&wire::Resources>,
) -> Container {
    let need = |resources: &wire::Resources| Need {
        cpus: u32::try_from(shares(resources).unwrap_or(0) / SHARES_PER_CPU).unwrap_or(u32::MAX),
        memory: resources
            .memory
            .as_ref()
            .and_then(|it| it.limit.as_ref())
            .map_or(0, |it| it.value.max(0) as u64),
    };
    let parent = pod.linux.as_ref().map_or("", |linux| &linux.cgroup_parent);
    let is_guaranteed = parent.contains("kubepods")
        && !parent.contains("burstable")
        && !parent.contains("besteffort");
    let whole = resources
        .filter(|it| is_guaranteed && shares(it).is_some_and(|it| it % SHARES_PER_CPU == 0));
    let cpu = resources.and_then(|it| it.cpu.clone()).unwrap_or_default();
    Container {
        pod_id: pod.id.clone(),
        namespace: pod.namespace.clone(),
        pod: pod.name.clone(),
        name: container.name.clone(),
        need: whole.map(need),
        pod_need: pod
            .linux
            .as_ref()
            .and_then(|linux| linux.resources.as_ref())
            .map(need)
            .unwrap_or_default(),
        has_huge_pages: resources.is_some_and(|it| it.huge_pages.iter().any(|it| it.limit > 0)),
        cpus: parse_list(&cpu.cpus).unwrap_or_default(),
        mems: parse_list(&cpu.mems).unwrap_or_default(),
        pin: None,
    }
}

fn resources(change: &Change) -> wire::Resources {
    wire::Resources {
        memory: None,
        huge_pages: Vec::new(),
        cpu: Some(wire::Cpu { shares: None, cpus: list(&change.cpus), mems: list(&change.mems) }),
    }
}

/// A container that has just exited must not fail the one that is being created.
fn updates(changes: Vec<Change>) -> Vec<wire::Update> {
    let update = |change: Change| {
        let linux = Some(wire::LinuxUpdate { resources: Some(resources(&change)) });
        wire::Update { id: change.id, linux, ignore_failure: true }
    };
    changes.into_iter().map(update).collect()
}
