//! As files: `eval`, `check`, `test`, `migrate`, and a daemon on saved objects.

use std::fs;

use anyhow::Result;
use quarterdeck_testbed::{Daemon, PluginDir, Scratch, eventually, objects};
use serde_json::{Value, json};

use super::{constraint, example, objects_in, template};
use crate::commands::{Ran, quarterdeck};
use crate::probe::refusal;

/// Runs a command beside the folder `p`, whose one file has these objects.
fn with(policies: &[Value], args: &str, stdin: &Value) -> Result<Ran> {
    let files = Scratch::new()?;
    fs::create_dir(files.path().join("p"))?;
    files.write("p/any name.json", json!(policies).to_string())?;
    files.write(
        "objects.json",
        json!([objects::merged(
            objects::namespace("default"),
            &json!({"metadata": {"labels": {"tier": "gold"}}})
        )])
        .to_string(),
    )?;
    let stdin = if stdin.is_null() { String::new() } else { stdin.to_string() };
    quarterdeck(files.path(), &Vec::from_iter(args.split(' ')), &stdin)
}

fn verdict(policies: &[Value], flags: &str) -> Result<Value> {
    let ran = with(
        policies,
        &format!("eval admission --plugins p --objects objects.json -o json{flags}"),
        &objects::pod("web"),
    )?;
    assert_ne!(ran.status, 2, "{}", ran.stderr);
    Ok(ran.lines().remove(0))
}

#[test]
fn the_example_passes_its_suite_and_a_wrong_assertion_shows_the_violations() -> Result<()> {
    let ran = quarterdeck(&example(""), &["test", "./..."], "")?;
    assert!(
        ran.status == 0 && ran.stdout.ends_with("4 of 4 passed\n"),
        "{}{}",
        ran.stdout,
        ran.stderr
    );

    let (files, policy) = (Scratch::new()?, example("policies/required-labels.yaml"));
    let case = json!({"name": "c", "object": example("tests/pod.yaml"), "assertions": [{"violations": "no"}]});
    let tests = json!([
        {"name": "wrong", "template": policy, "constraint": policy, "cases": [case]},
        {"name": "valid", "template": policy, "constraint": policy, "invalid": true},
        {"name": "skipped", "skip": true, "cases": [{}]},
    ]);
    files.write(
        "s.yaml",
        json!({"apiVersion": "test.gatekeeper.sh/v1alpha1", "kind": "Suite", "tests": tests})
            .to_string(),
    )?;
    let ran = quarterdeck(files.path(), &["test", "s.yaml"], "")?;
    assert_eq!(ran.status, 1);
    for text in [
        "expected 0 violations, found 2",
        "violation: web needs the label app",
        "the Constraint is valid",
        "0 of 2 passed",
    ] {
        assert!(ran.stdout.contains(text), "{}", ran.stdout);
    }
    Ok(())
}

#[test]
fn eval_words_denials_as_gatekeeper_and_takes_saved_objects_as_the_inventory() -> Result<()> {
    let args = "eval admission --plugins policies --objects tests/inventory.yaml -o json tests/pod.yaml tests/deployment.yaml tests/service.yaml";
    let lines = quarterdeck(&example(""), &Vec::from_iter(args.split(' ')), "")?.lines();
    let mut denials = Vec::from_iter(lines[0]["message"].as_str().unwrap().lines());
    denials.sort();
    assert_eq!(
        denials,
        [
            "[pods-have-owners] web needs the label app",
            "[pods-have-owners] web needs the label team"
        ]
    );
    assert_eq!(
        lines[1]["message"],
        "[pods-have-owners] [Implied by deployments] web-pod needs the label team"
    );
    assert_eq!(
        (&lines[2]["allowed"], &lines[2]["warnings"]),
        (&json!(true), &json!(["[unique-ports] cart has the ports {80} too"]))
    );
    Ok(())
}

