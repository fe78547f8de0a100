//! PodDisruptionBudgets, as preemption reads them.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use quarterdeck_formats::{Labels, Selector};
use serde::Deserialize;

use crate::{Key, Pod};

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Budget {
    spec: Spec,
    status: Status,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Spec {
    selector: Selector,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    disruptions_allowed: i64,
    disrupted_pods: Labels,
}

/// Every PodDisruptionBudget.
#[derive(Debug, Default, Clone)]
pub struct Budgets(pub(crate) imbl::OrdMap<Key, Arc<Budget>>);

impl Budgets {
    /// The pods whose loss would break a budget, if all of these went in this order.
    pub fn broken_by<'a>(&self, pods: impl Iterator<Item = &'a Arc<Pod>>) -> HashSet<&'a Key> {
        let (mut spent, mut breaking) = (HashMap::<&Key, i64>::new(), HashSet::new());
        for pod in pods.take_while(|_| !self.0.is_empty()).filter(|it| !it.labels.is_empty()) {
            let from = self.0.range(Key { name: Arc::default(), ..pod.key.clone() }..);
            for (key, budget) in from.take_while(|(key, _)| key.namespace == pod.key.namespace) {
                let Budget { spec: Spec { selector }, status } = &**budget;
                // Unlike for an eviction, an empty selector matches nothing.
                let covers = !selector.is_empty() && selector.matches(&pod.labels);
                if covers && status.disrupted_pods.get(&pod.key.name).is_none() {
                    let spent = spent.entry(key).or_default();
                    *spent += 1;
                    breaking.extend((*spent > status.disruptions_allowed).then_some(&pod.key));
                }
            }
        }
        breaking
    }

    pub(crate) fn set(&mut self, key: Key, budget: Option<Budget>) {
        match budget {
            Some(budget) => self.0.insert(key, budget.into()),
            None => self.0.remove(&key),
        };
    }
}
