//! Talking to the API server.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use k8s_openapi::api::core::v1;
use kube::api::{
    ApiResource, DeleteParams, DynamicObject, GetParams, Patch, PatchParams, PostParams,
    Preconditions,
};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::core::Request;
use kube::{Client, Resource};
use quarterdeck_cluster::Key;
use quarterdeck_formats::proxy;
use serde::Serialize;
use serde_json::{Value, json};

use crate::write;

/// For a request about one object.
pub const TIMEOUT: Duration = Duration::from_secs(30);

/// Marks the daemon's own writes.
pub const FIELD_MANAGER: &str = "quarterdeck";

/// Connects as a kubeconfig says or, without one, as kubectl or a pod would.
pub async fn connect(kubeconfig: Option<&Path>) -> Result<Client> {
    let mut config = match kubeconfig {
        Some(path) => {
            let read = async {
                let file = Kubeconfig::read_from(path)?;
                kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await
            };
            read.await.with_context(|| format!("reading the kubeconfig {}", path.display()))?
        }
        // Its error is a chain that says the same thing three times.
        None => kube::Config::infer().await.map_err(|error| {
            let cause = std::error::Error::source(&error).map(ToString::to_string);
            anyhow!("finding a cluster (see --kubeconfig): {}", cause.unwrap_or(error.to_string()))
        })?,
    };
    config.proxy_url = match own_proxy(kubeconfig) {
        Some(url) => Some(url.parse().context("reading the kubeconfig's proxy-url")?),
        None => proxy::from_env(&config.cluster_url)?,
    };
    Client::try_from(config).context("making the Kubernetes client")
}

/// The `proxy-url` of the current cluster, which applies whatever the environment says.
fn own_proxy(kubeconfig: Option<&Path>) -> Option<String> {
    let file = kubeconfig.map_or_else(Kubeconfig::read, Kubeconfig::read_from).ok()?;
    let context =
        file.contexts.iter().find(|it| Some(&it.name) == file.current_context.as_ref())?;
    let name = &context.context.as_ref()?.cluster;
    let cluster = file.clusters.iter().find(|it| it.name == *name)?.cluster.as_ref()?;
    cluster.proxy_url.clone().filter(|url| !url.is_empty())
}

/// Whether the cluster serves a kind. `api_version` has a group.
pub async fn serves(client: &Client, api_version: &str, kind: &str) -> Result<bool> {
    let kinds = kinds(client, api_version)
        .await
        .with_context(|| format!("looking up {api_version} {kind}"))?;
    Ok(kinds.iter().any(|it| it == kind))
}

/// The kinds that the cluster serves in one version of an API group.
pub async fn kinds(client: &Client, api_version: &str) -> Result<Vec<String>> {
    let listed = async {
        match client.list_api_group_resources(api_version).await {
            Err(error) if status_code(&error) == Some(404) => Ok(Vec::new()),
            list => Ok(list?.resources.into_iter().map(|it| it.kind).collect()),
        }
    };
    answered(listed).await
}

/// For every create and replace.
pub fn own_write() -> PostParams {
    PostParams { field_manager: Some(FIELD_MANAGER.into()), ..PostParams::default() }
}

/// What went wrong, without the client's layers around it.
pub fn cause(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message.clone(),
        other => other.to_string(),
    }
}

/// Waits for one request, and makes a plain error of whatever goes wrong.
pub async fn answered<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T> {
    answered_within(TIMEOUT, request).await
}

/// [`answered`], with another time limit.
pub async fn answered_within<T>(
    limit: Duration,
    request: impl Future<Output = kube::Result<T>>,
) -> Result<T> {
    let answer = tokio::time::timeout(limit, request)
        .await
        .ok()
        .context("the API server does not answer")?;
    answer.map_err(|error| anyhow!(cause(&error)))
}

/// The HTTP status, if the API server answered.
pub fn status_code(error: &kube::Error) -> Option<u16> {
    match error {
        kube::Error::Api(status) => Some(status.code),
        _ => None,
    }
}

/// Takes some HTTP statuses for success.
pub async fn ignoring(
    codes: &[u16],
    request: impl Future<Output = kube::Result<()>>,
) -> kube::Result<()> {
    match request.await {
        Err(error) if status_code(&error).is_some_and(|it| codes.contains(&it)) => Ok(()),
        other => other,
    }
}

/// Whether the API server turned a request down, so that it had no effect and would not on a
/// second try.
pub fn is_refusal(error: &kube::Error) -> bool {
    status_code(error).is_some_and(|code| (400..500).contains(&code) && code != 429)
}

