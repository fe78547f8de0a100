//! Branch and bound for the cheapest set of a given width that a rule accepts.
//!
//! Sets are met in the order of their masks, so among equal costs the first is the kubelet's choice
//! and a branch that can only tie is cut.

use quarterdeck_sdk::Result;
use quarterdeck_sdk::topology::Machine;

use crate::mask::Mask;

/// Counted in steps, so that the same facts give the same answer on any processor.
pub struct Budget {
    left: u64,
    ran_out: bool,
}

impl Budget {
    pub fn new(steps: u64) -> Self {
        Self { left: steps, ran_out: false }
    }

    pub fn spend(&mut self, steps: usize) -> bool {
        self.ran_out |= self.left < steps as u64;
        self.left = self.left.saturating_sub(steps as u64);
        self.left > 0 || !self.ran_out
    }

    pub fn ran_out(&self) -> bool {
        self.ran_out
    }

    /// Keeps a third back during one stage, so that the next can still find a good answer.
    pub fn stage<T>(&mut self, run: impl FnOnce(&mut Self) -> T) -> T {
        let kept = self.left / 3;
        self.left -= kept;
        let result = run(self);
        self.left += kept;
        result
    }
}

/// A set costs what its nodes do, and what each pair of them does. Empty if all sets cost the same.
#[derive(Default)]
pub struct Costs {
    pub own: Vec<u64>,
    /// For both directions together.
    pub pairs: Vec<Vec<u64>>,
}

impl Costs {
    pub fn of_distance(machine: &Machine, is_wanted: bool) -> Result<Self> {
        let (rows, count) = (&machine.distances, machine.nodes.len());
        if !is_wanted || rows.is_empty() {
            return Ok(Self::default());
        }
        if rows.len() != count || rows.iter().any(|row| row.len() != count) {
            return Err("there must be one distance for each pair of nodes".into());
        }
        let pair = |a: usize, b: usize| u64::from(rows[a][b]) + u64::from(rows[b][a]);
        let pairs = (0..count).map(|a| (0..count).map(|b| pair(a, b)).collect()).collect();
        Ok(Self { own: (0..count).map(|at| rows[at][at].into()).collect(), pairs })
    }

    pub fn of(&self, mask: Mask) -> u64 {
        let with_earlier = |a: usize| {
            self.own[a] + mask.iter().take_while(|&b| b < a).map(|b| self.pairs[a][b]).sum::<u64>()
        };
        if self.own.is_empty() { 0 } else { mask.iter().map(with_earlier).sum() }
    }
}

pub trait Rule {
    /// Whether `chosen` could be accepted with `more` of the first `below` nodes of the pool. It must
    /// be exact when `more` is 0.
    fn may_accept(&mut self, chosen: Mask, below: usize, more: usize, budget: &mut Budget) -> bool;
}

struct Search<'a, R> {
    pool: &'a [usize],
    costs: &'a Costs,
    rule: &'a mut R,
    budget: &'a mut Budget,
    /// For each node of the pool, what it would add to the chosen ones.
    links: Vec<u64>,
    /// For each node of the pool, the sums of its cheapest 0, 1, 2... pairs.
    nearest: Vec<Vec<u64>>,
    scratch: Vec<u64>,
    best: Option<(u64, Mask)>,
}

pub fn cheapest(
    pool: &[usize],
    width: usize,
    costs: &Costs,
    rule: &mut impl Rule,
    budget: &mut Budget,
) -> Option<Mask> {
    if width == 0 || width > pool.len() {
        return None;
    }
    let priced = if costs.own.is_empty() { &[] } else { pool };
    let nearest = priced.iter().map(|&a| {
        let mut pairs =
            Vec::from_iter(pool.iter().filter(|&&b| b != a).map(|&b| costs.pairs[a][b]));
        pairs.sort_unstable();
        let sums = pairs.into_iter().take(width).scan(0, |sum, pair| {
            *sum += pair;
            Some(*sum)
        });
        [0].into_iter().chain(sums).collect()
    });
    budget.spend(priced.len() * priced.len());
    let (links, nearest) = (priced.iter().map(|&at| costs.own[at]).collect(), nearest.collect());
    let mut search =
        Search { pool, costs, rule, budget, links, nearest, scratch: Vec::new(), best: None };
    if search.rule.may_accept(Mask::default(), pool.len(), width, search.budget) {
        search.extend(Mask::default(), 0, pool.len(), width);
    }
    search.best.map(|(_, mask)| mask)
}

impl<R: Rule> Search<'_, R> {
    /// Tries each way to add `more` of the first `below` nodes, the highest of them first.
    fn extend(&mut self, chosen: Mask, cost: u64, below: usize, more: usize) {
        for top in more - 1..below {
            let (chosen, cost) =
                (chosen.with(self.pool[top]), cost + self.links.get(top).unwrap_or(&0));
            if self.links.is_empty() && self.best.is_some() || !self.budget.spend(1) {
                return;
            }
            if self.cannot_improve(cost)
                || !self.rule.may_accept(chosen, top, more - 1, self.budget)
            {
                continue;
            }
            if more == 1 {
                self.best = Some((cost, chosen));
                continue;
            }
            self.link(top, u64::wrapping_add);
            let least = cost + self.least_addition(top, more - 1);
            if !self.cannot_improve(least) {
                self.extend(chosen, cost, top, more - 1);
            }
            self.link(top, u64::wrapping_sub);
        }
    }

    fn cannot_improve(&self, cost: u64) -> bool {
        self.best.is_some_and(|(best, _)| cost >= best)
    }

    fn link(&mut self, top: usize, apply: impl Fn(u64, u64) -> u64) {
        if let Some(pairs) = self.costs.pairs.get(self.pool[top]) {
            self.links
                .iter_mut()
                .zip(&self.pool[..top])
                .for_each(|(link, &at)| *link = apply(*link, pairs[at]));
        }
    }

    /// Each new node brings its links, and half of its cheapest pairs with the other new ones.
    fn least_addition(&mut self, below: usize, more: usize) -> u64 {
        if self.best.is_none() {
            return 0;
        }
        self.budget.spend(below);
        self.scratch.clear();
        self.scratch.extend((0..below).map(|at| 2 * self.links[at] + self.nearest[at][more - 1]));
        self.scratch.select_nth_unstable(more - 1);
        self.scratch[..more].iter().sum::<u64>().div_ceil(2)
    }
}
