use quarterdeck_sdk::consolidation::{Occupancy, OccupiedNode};
use quarterdeck_sdk::pool_choice::{Offer, Tender};
use quarterdeck_sdk::pool_sizing::Claim;
use quarterdeck_sdk::simulation::Shortfall;
use quarterdeck_sdk::{Amount, Pod, testing};
use serde_json::{Value, json};

use super::*;

const MINUTE: u64 = 60_000;
const NOW: u64 = 1000 * MINUTE;

fn room(cpu: i64) -> Vec<Amount> {
    vec![Amount { name: "cpu".into(), value: cpu }, Amount { name: "pods".into(), value: 110 }]
}

fn node(state: NodeState, idle_minutes: Option<u64>) -> Node {
    let idle_since = idle_minutes.map(|minutes| NOW - minutes * MINUTE);
    Node { name: String::new(), state, since: 0, free: room(10), jobs: 0, idle_since }
}

fn pool(nodes: &[Node], cpus: &[i64]) -> Pool {
    let pending = cpus
        .iter()
        .map(|&cpu| Pod { created: NOW, ..testing::pod("job", &[("cpu", cpu)]) })
        .collect();
    Pool {
        name: "pool".into(),
        minimum: 0,
        maximum: 9,
        labels: vec![],
        room: room(10),
        nodes: nodes.into(),
        pending,
        claims: vec![],
    }
}

/// Nodes to add, nodes to remove, and minutes until it wants to be asked again.
fn plan(pool: &Pool, settings: &Value) -> (u32, u32, Option<u64>) {
    testing::set_now(NOW);
    let plan = size(pool, &serde_json::from_value(settings.clone()).unwrap()).unwrap();
    (plan.add, plan.remove, plan.ask_again.map(|wait| wait / MINUTE))
}

#[test]
fn jobs_are_packed_onto_booting_nodes_before_any_is_added() {
    let (jobs, any) = ([3, 7, 4, 6, 5, 5], json!({}));
    assert_eq!(plan(&pool(&[], &jobs), &any).0, 3);
    assert_eq!(
        plan(&pool(&[node(NodeState::Booting, None), node(NodeState::Booting, None)], &jobs), &any),
        (1, 0, None)
    );
    assert_eq!(plan(&pool(&[node(NodeState::Leaving, None)], &jobs), &any).0, 3);
    assert_eq!(plan(&pool(&[], &[10; 50]), &any).0, 9);
}

#[test]
fn a_node_starts_for_a_full_batch_an_overdue_job_or_an_urgent_one() {
    let settings = json!({"batchSize": 3, "maxWait": "1h", "urgentAbove": 5});
    assert_eq!(plan(&pool(&[], &[1, 1]), &settings), (0, 0, Some(60)));
    assert_eq!(plan(&pool(&[], &[1, 1, 1]), &settings).0, 1);
    for (minutes, priority, add) in [(59, 5, 0), (60, 0, 1), (0, 6, 1)] {
        let mut pool = pool(&[], &[1]);
        (pool.pending[0].created, pool.pending[0].priority) = (NOW - minutes * MINUTE, priority);
        assert_eq!(plan(&pool, &settings).0, add);
    }
}

#[test]
fn a_sequential_batch_queues_for_one_node() {
    let settings = json!({"sequential": true});
    assert_eq!(plan(&pool(&[], &[10; 4]), &settings).0, 1);
    assert_eq!(plan(&pool(&[node(NodeState::Ready, None)], &[10; 3]), &settings), (0, 0, None));
}

#[test]
fn a_claim_is_one_job_and_takes_a_whole_node() {
    let claim = |node: Option<&str>| Claim {
        name: "run".into(),
        created: NOW,
        expires: u64::MAX,
        node: node.map(Into::into),
    };
    let with = |claims: Vec<_>| Pool { claims, ..pool(&[], &[1]) };
    assert_eq!(plan(&with(vec![claim(None)]), &json!({"batchSize": 2})).0, 2);
    assert_eq!(plan(&with(vec![claim(Some("a"))]), &json!({"batchSize": 2})).0, 0);
}

#[test]
fn nodes_go_once_they_have_been_idle_long_enough() {
    let nodes = [Some(10), Some(7), None].map(|idle| node(NodeState::Ready, idle));
    assert_eq!(plan(&pool(&nodes, &[]), &json!({})), (0, 1, Some(3)));
}

#[test]
fn an_idle_node_that_no_pending_job_fits_is_replaced_and_not_kept_for_them() {
    for settings in [json!({}), json!({"sequential": true})] {
        assert_eq!(
            plan(&pool(&[node(NodeState::Ready, Some(4))], &[10]), &settings),
            (1, 0, Some(6))
        );
        assert_eq!(
            plan(&pool(&[node(NodeState::Ready, Some(10))], &[10]), &settings),
            (0, 1, None)
        );
    }
}

#[test]
fn the_hosts_placement_counts_and_not_the_requests() {
    let pool = pool(&[node(NodeState::Booting, None)], &[1; 4]);
    testing::set_pool_shortfall(Some(Shortfall { pods: vec![1, 2, 3], nodes: 3 }));
    assert_eq!([plan(&pool, &json!({})).0, plan(&pool, &json!({"batchSize": 4})).0], [3, 0]);
}

#[test]
fn the_pool_that_costs_least_for_all_the_pods_comes_first_unless_it_keeps_failing() {
    let order = |cpu, driver_failures| {
        let offer = |price, cpu| {
            let (name, labels, available, driver_failures, join_failures) = Default::default();
            Offer {
                name,
                price,
                labels,
                free: room(cpu),
                available,
                driver_failures,
                join_failures,
            }
        };
        let offers = vec![
            offer(None, 10),
            Offer { driver_failures, ..offer(Some(5.0), 100) },
            offer(Some(1.0), 10),
        ];
        price::prefer(&Tender { requests: room(cpu), offers }, &Settings::default())
            .unwrap()
            .unwrap()
    };
    assert_eq!([order(10, 0), order(90, 1), order(90, 2)], [[2, 1, 0], [1, 2, 0], [2, 0, 1]]);
}

#[test]
fn only_a_settled_node_with_few_and_idle_jobs_is_emptied() {
    let node = |cpu| {
        let (name, newest_job, moved, loads) = Default::default();
        OccupiedNode {
            name,
            size: room(10),
            requested: room(cpu)[..1].into(),
            newest_job,
            moved,
            loads,
        }
    };
    let nodes = vec![
        node(4),
        node(5),
        OccupiedNode { loads: vec![Some(0.0)], ..node(2) },
        OccupiedNode { loads: vec![Some(1.0)], ..node(1) },
        OccupiedNode { loads: vec![None], ..node(1) },
        OccupiedNode { newest_job: NOW - MINUTE, ..node(1) },
        OccupiedNode { moved: Some(NOW - 60 * MINUTE), ..node(1) },
    ];
    testing::set_now(NOW);
    let pool = Occupancy { name: "pool".into(), nodes };
    assert_eq!(consolidation::vacate(&pool, &Settings::default()).unwrap(), [2, 0]);
}
