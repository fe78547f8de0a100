//! Talking to the API server as one user, with objects as plain JSON.

use std::collections::HashMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::Arc;

use anyhow::Context;
use futures::{StreamExt, TryStreamExt, stream};
use http::header::{CONTENT_TYPE, WARNING};
use http::{Method, Request};
use kube::config::{KubeConfigOptions, Kubeconfig};
use quarterdeck_tools::programs;
use serde_json::{Value, json};
use tokio::sync::Mutex;

/// Why a request did not succeed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message} (status {status})")]
pub struct Refusal {
    /// The HTTP status, or 0 if no answer came.
    pub status: u16,
    /// The API server's own words.
    pub message: String,
}

impl Refusal {
    fn unanswered(cause: impl Display) -> Self {
        Self { status: 0, message: cause.to_string() }
    }
}

type Result<T = Value, E = Refusal> = std::result::Result<T, E>;

/// One user of a control plane. Nothing is retried.
///
/// Methods find an object by its `apiVersion`, `kind`, name and namespace (`default` if it gives
/// none), so an [`objects::reference`](crate::objects::reference) serves as well as the object.
#[derive(Clone)]
pub struct User {
    name: String,
    kubeconfig: PathBuf,
    client: kube::Client,
    /// What discovery said, by `apiVersion` and `kind`.
    resources: Arc<Mutex<HashMap<(String, String), Value>>>,
}

impl User {
    pub(crate) async fn new(name: &str, kubeconfig: PathBuf) -> anyhow::Result<Self> {
        let file = Kubeconfig::read_from(&kubeconfig)?;
        let options = KubeConfigOptions::default();
        let mut config = kube::Config::from_custom_kubeconfig(file, &options).await?;
        config.proxy_url = None;
        config.default_retry = false;
        let client = config.try_into().with_context(|| format!("making a client for {name}"))?;
        Ok(Self { name: name.to_owned(), kubeconfig, client, resources: Arc::default() })
    }

    /// The name that RBAC and admission see.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// A kubeconfig file for this user.
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// A typed client for this user.
    pub fn client(&self) -> kube::Client {
        self.client.clone()
    }

    /// Runs `kubectl` and returns what it printed, or fails with its error output.
    pub async fn kubectl(&self, args: &[&str]) -> anyhow::Result<String> {
        let mut kubectl = self.kubectl_command(args)?;
        tokio::task::spawn_blocking(move || quarterdeck_tools::output(&mut kubectl)).await?
    }

    /// Runs `kubectl` and returns its status and both outputs.
    pub async fn kubectl_output(&self, args: &[&str]) -> anyhow::Result<Output> {
        let mut kubectl = tokio::process::Command::from(self.kubectl_command(args)?);
        kubectl.output().await.context("running kubectl")
    }

    fn kubectl_command(&self, args: &[&str]) -> anyhow::Result<Command> {
        let mut kubectl = Command::new(programs::kubernetes("kubectl")?);
        kubectl.env("KUBECONFIG", &self.kubeconfig).args(args);
        kubectl.env("KUBECACHEDIR", self.kubeconfig.with_file_name("kubectl-cache"));
        Ok(kubectl)
    }

    /// Creates an object, and returns it as stored.
    pub async fn create(&self, object: &Value) -> Result {
        self.request(Method::POST, &self.collection_path(object).await?, object).await
    }

    /// Creates an object, or replaces the `spec` of the one that exists.
    pub async fn apply_spec(&self, object: &Value) -> Result {
        match self.create(object).await {
            Err(refusal) if refusal.status == 409 => {
                let patch = json!([{"op": "replace", "path": "/spec", "value": object["spec"]}]);
                self.patch(object, &patch).await
            }
            created => created,
        }
    }

    /// Creates many objects, several at a time and in no order.
    pub async fn create_all(&self, objects: impl IntoIterator<Item = Value>) -> Result<()> {
        let create = async |object| self.create(&object).await.map(drop);
        stream::iter(objects).map(create).buffer_unordered(32).try_collect().await
    }

    /// Asks for a creation as a dry run, and returns the object as it would be stored.
    pub async fn dry_run(&self, object: &Value) -> Result {
        Ok(self.dry_run_with_warnings(object).await?.0)
    }

    /// Like [`dry_run`](Self::dry_run), with the `Warning` headers of the answer.
    pub async fn dry_run_with_warnings(&self, object: &Value) -> Result<(Value, Vec<String>)> {
        let path = self.collection_path(object).await? + "?dryRun=All";
        self.send(Method::POST, &path, "application/json", object).await
    }

    /// Reads an object.
    pub async fn get(&self, object: &Value) -> Result {
        self.request(Method::GET, &self.path(object).await?, &Value::Null).await
    }

