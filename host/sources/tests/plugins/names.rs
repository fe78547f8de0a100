//! A name that is longer than Kubernetes allows never gets past the sandbox.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use quarterdeck_policy::Plugin;
use quarterdeck_sandbox::wit::capacity::{Report, Taint};
use quarterdeck_sandbox::wit::{Label, Pod};
use quarterdeck_sandbox::{Candidates, Context, Facts, Failure, Grant, Verdict};

use crate::guest::{ask_in, context, load, wasm};

/// Notes whether it was given a name.
#[derive(Default)]
struct Spy(AtomicBool);

impl Spy {
    fn asked<T: Default>(&self) -> T {
        self.0.store(true, Ordering::Relaxed);
        T::default()
    }
}

impl Facts for Spy {
    fn object(&self, _: &Grant, _: Option<&str>, _: &str) -> Result<Option<Arc<str>>, String> {
        Ok(self.asked())
    }
    fn objects(&self, _: &Grant, _: Option<&str>) -> Result<Vec<Arc<str>>, String> {
        Ok(self.asked())
    }
    fn candidates(&self) -> Option<&dyn Candidates> {
        Some(self)
    }
}

impl Candidates for Spy {
    fn count(&self) -> u32 {
        3
    }
    fn allocatable(&self, _: &str) -> Vec<i64> {
        self.asked()
    }
    fn free(&self, _: &str) -> Vec<i64> {
        self.asked()
    }
    fn label_column(&self, _: &str) -> Vec<u32> {
        self.asked()
    }
    fn pod_count(&self, _: Option<&str>, _: &[Label]) -> Vec<u32> {
        self.asked()
    }
    fn label_value(&self, _: &str, _: u32) -> Option<String> {
        self.asked()
    }
    fn label_id(&self, _: &str, _: &str) -> Option<u32> {
        self.asked()
    }
    fn find_node(&self, _: &str) -> Option<u32> {
        self.asked()
    }
    fn node_name(&self, _: u32) -> String {
        unreachable!()
    }
    fn node_pods(&self, _: u32) -> Vec<Pod> {
        unreachable!()
    }
    fn pod_object(&self) -> String {
        unreachable!()
    }
    fn affinity_count(&self, _: &str) -> Result<Vec<u32>, String> {
        unreachable!()
    }
    fn spread_count(&self, _: &str) -> Result<Vec<u32>, String> {
        unreachable!()
    }
    fn untolerated_taints(&self) -> Vec<u32> {
        unreachable!()
    }
    fn label_count(&self, _: &str) -> u32 {
        self.asked()
    }
    fn allow_reuse(&self, _: Vec<u16>) {
        unreachable!()
    }
    fn own_gang(&self) -> Option<quarterdeck_sandbox::wit::gang::Progress> {
        unreachable!()
    }
    fn member_count(&self, _: &str) -> Vec<u32> {
        self.asked()
    }
    fn virtual_nodes(&self) -> Vec<u32> {
        unreachable!()
    }
    fn remote_report(&self, _: u32) -> Result<Report, String> {
        unreachable!()
    }
    fn in_flight(&self, _: u32) -> Vec<Pod> {
        unreachable!()
    }
    fn waiting_pods(&self, _: u32, _: RangeInclusive<u64>, _: &[Taint]) -> Vec<Pod> {
        unreachable!()
    }
}

/// Where the guest has 4 MiB of zeros, which are its names.
const NAME: u32 = 1 << 17;
/// Where it keeps a list of labels.
const LABELS: u32 = 1 << 16;
/// Addresses and lengths of `v1` and `Pod`, and of the same for a role.
const POD: [u32; 4] = [100, 2, 102, 3];
const ROLE: [u32; 4] = [105, 28, 133, 4];

/// A guest that calls an import, and traps unless `check` turns the answer's first two words into 0.
fn calling(import: &str, arguments: &[u32], labels: &[[u32; 2]], check: &str) -> Arc<Plugin> {
    let (interface, function) = import.split_once('.').unwrap();
    let words = labels.iter().flat_map(|&[key, value]| [NAME, key, NAME, value]);
    let list =
        String::from_iter(words.flat_map(u32::to_le_bytes).map(|byte| format!("\\{byte:02x}")));
    let items = format!(
        r#"(import "quarterdeck:policy/{interface}@0.1.0" "{function}" (func $f (param {} i32)))
           (data (i32.const 100) "v1Podrbac.authorization.k8s.io/v1Role") (data $labels "{list}")"#,
        "i32 ".repeat(arguments.len()),
    );
    let body = format!(
        "(drop (memory.grow (i32.const 66)))
         (memory.init $labels (i32.const {LABELS}) (i32.const 0) (i32.const {}))
         (call $f {} (i32.const 200))
         (i32.load (i32.const 200)) (i32.load (i32.const 204)) {check} (if (then unreachable))",
        labels.len() * 16,
        String::from_iter(arguments.iter().map(|it| format!("(i32.const {it})"))),
    );
    let grants = "grants: [{apiVersion: v1, kind: Pod}, {apiVersion: rbac.authorization.k8s.io/v1, kind: Role}]";
    load(&wasm(&items, &body), grants).unwrap()
}

