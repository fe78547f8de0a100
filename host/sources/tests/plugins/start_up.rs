//! A Kubewarden policy's start-up code runs once, and each call begins with a copy of its result.

use quarterdeck_sandbox::Verdict;

use crate::guest::{ask_in, context, load};

const METADATA: &str = r#"{"rules":[{"apiGroups":[""],"apiVersions":["v1"],"resources":["pods"],"operations":["CREATE"]}]}"#;
const ANSWER: &str = r#"{"valid":true,"accepted":false,"message":"0a"}"#;

/// Its denial is a count of the start-ups and the calls that the instance has seen, and then a
/// letter that start-up chose at random.
fn policy(items: &str) -> Vec<u8> {
    let (length, digit, letter) = (ANSWER.len(), ANSWER.len() - 4, ANSWER.len() - 3);
    let module = format!(
        r#"(module
            (import "wapc" "__guest_response" (func $respond (param i32 i32)))
            (import "wasi_snapshot_preview1" "random_get" (func $random (param i32 i32) (result i32)))
            (import "wasi_snapshot_preview1" "clock_time_get" (func $clock (param i32 i64 i32) (result i32)))
            {items}
            (@custom "io.kubewarden.metadata" {METADATA:?})
            (memory (export "memory") 1)
            (data (i32.const 0) {ANSWER:?})
            (global $count (mut i32) (i32.const 48))
            (func $count (global.set $count (i32.add (global.get $count) (i32.const 1))))
            (func (export "wapc_init")
                (call $count)
                (drop (call $random (i32.const 100) (i32.const 1)))
                (i32.store8 (i32.const {letter})
                    (i32.add (i32.const 97) (i32.rem_u (i32.load8_u (i32.const 100)) (i32.const 26)))))
            (func (export "__guest_call") (param i32 i32) (result i32)
                (call $count)
                (i32.store8 (i32.const {digit}) (global.get $count))
                (call $respond (i32.const 0) (i32.const {length}))
                (i32.const 1)))"#
    );
    wat::parse_str(module).unwrap()
}

/// The different denials at some instants, each of which seeds the random bytes anew.
async fn denials(items: &str) -> Vec<String> {
    let (plugin, mut denials) = (load(&policy(items), "").unwrap(), Vec::new());
    for now in 0..8 {
        let context = quarterdeck_sandbox::Context { now, ..context() };
        let Ok(Verdict::Deny(denial)) = ask_in(&context, &plugin).await else { panic!() };
        assert!(denial.starts_with('2'), "{denial}");
        denials.push(denial);
    }
    denials.dedup();
    denials
}

#[tokio::test]
async fn every_call_begins_from_the_one_start_up() {
    assert_eq!(denials("").await.len(), 1);
    assert_eq!(denials(r#"(data "passive")"#).await.len(), 1);
}

#[tokio::test]
async fn a_policy_whose_state_cannot_be_copied_starts_up_in_every_call() {
    for items in [
        "(table 1 funcref) (func (table.set (i32.const 0) (ref.null func)))",
        r#"(func (export "_start") (drop (call $clock (i32.const 0) (i64.const 0) (i32.const 200))))"#,
        r#"(@custom "name" (before code) "")"#,
        r#"(func (export "_start") (local $at i32)
            (drop (memory.grow (i32.const 99)))
            (loop $fill
                (i32.store offset=1000 (local.get $at) (i32.const 0x10001))
                (br_if $fill (i32.lt_u (local.tee $at (i32.add (local.get $at) (i32.const 4))) (i32.const 6000000)))))"#,
    ] {
        assert!(denials(items).await.len() > 1, "{items}");
    }
}

#[test]
fn an_import_that_wizer_does_not_expect_is_an_error() {
    let error = load(&policy(r#"(import "a" "b" (tag))"#), "").err().unwrap();
    assert!(format!("{error:#}").contains("compiling"), "{error:#}");
}
