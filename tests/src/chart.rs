//! The Helm chart: installing it, and giving a daemon under test only the rights that it grants.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use http::Method;
use quarterdeck_formats::manifest;
use quarterdeck_tools::{programs, workspace};
use serde_json::{Value, json};

use crate::{Scratch, User, objects, try_eventually};

/// The name of the release, and of its namespace.
pub const RELEASE: &str = "quarterdeck";

/// Runs `helm install`, `upgrade`, `template` or `uninstall`, and returns what it printed.
pub async fn helm(user: &User, verb: &str, values: &Value) -> Result<String> {
    helm_with(user, &[verb], &workspace::root().join("deploy/chart"), values).await
}

/// Like [`helm`], with flags after the verb and with any chart.
pub async fn helm_with(user: &User, args: &[&str], chart: &Path, values: &Value) -> Result<String> {
    let verb = *args.first().context("Helm needs a verb")?;
    let (files, mut helm) = (Scratch::new()?, Command::new(programs::helm()?));
    helm.args(args).args([RELEASE, "--namespace", RELEASE]);
    if verb != "uninstall" {
        helm.arg(chart);
        helm.arg("--values").arg(files.write("values.json", values.to_string())?);
    }
    helm.args((verb == "install").then_some("--create-namespace"));
    for variable in ["HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME", "KUBECACHEDIR"] {
        helm.env(variable, files.path());
    }
    helm.env("KUBECONFIG", user.kubeconfig());
    tokio::task::spawn_blocking(move || quarterdeck_tools::output(&mut helm)).await?
}

/// Makes the chart's roles and bindings for these values, and its objects of some `more` kinds.
/// Returns once the API server goes by them.
pub async fn authorise(admin: &User, values: &Value, more: &[&str]) -> Result<()> {
    let rendered = manifest::parse("the chart", helm(admin, "template", values).await?.as_bytes())?;
    let wanted = |kind: &str| kind.contains("Role") || more.contains(&kind);
    let rendered =
        Vec::from_iter(rendered.into_iter().filter(|it| wanted(&it.kind)).map(|it| it.object));
    for object in &rendered {
        let namespace = object["metadata"]["namespace"].as_str().unwrap_or(RELEASE);
        apply(admin, &objects::namespace(namespace)).await?;
        apply(admin, object).await?;
    }
    for role in
        rendered.iter().filter(|it| it["rules"].is_array() && it["metadata"]["name"] == RELEASE)
    {
        let rule =
            role["rules"].as_array().and_then(|rules| rules.last()).context("a role is empty")?;
        let [verb, group, resource, name] =
            ["verbs", "apiGroups", "resources", "resourceNames"].map(|key| &rule[key][0]);
        let request = json!({"verb": verb, "group": group, "resource": resource, "name": name, "namespace": role["metadata"]["namespace"]});
        try_eventually("the role counts", async || may(admin, RELEASE, &request).await).await?;
    }
    Ok(())
}

/// Whether one of the chart's ServiceAccounts may make a request, given as resource attributes.
pub async fn may(admin: &User, account: &str, request: &Value) -> Result<bool> {
    let spec = json!({"user": format!("system:serviceaccount:{RELEASE}:{account}"), "resourceAttributes": request});
    let review = json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": spec});
    let allowed = admin.create(&review).await?["status"]["allowed"].take();
    ensure!(allowed.is_boolean(), "no verdict came");
    Ok(allowed == true)
}

async fn apply(admin: &User, object: &Value) -> Result<()> {
    let path = admin.path(object).await? + "?fieldManager=chart&force=true";
    admin.send(Method::PATCH, &path, "application/apply-patch+yaml", object).await?;
    Ok(())
}