async fn reaches_the_facts(plugin: &Arc<Plugin>) -> Result<bool, Failure> {
    let spy = Arc::new(Spy::default());
    assert_eq!(ask_in(&Context { facts: spy.clone(), ..context() }, plugin).await?, Verdict::Allow);
    Ok(spy.0.load(Ordering::Relaxed))
}

const ANYTHING: &str = "drop drop (i32.const 0)";
/// A list of three, whose first entry is 0.
const ZEROS: &str = "(i32.ne (i32.const 3)) (local.set 0) i32.load (i32.or (local.get 0))";
/// `none`, `ok(none)` or `ok([])`: the first word is 0.
const NOTHING: &str = "drop";

#[tokio::test]
async fn the_longest_name_is_looked_up_and_nothing_has_a_longer_one() {
    type Call = fn(u32) -> (Vec<u32>, Vec<[u32; 2]>);
    let calls: [(&str, u32, &str, Call); 14] = [
        ("candidates.allocatable", 317, ZEROS, |n| (vec![NAME, n], vec![])),
        ("candidates.free", 317, ZEROS, |n| (vec![NAME, n], vec![])),
        ("candidates.label-column", 317, ZEROS, |n| (vec![NAME, n], vec![])),
        ("candidates.pod-count", 63, ZEROS, |n| (vec![1, NAME, n, LABELS, 0], vec![])),
        ("candidates.pod-count", 317, ZEROS, |n| (vec![0, 0, 0, LABELS, 1], vec![[n, 1]])),
        ("candidates.pod-count", 63, ZEROS, |n| (vec![0, 0, 0, LABELS, 1], vec![[1, n]])),
        ("candidates.label-value", 317, NOTHING, |n| (vec![NAME, n, 1], vec![])),
        ("candidates.label-id", 317, NOTHING, |n| (vec![NAME, n, NAME, 1], vec![])),
        ("candidates.label-id", 63, NOTHING, |n| (vec![NAME, 1, NAME, n], vec![])),
        ("candidates.find-node", 253, NOTHING, |n| (vec![NAME, n], vec![])),
        ("cluster.get-object", 63, NOTHING, |n| {
            ([&POD[..], &[1, NAME, n, NAME, 1]].concat(), vec![])
        }),
        ("cluster.get-object", 253, NOTHING, |n| {
            ([&POD[..], &[0, 0, 0, NAME, n]].concat(), vec![])
        }),
        ("cluster.get-object", 1536 << 10, NOTHING, |n| {
            ([&ROLE[..], &[0, 0, 0, NAME, n]].concat(), vec![])
        }),
        ("cluster.list-objects", 63, NOTHING, |n| ([&POD[..], &[1, NAME, n]].concat(), vec![])),
    ];
    for (import, longest, nothing, call) in calls {
        for (length, check) in [(longest, ANYTHING), (longest + 1, nothing)] {
            let (arguments, labels) = call(length);
            let plugin = calling(import, &arguments, &labels, check);
            assert_eq!(
                reaches_the_facts(&plugin).await,
                Ok(length == longest),
                "{import} {length}"
            );
        }
    }
}

#[tokio::test]
async fn a_selector_may_repeat_a_label_but_has_a_limit_on_different_ones() {
    let counting = async |labels: Vec<[u32; 2]>| {
        let arguments = [0, 0, 0, LABELS, labels.len() as u32];
        reaches_the_facts(&calling("candidates.pod-count", &arguments, &labels, ANYTHING)).await
    };
    let different = |count| Vec::from_iter((0..count).map(|at| [at / 60, at % 60]));
    assert_eq!(counting(vec![[1, 1]; 2000]).await, Ok(true));
    assert_eq!(counting(different(1024)).await, Ok(true));
    let failure = counting(different(1025)).await.unwrap_err().to_string();
    assert!(failure.contains("at most 1024 labels"), "{failure}");
}
