//! AdmissionReview, as the API server sends and expects it. Objects stay the text that they came as.

use std::borrow::Cow;
use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use crate::Labels;
use crate::config::or_default;
use crate::text::one_line;

/// The largest review, in bytes. An object may be 3 MiB, and a review holds two.
pub const MAX_SIZE: usize = 7 << 20;

const API_VERSION: &str = "admission.k8s.io/v1";

/// Every field of `admission.k8s.io/v1`'s AdmissionRequest. The fields that only plugins read stay
/// JSON text.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
#[allow(missing_docs, reason = "Kubernetes' own fields")]
pub struct AdmissionRequest {
    #[serde(default)]
    pub uid: String,
    pub kind: GroupVersionKind,
    pub resource: GroupVersionResource,
    #[serde(default, deserialize_with = "unless_empty")]
    pub sub_resource: Option<String>,
    pub request_kind: Option<Box<RawValue>>,
    pub request_resource: Option<Box<RawValue>>,
    pub request_sub_resource: Option<Box<RawValue>>,
    #[serde(default, deserialize_with = "unless_empty")]
    pub name: Option<String>,
    #[serde(default, deserialize_with = "unless_empty")]
    pub namespace: Option<String>,
    pub operation: Operation,
    #[serde(default, deserialize_with = "or_default")]
    pub user_info: UserInfo,
    #[serde(default, deserialize_with = "json_text")]
    pub object: Option<String>,
    #[serde(default, deserialize_with = "json_text")]
    pub old_object: Option<String>,
    #[serde(default, deserialize_with = "or_default")]
    pub dry_run: bool,
    pub options: Option<Box<RawValue>>,
    /// For the pod that a template stands for, the kind and the name of the workload.
    #[serde(skip)]
    pub workload: Option<Box<(String, String)>>,
    /// Whether this is an object that nobody is creating, as gator reviews one.
    #[serde(skip)]
    pub lacks_operation: bool,
}

/// What a request does to its object.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, Serialize, clap::ValueEnum)]
#[serde(rename_all = "UPPERCASE")]
#[allow(missing_docs, reason = "Kubernetes' own words")]
pub enum Operation {
    #[default]
    Create,
    Update,
    Delete,
    Connect,
}

/// The type of an object.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, Serialize)]
#[allow(missing_docs, reason = "Kubernetes' own fields")]
pub struct GroupVersionKind {
    #[serde(default)]
    pub group: String,
    pub version: String,
    #[serde(alias = "resource")]
    pub kind: String,
}

/// The resource that a request is addressed to.
#[derive(Debug, Clone, Default, Deserialize, Serialize)]
#[allow(missing_docs, reason = "Kubernetes' own fields")]
pub struct GroupVersionResource {
    #[serde(default)]
    pub group: String,
    pub version: String,
    #[serde(alias = "kind")]
    pub resource: String,
}

/// Who made a request.
#[derive(Debug, Clone, Default, Deserialize, Serialize)]
#[serde(default)]
#[allow(missing_docs, reason = "Kubernetes' own fields")]
pub struct UserInfo {
    #[serde(deserialize_with = "or_default")]
    pub username: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uid: Option<Box<RawValue>>,
    #[serde(deserialize_with = "or_default")]
    pub groups: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub extra: Option<Box<RawValue>>,
}

fn unless_empty<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    Ok(Option::<String>::deserialize(deserializer)?.filter(|text| !text.is_empty()))
}

fn json_text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    let json = Option::<Box<RawValue>>::deserialize(deserializer)?;
    Ok(json.map(|json| Box::<str>::from(json).into()))
}

impl GroupVersionKind {
    /// The type that a manifest with this `apiVersion` and `kind` has.
    pub fn new(api_version: &str, kind: &str) -> Self {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        Self { group: group.into(), version: version.into(), kind: kind.into() }
    }

    /// The group and the version, as a manifest has them.
    pub fn api_version(&self) -> String {
        let Self { group, version, .. } = self;
        if group.is_empty() { version.clone() } else { format!("{group}/{version}") }
    }
}

impl AdmissionRequest {
    /// The labels of the object and of the old object, for each of the two that is present.
    pub fn labels(&self) -> impl Iterator<Item = serde_json::Result<Labels>> {
        #[derive(Deserialize)]
        struct Object {
            metadata: Option<Metadata>,
        }

        #[derive(Deserialize)]
        struct Metadata {
            #[serde(default)]
            labels: Labels,
        }

        [&self.object, &self.old_object].into_iter().flatten().filter_map(|json| {
            let object = serde_json::from_str::<Object>(json);
            object.map(|object| Some(object.metadata?.labels)).transpose()
        })
    }

