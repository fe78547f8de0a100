//! Makes the request that the API server would send, of a manifest or of a saved request.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use kube::core::ApiResource;
use serde_json::{Value, json};

use crate::admission::{self, AdmissionRequest, GroupVersionKind, GroupVersionResource, UserInfo};
use crate::manifest::{ADMISSION_REQUEST, Manifest, without_position};

/// Who the audit asks as.
pub const AUDIT_USER: &str = "quarterdeck-audit";

/// What CustomResourceDefinitions say of their kinds, where there is no cluster to ask.
#[derive(Default)]
pub struct Definitions(HashMap<(String, String), Definition>);

struct Definition {
    plural: String,
    is_namespaced: bool,
}

impl Definitions {
    /// Learns from an object, if it is a CustomResourceDefinition.
    pub fn note(&mut self, manifest: &Manifest) {
        let spec = &manifest.object["spec"];
        let names = [&spec["group"], &spec["names"]["kind"], &spec["names"]["plural"]];
        if manifest.kind == "CustomResourceDefinition"
            && let [Some(group), Some(kind), Some(plural)] = names.map(Value::as_str)
        {
            let definition =
                Definition { plural: plural.into(), is_namespaced: spec["scope"] != "Cluster" };
            self.0.insert((group.into(), kind.into()), definition);
        }
    }

    /// A saved request is taken at its word. Anything else is a request to create that object.
    pub fn request_for(&self, manifest: Manifest) -> Result<AdmissionRequest> {
        let size = manifest.object.to_string().len();
        ensure!(size <= admission::MAX_SIZE, "the object is larger than the limit of 7 MiB");
        let Manifest { kind, mut object, .. } = match manifest.kind.as_str() {
            "AdmissionReview" | ADMISSION_REQUEST => manifest,
            _ => return Ok(self.creation(manifest)),
        };
        if kind == ADMISSION_REQUEST {
            complete(&mut object);
            object = json!({"request": object});
        } else if let Some(request) = object.get_mut("request").filter(|it| it.is_object()) {
            complete_kind(request);
        }
        self.read(object).with_context(|| format!("reading the {kind}"))
    }

    fn creation(&self, manifest: Manifest) -> AdmissionRequest {
        let group = &GroupVersionKind::new(&manifest.api_version, &manifest.kind).group;
        let namespace = match self.0.get(&(group.into(), manifest.kind.clone())) {
            Some(it) => {
                it.is_namespaced.then(|| manifest.metadata("namespace").unwrap_or("default"))
            }
            None => manifest.namespace(),
        };
        let (plural, namespace) = (self.plural(group, &manifest.kind), namespace.map(String::from));
        creation(manifest, plural, namespace, "quarterdeck-eval")
    }

    fn read(&self, mut review: Value) -> Result<AdmissionRequest> {
        let request = &mut review["request"];
        ensure!(request.is_object(), "it has no `request`");
        if let Some(kind) = request["kind"]["kind"].as_str()
            && request["resource"].is_null()
        {
            // The kind of any other subresource, such as Scale, is not that of its resource.
            let is_own_kind = matches!(request["subResource"].as_str(), None | Some("" | "status"));
            ensure!(is_own_kind, "it has a `subResource`, so it needs a `resource`");
            let group = request["kind"]["group"].as_str().unwrap_or_default();
            let plural = self.plural(group, kind);
            let version = &request["kind"]["version"];
            request["resource"] = json!({"group": group, "version": version, "resource": plural});
        }
        Ok(admission::parse(review.to_string().as_bytes()).map_err(without_position)?.1)
    }

    /// With no definition, it is formed as those of Kubernetes' own kinds are.
    fn plural(&self, group: &str, kind: &str) -> String {
        match self.0.get(&(group.into(), kind.into())) {
            Some(definition) => definition.plural.clone(),
            None => usual_plural(kind),
        }
    }
}

/// The plural of a kind, formed as those of Kubernetes' own kinds are.
pub fn usual_plural(kind: &str) -> String {
    ApiResource::from_gvk(&kube::core::GroupVersionKind::gvk("", "", kind)).plural
}

/// The reviews in gator's suites often have nothing but an operation and an object.
fn complete_kind(request: &mut Value) {
    let object = ["object", "oldObject"].iter().map(|key| &request[key]).find(|it| it.is_object());
    let named = object.and_then(|it| it["apiVersion"].as_str().zip(it["kind"].as_str()));
    if let Some((api_version, kind)) = named.filter(|_| request["kind"].is_null()) {
        request["kind"] = json!(GroupVersionKind::new(api_version, kind));
        complete(request);
    }
}

