//! AdmissionReview, as the API server sends and expects it. Objects stay as the text they came in.

use base64::Engine;
use quarterdeck_runtime::wit::Kind;
use quarterdeck_runtime::wit::admission::{Operation, Request, User};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::call::Call;
use super::outcome::Outcome;

/// A request body may be 3 MiB, and a review holds two objects.
pub const MAX_SIZE: usize = 7 << 20;

const API_VERSION: &str = "admission.k8s.io/v1";

/// What a reply must echo. Without it the API server counts the call as failed, which
/// `failurePolicy: Ignore` turns into an admission.
pub struct Envelope {
    api_version: Option<String>,
    uid: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Review<R> {
    api_version: Option<String>,
    request: R,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WireRequest<'a> {
    #[serde(default)]
    uid: String,
    #[serde(with = "WireOperation")]
    operation: Operation,
    kind: Versioned,
    resource: Versioned,
    sub_resource: Option<String>,
    namespace: Option<String>,
    name: Option<String>,
    user_info: Option<UserInfo>,
    dry_run: Option<bool>,
    #[serde(borrow)]
    object: Option<&'a RawValue>,
    #[serde(borrow)]
    old_object: Option<&'a RawValue>,
    options: Option<Options>,
}

#[derive(Deserialize)]
#[serde(remote = "Operation", rename_all = "UPPERCASE")]
enum WireOperation {
    Create,
    Update,
    Delete,
    Connect,
}

#[derive(Deserialize)]
struct Versioned {
    #[serde(default)]
    group: String,
    version: String,
    #[serde(rename = "kind", alias = "resource")]
    name: String,
}

#[derive(Default, Deserialize)]
struct UserInfo {
    username: Option<String>,
    groups: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Options {
    field_manager: Option<String>,
}

pub fn parse(body: &[u8]) -> serde_json::Result<(Envelope, Call)> {
    let Review::<WireRequest> { api_version, request: wire } = serde_json::from_slice(body)?;
    let given = |text: Option<String>| text.filter(|text| !text.is_empty());
    let user = wire.user_info.unwrap_or_default();
    let Versioned { group, version, name: kind } = wire.kind;
    let request = Request {
        operation: wire.operation,
        kind: Kind {
            api_version: if group.is_empty() { version } else { format!("{group}/{version}") },
            kind,
        },
        api_group: wire.resource.group,
        resource: wire.resource.name,
        subresource: given(wire.sub_resource),
        namespace: given(wire.namespace),
        name: given(wire.name),
        user: User {
            name: user.username.unwrap_or_default(),
            groups: user.groups.unwrap_or_default(),
        },
        dry_run: wire.dry_run.unwrap_or_default(),
        object: wire.object.map(|json| json.get().into()),
        old_object: wire.old_object.map(|json| json.get().into()),
    };
    let field_manager = wire.options.and_then(|options| options.field_manager);
    let call = Call { request: request.into(), version: wire.resource.version, field_manager };
    Ok((Envelope { api_version, uid: wire.uid }, call))
}

/// The envelope of a review that [`parse`] refused, if even that much is there.
pub fn envelope(body: &[u8]) -> Option<Envelope> {
    #[derive(Deserialize)]
    struct OnlyUid {
        uid: String,
    }
    let Review::<OnlyUid> { api_version, request } = serde_json::from_slice(body).ok()?;
    Some(Envelope { api_version, uid: request.uid })
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Reply<'a> {
    api_version: &'a str,
    kind: &'static str,
    response: Response<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Response<'a> {
    uid: &'a str,
    allowed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<Status>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    warnings: &'a [String],
    #[serde(skip_serializing_if = "Option::is_none")]
    patch_type: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch: Option<String>,
}

#[derive(Serialize)]
struct Status {
    code: u16,
    message: String,
}

impl Envelope {
    pub fn reply(&self, outcome: &Outcome) -> serde_json::Result<Vec<u8>> {
        let status =
            outcome.denial().map(|message| Status { code: outcome.status_code(), message });
        let patch = (status.is_none() && !outcome.patch.is_empty())
            .then(|| serde_json::to_vec(&outcome.patch))
            .transpose()?;
        let response = Response {
            uid: &self.uid,
            allowed: status.is_none(),
            status,
            warnings: &outcome.warnings,
            patch_type: patch.as_ref().map(|_| "JSONPatch"),
            patch: patch.map(|json| base64::engine::general_purpose::STANDARD.encode(json)),
        };
        let api_version = self.api_version.as_deref().unwrap_or(API_VERSION);
        serde_json::to_vec(&Reply { api_version, kind: "AdmissionReview", response })
    }
}
