//! Which NUMA nodes hold the devices that the kubelet has given a pod, from its podresources API.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::http::{Request, header};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Bytes;
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;
use tokio::net::UnixStream;
use tokio::task::JoinSet;

use super::cpus::Ids;
use super::ledger::Container;

/// The runtime waits 2 s for the whole decision.
const TIMEOUT: Duration = Duration::from_millis(500);
const MAX_REPLY: usize = 16 << 20;
/// A flag for compression, and a length. It is also the whole of an empty request.
const GRPC_PREFIX: [u8; 5] = [0; 5];

#[derive(Message)]
pub struct Pods {
    #[prost(message, repeated, tag = "1")]
    pods: Vec<Pod>,
}

#[derive(Message)]
struct Pod {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    namespace: String,
    #[prost(message, repeated, tag = "3")]
    containers: Vec<Holder>,
}

#[derive(Message)]
struct Holder {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(message, repeated, tag = "2")]
    devices: Vec<Devices>,
}

#[derive(Message)]
struct Devices {
    #[prost(string, tag = "1")]
    resource_name: String,
    #[prost(message, optional, tag = "3")]
    topology: Option<Nodes>,
}

#[derive(Message)]
struct Nodes {
    #[prost(message, repeated, tag = "1")]
    nodes: Vec<Node>,
}

#[derive(Message)]
struct Node {
    #[prost(int64, tag = "1")]
    id: i64,
}

impl Pods {
    pub async fn list(kubelet_dir: &Path) -> Result<Self> {
        let socket = kubelet_dir.join("pod-resources/kubelet.sock");
        let call = async {
            let stream = TokioIo::new(UnixStream::connect(&socket).await?);
            let (mut sender, connection) =
                hyper::client::conn::http2::handshake(TokioExecutor::new(), stream).await?;
            let _driver = JoinSet::from_iter([connection]);
            let request = Request::post("http://localhost/v1.PodResourcesLister/List")
                .header(header::CONTENT_TYPE, "application/grpc")
                .header(header::TE, "trailers")
                .body(Full::new(Bytes::from_static(&GRPC_PREFIX)))?;
            let body = Limited::new(sender.send_request(request).await?.into_body(), MAX_REPLY);
            let reply = body.collect().await.map_err(anyhow::Error::from_boxed)?.to_bytes();
            anyhow::Ok(Self::decode(
                reply.get(GRPC_PREFIX.len()..).context("the kubelet refused")?,
            )?)
        };
        let answer =
            tokio::time::timeout(TIMEOUT, call).await.context("no answer in time").flatten();
        answer.with_context(|| format!("asking {}", socket.display()))
    }

    /// By resource, for one container or for its whole pod.
    pub fn devices_of(&self, container: &Container, whole_pod: bool) -> BTreeMap<String, Ids> {
        let pods = self
            .pods
            .iter()
            .filter(|pod| pod.namespace == container.namespace && pod.name == container.pod);
        let holders = pods
            .flat_map(|pod| &pod.containers)
            .filter(|it| whole_pod || it.name == container.name);
        let mut by_resource = BTreeMap::<_, Ids>::new();
        for devices in holders.flat_map(|holder| &holder.devices) {
            for id in devices
                .topology
                .iter()
                .flat_map(|it| &it.nodes)
                .filter_map(|it| u32::try_from(it.id).ok())
            {
                by_resource.entry(devices.resource_name.clone()).or_default().insert(id);
            }
        }
        by_resource
    }
}
