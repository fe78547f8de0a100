//! Sends a write whose reply is not wanted, at the least cost to the API server.

use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderValue, Request};
use kube::Client;
use kube::core::Status;
use prost::Message;

const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";
/// The API server always replies with the whole object, and protobuf is its cheapest way to do
/// that. A custom resource comes as JSON.
const ACCEPTED: &str = "application/vnd.kubernetes.protobuf, application/json";
const MAGIC: &[u8] = b"k8s\0";

/// `runtime.Unknown`, around a `metav1.Status`.
#[derive(Message)]
struct Envelope {
    #[prost(message, optional, tag = "2")]
    status: Option<Failure>,
}

#[derive(Clone, PartialEq, Message)]
struct Failure {
    #[prost(string, tag = "3")]
    message: String,
    #[prost(string, tag = "4")]
    reason: String,
}

pub(crate) async fn send(client: &Client, mut request: Request<Vec<u8>>) -> kube::Result<()> {
    request.headers_mut().insert(ACCEPT, HeaderValue::from_static(ACCEPTED));
    let (head, body) = client.send(request.map(Into::into)).await?.into_parts();
    let body = body.collect_bytes().await?;
    if head.status.is_success() {
        return Ok(());
    }
    let status = match head.headers.get(CONTENT_TYPE).is_some_and(|it| it == PROTOBUF) {
        true => decode(&body),
        false => serde_json::from_slice(&body).ok(),
    };
    // A proxy on the way answers in words of its own.
    let status =
        status.unwrap_or_else(|| Status::failure(String::from_utf8_lossy(&body).trim(), ""));
    Err(kube::Error::Api(status.with_code(head.status.as_u16()).boxed()))
}

fn decode(body: &[u8]) -> Option<Status> {
    let Failure { message, reason } = Envelope::decode(body.strip_prefix(MAGIC)?).ok()?.status?;
    Some(Status::failure(&message, &reason))
}