#[test]
fn each_action_has_its_mode_and_one_name_may_serve_two_kinds() -> Result<()> {
    let scoped = |point| json!({"enforcementAction": "scoped", "scopedEnforcementActions": [{"action": "deny", "enforcementPoints": [{"name": point}]}]});
    let gold = |tier| json!({"match": {"namespaceSelector": {"matchLabels": {"tier": tier}}}});
    let policies = [
        template("A", r#"msg := "no""#),
        template("B", r#"msg := input.review.namespaceObject.metadata.labels.tier"#),
        constraint("A", "same", &json!({"enforcementAction": "dryrun"})),
        constraint("B", "same", &json!({"enforcementAction": "warn"})),
        constraint("A", "audited", &scoped("audit.gatekeeper.sh")),
        constraint("A", "everywhere", &scoped("*")),
        constraint("A", "gold", &gold("gold")),
        constraint("A", "lead", &gold("lead")),
    ];
    let verdict = verdict(&policies, "")?;
    assert_eq!(verdict["message"], "[everywhere] no\n[gold] no");
    assert_eq!(verdict["warnings"], json!(["[same] gold"]));
    assert_eq!(verdict["monitored"], json!(["a.same would deny: no", "audited would deny: no"]));
    Ok(())
}

#[test]
fn rego_sees_the_given_user_and_operation_and_the_hosts_builtins() -> Result<()> {
    let mut seeing = template(
        "A",
        r#"r := input.review
        msg := sprintf("%v %v %v %v %v %v", [r.operation, r.userInfo.username, r.userInfo.groups, r.object.metadata.name,
            [replace("ab", "", ""), replace("ab", "", "-"), replace("ab", "a", "")], strings.any_prefix_match("ab", {"a"})])"#,
    );
    seeing["spec"]["targets"][0]["operations"] = json!(["DELETE"]);
    let policies = [seeing, constraint("A", "a", &json!({}))];
    assert_eq!(verdict(&policies, "")?["allowed"], true);
    assert_eq!(
        verdict(&policies, " --as ann --as-group ops --operation delete")?["message"],
        r#"[a] DELETE ann ["ops", "system:authenticated"] web ["ab", "-a-b-", "b"] true"#
    );
    Ok(())
}

#[test]
fn rego_is_held_to_the_limits_of_any_plugin() -> Result<()> {
    for (body, cause) in [
        (
            "r := numbers.range(1, 5000); msg := [1 | r[_] + r[_] + r[_] == 0][0]",
            ["time", "memory"],
        ),
        ("msg := count(numbers.range(1, 100000000))", ["memory", "memory"]),
    ] {
        let message =
            verdict(&[template("A", body), constraint("A", "a", &json!({}))], "")?["message"]
                .to_string();
        assert!(
            message.contains("a: failed closed") && cause.iter().any(|it| message.contains(it)),
            "{message}"
        );
    }
    Ok(())
}

#[test]
fn what_cannot_run_is_refused_at_load_by_name_and_migrate_lists_it() -> Result<()> {
    let mut cel = template("Cel", "");
    cel["spec"]["targets"][0] = json!({"target": "admission.k8s.gatekeeper.sh", "code": [{"engine": "K8sNativeValidation", "source": {"validations": []}}]});
    let mut typed = template("Typed", r#"msg := "no""#);
    typed["spec"]["crd"]["spec"]["validation"] =
        json!({"openAPIV3Schema": {"properties": {"n": {"type": "integer"}}}});
    let policies = [
        cel,
        typed,
        template("Net", r#"msg := http.send({"method": "get", "url": input.parameters.url}).body"#),
        template("Slip", "msg := unknown(1)"),
        template("Synced", "msg := data.inventory.a"),
        constraint("Typed", "good", &json!({"parameters": {"n": 1}})),
        constraint("Typed", "text", &json!({"parameters": {"n": "1"}})),
        constraint("Typed", "typo", &json!({"match": {"namespace": "a"}})),
        constraint("Synced", "synced", &json!({})),
        constraint("Absent", "orphan", &json!({})),
        json!({"apiVersion": "mutations.gatekeeper.sh/v1", "kind": "Assign", "metadata": {"name": "m"}}),
    ];
    let checked = with(&policies, "check p", &Value::Null)?;
    let migrated = with(&[], "migrate -", &json!(policies))?;
    assert_eq!((checked.status, migrated.status), (2, 1));
    for text in [
        "ConstraintTemplate cel: it needs the engine K8sNativeValidation",
        "ConstraintTemplate net: its Rego needs the builtin http.send",
        "template.rego:3: rego_type_error: undefined function unknown",
        "Typed text: spec.parameters.n: it must be of type integer",
        "Typed typo: spec.match.namespace: unknown field `namespace`",
        "Synced synced: its template reads data.inventory, and no kind is granted",
        "Absent orphan: there is no ConstraintTemplate for its kind",
        "Assign m: Quarterdeck does not run objects of this kind",
    ] {
        let printed = [&*checked.stdout, &checked.stderr].concat();
        assert!(
            printed.contains(text) && migrated.stderr.contains(text),
            "{text}\n{printed}\n{}",
            migrated.stderr
        );
    }
    assert!(
        checked.stderr.contains("any name.json:1")
            && migrated.stderr.ends_with("3 carried over, 8 left behind\n")
    );
    Ok(())
}

#[test]
fn a_migrated_directory_only_monitors_and_is_never_overwritten() -> Result<()> {
    let (files, policy, pod) =
        (Scratch::new()?, example("policies/required-labels.yaml"), example("tests/pod.yaml"));
    let migrate =
        || quarterdeck(files.path(), &["migrate", policy.to_str().unwrap(), "--to", "p"], "");
    assert_eq!(migrate()?.status, 0);
    let ran = quarterdeck(
        files.path(),
        &["eval", "admission", "--plugins", "p", pod.to_str().unwrap()],
        "",
    )?;
    assert!(
        ran.status == 0 && ran.stdout.contains("monitor: pods-have-owners would deny"),
        "{}",
        ran.stdout
    );
    assert!(migrate()?.stderr.contains("p/constrainttemplate.requiredlabels.yaml exists already"));
    Ok(())
}

#[test]
fn a_recorded_decision_replays_under_another_name_and_with_a_new_grant() -> Result<()> {
    let files = Scratch::new()?;
    for (folder, name, body) in [
        ("old", "a", "false; msg := 1"),
        ("new", "b", r#"data.inventory.cluster.v1.Namespace[msg]"#),
    ] {
        fs::create_dir(files.path().join(folder))?;
        files.write(
            &format!("{folder}/p.yaml"),
            json!([template("A", body), constraint("A", name, &json!({}))]).to_string(),
        )?;
    }
    files.write("objects.json", objects::namespace("lab").to_string())?;
    let run = |args: &str, stdin: &str| {
        quarterdeck(files.path(), &Vec::from_iter(args.split(' ')), stdin)
    };
    assert_eq!(
        run("eval admission --plugins old --record log", &objects::pod("web").to_string())?.status,
        0
    );
    assert!(run("replay log --plugins old", "")?.stdout.contains("1 the same, 0 different"));
    let ran = run("replay log --plugins new --as a=b --objects objects.json", "")?;
    assert!(
        ran.status == 1
            && ran.stdout.contains("lab")
            && ran.stdout.contains("0 the same, 1 different"),
        "{}{}",
        ran.stdout,
        ran.stderr
    );
    Ok(())
}

#[tokio::test]
async fn files_reload_and_a_bad_edit_leaves_the_last_good_version_in_force() -> Result<()> {
    let plugins = PluginDir::new()?;
    plugins.write("t.yml", template("A", r#"msg := "one""#).to_string())?;
    plugins.write("c.yaml", constraint("A", "a", &json!({})).to_string())?;
    let daemon = Daemon::offline(&[]).plugin_dir(plugins).start().await?;
    let says = async |text: &str| {
        eventually(text, async || anyhow::Ok(refusal(&daemon, "/validate").await? == text)).await
    };
    let shows = async |text: &str| {
        eventually(text, async || anyhow::Ok(daemon.status().await?.to_string().contains(text)))
            .await
    };
    says("[a] one").await;

    daemon.plugins.write("t.yml", template("A", "msg := (").to_string())?;
    assert!(
        daemon.wait_for_plugin("a", "stale").await?["error"]
            .to_string()
            .contains("rego_parse_error")
    );
    says("[a] one").await;
    daemon.plugins.write("t.yml", template("A", r#"msg := "two""#).to_string())?;
    says("[a] two").await;
    for (text, error) in [("a: [", "c.yaml: line"), ("", "c.yaml: it has lost its objects")] {
        daemon.plugins.write("c.yaml", text)?;
        shows(error).await;
        says("[a] two").await;
    }
    assert_eq!(daemon.metric("quarterdeck_problem", &[("part", "gatekeeper")]).await?, 1.0);
    fs::remove_file(daemon.plugins.path().join("c.yaml"))?;
    says("").await;
    assert_eq!(daemon.status().await?["gatekeeperErrors"], json!([]));
    Ok(())
}

#[tokio::test]
async fn a_slip_never_switches_a_policy_off() -> Result<()> {
    let (plugins, read) = (PluginDir::new()?, |it| {
        fs::read_to_string(example(&format!("policies/{it}.yaml"))).unwrap()
    });
    let good = format!("{}---\n{}", read("required-labels"), read("deployments"));
    plugins.write("p.yaml", &good)?;
    let daemon = Daemon::offline(&[]).plugin_dir(plugins).start().await?;
    let mut review = objects::pod_review(&objects::deployment("web", 1));
    review["request"]["kind"] = json!({"group": "apps", "version": "v1", "kind": "Deployment"});
    review["request"]["resource"] =
        json!({"group": "apps", "version": "v1", "resource": "deployments"});
    for (right, wrong, error) in [
        ("    labels: [team, app]", "    label: [app]", "did you mean `labels`"),
        ("  parameters:\n", "parameters:\n", "unknown key `parameters`"),
        (
            "constraints.gatekeeper.sh",
            "constraint.gatekeeper.sh",
            "no kind RequiredLabels in constraint.g",
        ),
        ("constraints.gatekeeper.sh", "constraints.gatekeper.sh", "in constraints.gatekeper.sh"),
        ("name: pods-have", "nme: pods-have", "it has no `metadata.name`"),
        ("violation[", "deny[", "no rule `violation`"),
        ("templateSource", "templateSorce", "unknown field `templateSorce`"),
    ] {
        daemon.plugins.write("p.yaml", good.replace(right, wrong))?;
        eventually(error, async || anyhow::Ok(daemon.status().await?.to_string().contains(error)))
            .await;
        let response = daemon.post("/validate", &review).await?.to_string();
        assert!(response.contains("web-pod needs the label team"), "{wrong}: {response}");
    }
    Ok(())
}

#[tokio::test]
async fn a_constraint_that_never_loaded_refuses_only_its_own_requests() -> Result<()> {
    let (plugins, kinds) = (PluginDir::new()?, |kinds| json!({"match": {"kinds": kinds}}));
    let policies = [
        constraint("Absent", "all", &kinds(json!([]))),
        constraint("Absent", "custom", &kinds(json!([{"kinds": ["Octopus"]}]))),
        constraint("Absent", "elsewhere", &json!({"match": {"excludedNamespaces": ["default"]}})),
        constraint("Absent", "pods", &json!({})),
    ];
    plugins.write("p.json", json!(policies).to_string())?;
    let refusal = refusal(
        &Daemon::offline(&[objects::namespace("default")]).plugin_dir(plugins).start().await?,
        "/validate",
    )
    .await?;
    assert!(refusal.starts_with("pods: failed closed") && !refusal.contains("; "), "{refusal}");
    Ok(())
}

#[test]
fn only_gatekeepers_own_config_excludes_namespaces() -> Result<()> {
    let excluding = |namespace| {
        let spec = json!({"match": [{"processes": ["*"], "excludedNamespaces": ["*"]}]});
        let config = objects::merged(
            objects::reference("config.gatekeeper.sh/v1alpha1", "Config", namespace, "config"),
            &json!({"spec": spec}),
        );
        [config, template("A", r#"msg := "no""#), constraint("A", "a", &json!({}))]
    };
    assert_eq!(verdict(&excluding("gatekeeper-system"), "")?["allowed"], true);
    assert!(
        with(&excluding("tenant"), "check p", &Value::Null)?
            .stderr
            .contains("only the Config gatekeeper-system/config counts")
    );
    Ok(())
}

#[test]
fn a_generated_pod_has_the_operation_of_its_workload_and_an_owner() -> Result<()> {
    let body = r#"msg := sprintf("%v %v", [input.review.operation, input.review.object.metadata.ownerReferences[0].kind])"#;
    let policies = [
        template("A", body),
        constraint("A", "a", &json!({})),
        objects_in("policies/deployments.yaml").remove(0),
    ];
    let ran = with(
        &policies,
        "eval admission --plugins p --operation update",
        &objects::deployment("web", 1),
    )?;
    assert!(
        ran.stdout.contains("[a] [Implied by deployments] UPDATE Deployment"),
        "{}",
        ran.stdout
    );
    Ok(())
}
