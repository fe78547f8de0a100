//! What loads, and what is said about what does not.

use quarterdeck_policy::dry_run;
use quarterdeck_sandbox::Topology;
use std::sync::Arc;

use quarterdeck_sandbox::wit::{self, pool_sizing, scale_down, scheduling, topology};
use quarterdeck_sandbox::{Interface, Verdict};

use crate::guest::{ask, context, denying, load, wasm, with_wit};

const PLUGIN: &str = r#"
    (memory (export "memory") 1)
    (func (export "cabi_realloc") (param i32 i32 i32 i32) (result i32) (i32.const 1024))
    (func (export "quarterdeck:policy/plugin@0.1.0#describe")
        (export "quarterdeck:policy/plugin@0.1.0#validate-settings") (result i32) (i32.const 0))"#;

fn error(wasm: &[u8]) -> String {
    format!("{:#}", load(wasm, "").err().unwrap())
}

#[tokio::test]
async fn a_core_module_and_a_component_both_load() {
    let module = denying("no");
    let component =
        wit_component::ComponentEncoder::default().module(&module).unwrap().encode().unwrap();
    for wasm in [module, component] {
        assert_eq!(ask(&load(&wasm, "").unwrap()).await, Ok(Verdict::Deny("no".into())));
    }
}

#[tokio::test]
async fn one_component_can_make_several_decisions() {
    let wat = format!(
        r#"(module {PLUGIN}
            (func (export "quarterdeck:policy/scheduling@0.1.0#place")
                (param i32 i32 i32 i32 i32 i32 i32 i32 i32 i64 i32) (result i32) (i32.const 0))
            (func (export "quarterdeck:policy/topology@0.1.0#align")
                (param i32 i32 i32 i32 i32 i32) (result i32) (i32.const 0))
            (func (export "quarterdeck:policy/scale-down@0.1.0#choose")
                (param i32 i32 i32 i32 i32 i32 i32 i32 i32 i32 i32 i32 i32 i32 i64) (result i32) (i32.const 0))
            (func (export "quarterdeck:policy/pool-sizing@0.1.0#size")
                (param i32 i32 i32 i32 i32 i32 i32 i32 i32 i32 i32 i32 i32 i32) (result i32) (i32.const 0)))"#
    );
    let worlds = ["scheduling", "topology", "scale-down", "pool-sizing"]
        .map(|name| format!("include quarterdeck:policy/{name}-plugin@0.1.0;"));
    let plugin =
        load(&with_wit(&wat, &format!("package a:b; world w {{ {} }}", worlds.concat())), "")
            .unwrap();
    assert_eq!(plugin.interfaces(), &Interface::DECISIONS[1..]);

    let (name, context) = (String::from("x"), context());
    let pod = wit::Pod {
        namespace: name.clone(),
        name: name.clone(),
        labels: vec![],
        requests: vec![],
        priority: 0,
        created: 0,
    };
    let placement = scheduling::Placement { rejections: vec![], scores: vec![], retry_after: None };
    assert_eq!(dry_run(&plugin, &context, &Arc::new(pod)).await, Ok(placement));

    let machine = topology::Machine { nodes: vec![0], distances: vec![] };
    let question = Topology { machine: machine.into(), demands: [].into(), pod: None };
    assert_eq!(dry_run(&plugin, &context, &question).await, Ok(None));

    let kind = wit::Kind { api_version: name.clone(), kind: name.clone() };
    let subject = scale_down::Subject { kind, namespace: None, name: name.clone() };
    let cause = scale_down::Cause::Pool;
    let request =
        scale_down::Request { cause, subject, candidates: vec![], count: 0, held_since: None };
    assert_eq!(
        dry_run(&plugin, &context, &Arc::new(request)).await,
        Ok(scale_down::Choice::Abstain)
    );

    let pool = pool_sizing::Pool {
        name,
        minimum: 0,
        maximum: 1,
        labels: vec![],
        room: vec![],
        nodes: vec![],
        pending: vec![],
        claims: vec![],
    };
    assert_eq!(dry_run(&plugin, &context, &Arc::new(pool)).await.map(|plan| plan.add), Ok(0));
}

#[test]
fn a_file_that_is_no_plugin_is_told_why() {
    let good = wasm("", "");
    let only_base = "package a:b; world w { include quarterdeck:policy/base@0.1.0; }";
    let cases = [
        (Vec::new(), "the file is empty"),
        (b"<html>404</html>".to_vec(), "the file is not WebAssembly"),
        (good[..good.len() / 2].to_vec(), "the file is damaged or incomplete"),
        (wat::parse_str("(module)").unwrap(), "no embedded WIT"),
        (wat::parse_str("(component)").unwrap(), "does not export quarterdeck:policy/plugin"),
        (
            with_wit(&format!("(module {PLUGIN})"), only_base),
            "it exports none of admission, scheduling",
        ),
    ];
    for (wasm, expected) in cases {
        assert!(error(&wasm).contains(expected), "{}", error(&wasm));
    }
}

#[test]
fn an_import_or_a_contract_that_the_host_does_not_have_is_named() {
    let import = r#"(component (import "acme:db/query" (instance (export "run" (func)))))"#;
    assert!(error(&wat::parse_str(import).unwrap()).contains("acme:db/query"));

    let export =
        r#"(component (instance $i) (export "quarterdeck:policy/admission@0.2.0" (instance $i)))"#;
    assert!(
        error(&wat::parse_str(export).unwrap()).contains("admission@0.2.0, which this version")
    );
}

#[test]
fn a_guest_that_hangs_while_starting_does_not_hang_the_loader() {
    let error = error(&wasm("(func $spin (loop $again (br $again))) (start $spin)", ""));
    assert_eq!(error, "calling describe: it ran past its timeout of 2s");
}