    /// Lists a kind in every namespace. An empty label selector takes everything.
    pub async fn list(&self, api_version: &str, kind: &str, selector: &str) -> Result<Vec<Value>> {
        let resource = self.resource(api_version, kind).await?;
        let collection = format!("{}/{}", api_path(api_version), text(&resource["name"]));
        let params = kube::api::ListParams::default().labels(selector);
        let request = kube::core::Request::new(collection).list(&params);
        let path = request.map_err(Refusal::unanswered)?.uri().to_string();
        let mut list = self.request(Method::GET, &path, &Value::Null).await?;
        let mut items = list["items"].as_array_mut().map(std::mem::take).unwrap_or_default();
        // The API server leaves these out of a list's items, and the other methods need them.
        for item in &mut items {
            json_patch::merge(item, &json!({"apiVersion": api_version, "kind": kind}));
        }
        Ok(items)
    }

    /// Replaces an object.
    pub async fn replace(&self, object: &Value) -> Result {
        self.request(Method::PUT, &self.path(object).await?, object).await
    }

    /// Applies a JSON Patch if `patch` is an array, and a JSON merge patch otherwise.
    pub async fn patch(&self, object: &Value, patch: &Value) -> Result {
        self.request(Method::PATCH, &self.path(object).await?, patch).await
    }

    /// Deletes an object, with its usual grace period.
    pub async fn delete(&self, object: &Value) -> Result {
        self.request(Method::DELETE, &self.path(object).await?, &Value::Null).await
    }

    /// Reads a subresource, such as `scale`.
    pub async fn get_subresource(&self, object: &Value, name: &str) -> Result {
        self.subresource(Method::GET, object, name, &Value::Null).await
    }

    /// Posts to a subresource, such as `binding` or `eviction`.
    pub async fn create_subresource(&self, object: &Value, name: &str, body: &Value) -> Result {
        self.subresource(Method::POST, object, name, body).await
    }

    /// [Patches](Self::patch) a subresource, such as `status` or `ephemeralcontainers`.
    pub async fn patch_subresource(&self, object: &Value, name: &str, patch: &Value) -> Result {
        self.subresource(Method::PATCH, object, name, patch).await
    }

    async fn subresource(&self, method: Method, of: &Value, name: &str, body: &Value) -> Result {
        self.request(method, &format!("{}/{name}", self.path(of).await?), body).await
    }

    /// Sends any request. A null body sends none.
    pub async fn request(&self, method: Method, path: &str, body: &Value) -> Result {
        let content_type = match method {
            Method::PATCH if body.is_array() => "application/json-patch+json",
            Method::PATCH => "application/merge-patch+json",
            _ => "application/json",
        };
        Ok(self.send(method, path, content_type, body).await?.0)
    }

    pub(crate) async fn send(
        &self,
        method: Method,
        path: &str,
        content_type: &str,
        body: &Value,
    ) -> Result<(Value, Vec<String>)> {
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        let request =
            Request::builder().method(method).uri(path).header(CONTENT_TYPE, content_type);
        let request = request.body(body.into()).map_err(Refusal::unanswered)?;
        let (head, body) =
            self.client.send(request).await.map_err(Refusal::unanswered)?.into_parts();
        let body = body.collect_bytes().await.map_err(Refusal::unanswered)?;
        let body: Value =
            serde_json::from_slice(&body).unwrap_or_else(|_| String::from_utf8_lossy(&body).into());
        if !head.status.is_success() {
            let message = text(body.get("message").unwrap_or(&body)).to_owned();
            return Err(Refusal { status: head.status.as_u16(), message });
        }
        let warnings = head.headers.get_all(WARNING).iter();
        Ok((body, warnings.map(|line| String::from_utf8_lossy(line.as_bytes()).into()).collect()))
    }

    /// The URL path of an object, for [`request`](Self::request).
    pub async fn path(&self, object: &Value) -> Result<String> {
        Ok(format!("{}/{}", self.collection_path(object).await?, text(&object["metadata"]["name"])))
    }

    async fn collection_path(&self, object: &Value) -> Result<String> {
        let api_version = text(&object["apiVersion"]);
        let resource = self.resource(api_version, text(&object["kind"])).await?;
        let (api, plural) = (api_path(api_version), text(&resource["name"]));
        let namespace = object["metadata"]["namespace"].as_str().unwrap_or("default");
        Ok(match resource["namespaced"] == true {
            true => format!("{api}/namespaces/{namespace}/{plural}"),
            false => format!("{api}/{plural}"),
        })
    }

    async fn resource(&self, api_version: &str, kind: &str) -> Result {
        let key = (api_version.to_owned(), kind.to_owned());
        let mut known = self.resources.lock().await;
        if !known.contains_key(&key) {
            let list = self.request(Method::GET, &api_path(api_version), &Value::Null).await?;
            let resources = list["resources"].as_array().into_iter().flatten();
            for resource in resources.filter(|resource| !text(&resource["name"]).contains('/')) {
                let kind = text(&resource["kind"]).to_owned();
                known.insert((api_version.to_owned(), kind), resource.clone());
            }
        }
        let unknown = || Refusal { status: 404, message: format!("no {kind} in {api_version}") };
        known.get(&key).cloned().ok_or_else(unknown)
    }
}

fn api_path(api_version: &str) -> String {
    format!("/{}/{api_version}", if api_version.contains('/') { "apis" } else { "api" })
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
