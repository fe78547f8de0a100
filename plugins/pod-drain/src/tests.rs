use quarterdeck_sdk::{Kind, testing};

use super::Step::{Drain, Release, Wait};
use super::*;

const NOW: u64 = 3_600_000;

fn pod(load: impl Into<Option<f64>>, drained_for: Option<u64>) -> Victim {
    let (name, labels) = Default::default();
    Victim { name, labels, ready: true, load: load.into(), drainable: true, drained_for }
}

fn removal(victims: &[Victim]) -> Removal {
    let (kind, victims, (namespace, name)) =
        (Kind::new("apps/v1", "Deployment"), victims.into(), Default::default());
    Removal {
        cause: Cause::ReplicaSet,
        kind,
        namespace,
        name,
        victims,
        serving: 0,
        held_since: None,
    }
}

fn answer(removal: &Removal) -> (Vec<Step>, Option<u64>) {
    testing::set_now(NOW);
    let schedule = pace(removal, &Settings::default()).unwrap().unwrap();
    (schedule.steps, schedule.ask_again)
}

#[test]
fn a_pod_goes_only_if_it_is_idle_after_its_drain_has_spread() {
    let (early, late) = (Some(500), Some(2000));
    let pods = [pod(0.0, None), pod(0.0, early), pod(0.0, late), pod(1.0, late), pod(None, late)];
    assert_eq!(answer(&removal(&pods)), (vec![Drain, Drain, Release, Drain, Drain], Some(1500)));
}

#[test]
fn a_pod_that_cannot_be_drained_goes_when_it_is_idle_and_a_crashed_one_at_once() {
    let fixed = |load| Victim { drainable: false, ..pod(load, None) };
    let pods = [fixed(0.0), fixed(1.0), Victim { ready: false, ..pod(None, None) }];
    assert_eq!(answer(&removal(&pods)), (vec![Release, Wait, Release], None));
}

#[test]
fn an_eviction_does_not_drain_the_last_serving_pod() {
    let eviction =
        |serving| Removal { cause: Cause::Eviction, serving, ..removal(&[pod(1.0, None)]) };
    assert_eq!([answer(&eviction(0)).0, answer(&eviction(1)).0], [[Wait], [Drain]]);
}

#[test]
fn the_hold_runs_out() {
    let since = |ago| Removal { held_since: Some(NOW - ago), ..removal(&[pod(1.0, None)]) };
    assert_eq!([answer(&since(599_999)).0, answer(&since(600_000)).0], [[Drain], [Release]]);
}