    /// The request as the API server writes it. An absent field is left out, since Kubewarden's
    /// SDK fails on a null.
    pub fn to_json(&self) -> String {
        fn text<'a>(value: &impl Serialize) -> Option<Cow<'a, str>> {
            serde_json::to_string(value).ok().map(Cow::Owned)
        }
        fn raw(value: &Option<Box<RawValue>>) -> Option<Cow<'_, str>> {
            value.as_ref().map(|it| it.get().into())
        }
        let fields = [
            ("uid", text(&self.uid)),
            ("kind", text(&self.kind)),
            ("resource", text(&self.resource)),
            ("subResource", self.sub_resource.as_ref().and_then(text)),
            ("requestKind", raw(&self.request_kind).or_else(|| text(&self.kind))),
            ("requestResource", raw(&self.request_resource).or_else(|| text(&self.resource))),
            ("requestSubResource", raw(&self.request_sub_resource)),
            ("name", self.name.as_ref().and_then(text)),
            ("namespace", self.namespace.as_ref().and_then(text)),
            ("operation", if self.lacks_operation { text(&"") } else { text(&self.operation) }),
            ("userInfo", text(&self.user_info)),
            ("object", self.object.as_deref().map(Cow::from)),
            ("oldObject", self.old_object.as_deref().map(Cow::from)),
            ("dryRun", text(&self.dry_run)),
            ("options", raw(&self.options)),
        ];
        // Joined by hand, since serde_json would scan the objects again to take them as raw values.
        let mut json = String::new();
        for (key, value) in &fields {
            if let Some(value) = value {
                json.extend([if json.is_empty() { "{\"" } else { ",\"" }, key, "\":", value]);
            }
        }
        json + "}"
    }

    /// What the client calls itself in `options`.
    pub fn field_manager(&self) -> Option<String> {
        let options: serde_json::Value = serde_json::from_str(self.options.as_ref()?.get()).ok()?;
        options["fieldManager"].as_str().map(String::from)
    }

    /// Whether the object is a Namespace.
    pub fn is_for_a_namespace(&self) -> bool {
        self.resource.group.is_empty() && self.resource.resource == "namespaces"
    }

    /// The namespace that the object is in or, for a Namespace, its own name.
    pub fn affected_namespace(&self) -> Option<&str> {
        if self.is_for_a_namespace() { &self.name } else { &self.namespace }.as_deref()
    }
}

/// The object, for people: `Pod shop/web`.
impl fmt::Display for AdmissionRequest {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let namespace = self.namespace.as_ref().filter(|_| !self.is_for_a_namespace());
        let prefix = namespace.map(|namespace| format!("{namespace}/")).unwrap_or_default();
        let name = self.name.as_deref().unwrap_or("(unnamed)");
        formatter.write_str(&one_line(&format!("{} {prefix}{name}", self.kind.kind), 600))
    }
}

/// What a reply must echo. Without the uid, the API server counts the call as failed, which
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

/// Reads the body of a call to a webhook.
pub fn parse(body: &[u8]) -> serde_json::Result<(Envelope, AdmissionRequest)> {
    let Review::<AdmissionRequest> { api_version, request } = serde_json::from_slice(body)?;
    Ok((Envelope { api_version, uid: request.uid.clone() }, request))
}

/// The envelope of a review that [`parse`] refused, if the review at least has a uid.
pub fn envelope(body: &[u8]) -> Option<Envelope> {
    #[derive(Deserialize)]
    struct OnlyUid {
        uid: String,
    }
    let Review::<OnlyUid> { api_version, request } = serde_json::from_slice(body).ok()?;
    Some(Envelope { api_version, uid: request.uid })
}

/// A webhook's answer. The default allows the request.
#[derive(Default)]
pub struct Response<'a> {
    /// Why the request is refused.
    pub denial: Option<Status>,
    /// For the client.
    pub warnings: &'a [String],
    /// A JSON Patch, which is left out of a denial.
    pub patch: Option<Vec<u8>>,
}

/// What a refused client is told.
#[derive(Serialize)]
pub struct Status {
    /// The HTTP status.
    pub code: u16,
    /// The reason.
    pub message: String,
}

impl Envelope {
    /// The body of the reply.
    pub fn reply(&self, response: Response) -> serde_json::Result<Vec<u8>> {
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Reply<'a> {
            api_version: &'a str,
            kind: &'static str,
            response: Fields<'a>,
        }

        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Fields<'a> {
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

        let Response { denial, warnings, patch } = response;
        let patch = patch.filter(|_| denial.is_none());
        let response = Fields {
            uid: &self.uid,
            allowed: denial.is_none(),
            status: denial,
            warnings,
            patch_type: patch.as_ref().map(|_| "JSONPatch"),
            patch: patch.map(|json| BASE64_STANDARD.encode(json)),
        };
        let api_version = self.api_version.as_deref().unwrap_or(API_VERSION);
        serde_json::to_vec(&Reply { api_version, kind: "AdmissionReview", response })
    }
}