/// Requests that are kept as test data leave out what they say elsewhere, and the API server does not.
fn complete(request: &mut Value) {
    let (kind, version) = (request["kind"]["kind"].clone(), &request["kind"]["version"]);
    let api_version = match (request["kind"]["group"].as_str(), version.as_str()) {
        (Some(group), Some(version)) if !group.is_empty() => format!("{group}/{version}").into(),
        _ => version.clone(),
    };
    let operation = match (request["oldObject"].is_object(), request["object"].is_object()) {
        (true, true) => "UPDATE",
        (true, false) => "DELETE",
        (false, _) => "CREATE",
    };
    let mut implied = vec![("operation", operation.into())];
    for key in ["object", "oldObject"] {
        let Some(object) = request.get_mut(key).and_then(Value::as_object_mut) else { continue };
        object.entry("apiVersion").or_insert_with(|| api_version.clone());
        object.entry("kind").or_insert_with(|| kind.clone());
        let metadata = object.entry("metadata").or_insert_with(|| json!({}));
        implied.extend(
            ["name", "namespace"]
                .map(|field| (field, metadata.get(field).cloned().unwrap_or_default())),
        );
    }
    for (field, value) in implied {
        if request[field].is_null() {
            request[field] = value;
        }
    }
}

/// A request by `user` to create an object, as one of these `resource`s.
pub fn creation(
    mut manifest: Manifest,
    resource: String,
    namespace: Option<String>,
    user: &str,
) -> AdmissionRequest {
    // The API server sends `metadata` even if the manifest has none.
    let metadata = &mut manifest.object["metadata"];
    if metadata.is_null() {
        *metadata = json!({});
    }
    if let (Some(namespace), Some(metadata)) = (&namespace, metadata.as_object_mut()) {
        metadata.insert("namespace".into(), namespace.as_str().into());
    }
    let kind = GroupVersionKind::new(&manifest.api_version, &manifest.kind);
    let (username, groups) = (user.into(), vec!["system:authenticated".into()]);
    AdmissionRequest {
        resource: GroupVersionResource {
            group: kind.group.clone(),
            version: kind.version.clone(),
            resource,
        },
        kind,
        name: manifest.metadata("name").map(String::from),
        namespace,
        user_info: UserInfo { username, groups, ..UserInfo::default() },
        object: Some(manifest.object.to_string()),
        ..AdmissionRequest::default()
    }
}

#[cfg(test)]
mod tests {
    use crate::admission::Operation;
    use crate::manifest;

    use super::*;

    /// The request for the last of the documents.
    fn request(yaml: &str) -> Result<AdmissionRequest> {
        let (mut manifests, mut definitions) =
            (manifest::parse("f", yaml.as_bytes())?, Definitions::default());
        manifests.iter().for_each(|it| definitions.note(it));
        definitions.request_for(manifests.pop().unwrap())
    }

    fn object(request: &AdmissionRequest) -> Value {
        serde_json::from_str(request.object.as_ref().unwrap()).unwrap()
    }

    #[test]
    fn a_manifest_without_metadata_gets_what_the_api_server_would_send() {
        for (kind, metadata) in [("Pod", json!({"namespace": "default"})), ("Node", json!({}))] {
            let request = request(&format!("{{apiVersion: v1, kind: {kind}}}")).unwrap();
            assert_eq!(object(&request)["metadata"], metadata);
        }
    }

    #[test]
    fn a_bare_request_gets_what_it_only_implies() {
        let made = request(
            "kind: {group: networking.k8s.io, version: v1, kind: Ingress}
object: {metadata: {name: web, namespace: shop}}
oldObject: {}",
        )
        .unwrap();
        assert_eq!(
            (&*made.resource.group, &*made.resource.resource),
            ("networking.k8s.io", "ingresses")
        );
        assert_eq!((made.namespace.as_deref(), made.name.as_deref()), (Some("shop"), Some("web")));
        assert_eq!(made.operation, Operation::Update);
        assert_eq!(object(&made)["apiVersion"], "networking.k8s.io/v1");
    }

    #[test]
    fn the_resource_of_a_subresource_is_never_guessed() {
        let scale = "kind: {group: autoscaling, version: v1, kind: Scale}\nsubResource: scale";
        assert_eq!(
            format!("{:#}", request(scale).unwrap_err()),
            "reading the AdmissionRequest: it has a `subResource`, so it needs a `resource`"
        );
        let resource = "resource: {group: apps, version: v1, resource: deployments}";
        assert_eq!(
            request(&format!("{scale}\n{resource}")).unwrap().resource.resource,
            "deployments"
        );
    }

    #[test]
    fn a_request_of_the_wrong_shape_is_an_error() {
        let review = "apiVersion: admission.k8s.io/v1\nkind: AdmissionReview\n";
        for yaml in [review, &format!("{review}request: a"), "kind: {}\nobject: {metadata: a}"] {
            assert!(request(yaml).is_err(), "{yaml}");
        }
    }
}