/// One object. Unlike [`kube::Api`], this parses no reply that is not wanted, and never hangs.
pub struct Target {
    collection: Request,
    name: String,
}

impl Target {
    /// An object of one of Kubernetes' own kinds.
    pub fn of<K: Resource<DynamicType = ()>>(key: &Key) -> Self {
        Self::of_kind(&ApiResource::erase::<K>(&()), key)
    }

    /// An object of any kind. An empty namespace stands for none.
    pub fn of_kind(kind: &ApiResource, key: &Key) -> Self {
        let namespace = Some(&*key.namespace).filter(|it| !it.is_empty());
        let collection = Request::new(DynamicObject::url_path(kind, namespace));
        Self { collection, name: key.name.to_string() }
    }

    /// A Pod.
    pub fn pod(key: &Key) -> Self {
        Self::of::<v1::Pod>(key)
    }

    /// A ConfigMap.
    pub fn config_map(key: &Key) -> Self {
        Self::of::<v1::ConfigMap>(key)
    }

    /// A Node.
    pub fn node(name: &str) -> Self {
        Self::of::<v1::Node>(&Key::new(None, name))
    }

    /// A server-side apply that takes over conflicting fields.
    pub async fn apply(&self, client: &Client, object: &Value) -> kube::Result<()> {
        let (params, patch) = (PatchParams::apply(FIELD_MANAGER).force(), Patch::Apply(object));
        send(client, self.collection.patch(&self.name, &params, &patch)).await
    }

    /// Reads the object.
    pub async fn get(&self, client: &Client) -> kube::Result<Value> {
        let request = self.collection.get(&self.name, &GetParams::default());
        in_time(client.request(request.map_err(kube::Error::BuildRequest)?)).await
    }

    /// Creates the object.
    pub async fn create(&self, client: &Client, object: &impl Serialize) -> kube::Result<()> {
        let body = serde_json::to_vec(object).map_err(kube::Error::SerdeError)?;
        send(client, self.collection.create(&own_write(), body)).await
    }

    /// Creates a subresource, such as `binding`.
    pub async fn post(&self, client: &Client, subresource: &str, body: &Value) -> kube::Result<()> {
        let body = body.to_string().into();
        let request =
            self.collection.create_subresource(subresource, &self.name, &own_write(), body);
        send(client, request).await
    }

    /// Deletes the object.
    pub async fn delete(&self, client: &Client) -> kube::Result<()> {
        send(client, self.collection.delete(&self.name, &DeleteParams::default())).await
    }

    /// Deletes the object, unless another one has taken its name.
    pub async fn delete_if_uid(&self, client: &Client, uid: &str) -> kube::Result<()> {
        let preconditions = Preconditions { uid: Some(uid.into()), resource_version: None };
        let params = DeleteParams::default().preconditions(preconditions);
        send(client, self.collection.delete(&self.name, &params)).await
    }

    /// A JSON merge patch.
    pub async fn patch(&self, client: &Client, patch: &Value) -> kube::Result<()> {
        send(client, self.collection.patch(&self.name, &own_patch(), &Patch::Merge(patch))).await
    }

    /// Replaces the `status` of a custom resource, unless the object has changed since `version`.
    pub async fn replace_status(
        &self,
        client: &Client,
        version: &str,
        status: &Value,
    ) -> kube::Result<()> {
        // A merge patch could remove no key that it does not know of.
        let patch = json!([
            {"op": "replace", "path": "/metadata/resourceVersion", "value": version},
            {"op": "add", "path": "/status", "value": status},
        ]);
        let patch = serde_json::from_value(patch).map_err(kube::Error::SerdeError)?;
        self.patch_status(client, &Patch::Json(patch)).await
    }

    /// Patches the `status` subresource. A custom resource takes no strategic merge patch.
    pub async fn patch_status(&self, client: &Client, patch: &Patch<&Value>) -> kube::Result<()> {
        let request = self.collection.patch_subresource("status", &self.name, &own_patch(), patch);
        send(client, request).await
    }
}

fn own_patch() -> PatchParams {
    // By default the API server would look for unknown fields, only to send a warning that nobody reads.
    PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..PatchParams::default() }
        .validation_ignore()
}

async fn send(
    client: &Client,
    request: Result<http::Request<Vec<u8>>, kube::core::request::Error>,
) -> kube::Result<()> {
    in_time(write::send(client, request.map_err(kube::Error::BuildRequest)?)).await
}

async fn in_time<T>(reply: impl Future<Output = kube::Result<T>>) -> kube::Result<T> {
    tokio::time::timeout(TIMEOUT, reply).await.map_err(|late| kube::Error::Service(late.into()))?
}
