//! What a search may be looking for.

use crate::axis::Stock;
use crate::mask::Mask;
use crate::search::{Budget, Rule};

/// A whole request, in the sum of shares that `Cover` adds.
const WHOLE: u64 = 1 << 20;

/// Sets that have enough of every stock free, and contain one of each list of sets.
pub struct Cover<'a> {
    /// A request, the free amounts, and for each prefix of the pool the sums of its largest amounts.
    needs: Vec<(u64, Vec<u64>, Vec<Vec<u64>>)>,
    lists: &'a [Vec<Mask>],
    prefixes: Vec<Mask>,
}

impl<'a> Cover<'a> {
    pub fn new(pool: &[usize], width: usize, stocks: &[&Stock], lists: &'a [Vec<Mask>]) -> Self {
        let stocks = Vec::from_iter(stocks.iter().filter(|stock| stock.request > 0));
        let mut needs =
            Vec::from_iter(stocks.iter().map(|stock| (stock.request, stock.free.clone())));
        if stocks.len() > 1 {
            // Implied by the others, but it shows early that no set can meet them all at once.
            let share = |it: &&&Stock, at: usize| {
                (u128::from(it.free[at].min(it.request)) * u128::from(WHOLE))
                    .div_ceil(it.request.into()) as u64
            };
            let shares =
                (0..stocks[0].free.len()).map(|at| stocks.iter().map(|it| share(it, at)).sum());
            needs.push((WHOLE * stocks.len() as u64, shares.collect()));
        }
        let needs = needs.into_iter().map(|(request, free)| {
            let mut largest = vec![vec![0; width + 1]];
            for (before, &at) in pool.iter().enumerate() {
                let last = &largest[before];
                let next = (0..=width).map(|more| {
                    if more == 0 { 0 } else { last[more].max(last[more - 1] + free[at]) }
                });
                largest.push(next.collect());
            }
            (request, free, largest)
        });
        let prefixes = (0..=pool.len())
            .filter(|_| !lists.is_empty())
            .map(|below| pool[..below].iter().copied().collect());
        Self { needs: needs.collect(), lists, prefixes: prefixes.collect() }
    }
}

impl Rule for Cover<'_> {
    fn may_accept(&mut self, chosen: Mask, below: usize, more: usize, budget: &mut Budget) -> bool {
        budget.spend(chosen.width() + self.lists.iter().map(Vec::len).sum::<usize>());
        let is_in_reach = |set: &Mask| {
            (*set - chosen).width() <= more && (*set - chosen - self.prefixes[below]).is_empty()
        };
        self.needs.iter().rev().all(|(request, free, largest)| {
            chosen.iter().map(|at| free[at]).sum::<u64>() + largest[below][more] >= *request
        }) && self.lists.iter().all(|sets| sets.iter().any(is_in_reach))
    }
}

/// Sets that are the intersection of one hint of each stock with the pool. For that, each other node
/// of the pool must be left out by some stock, and each stock must still have enough.
pub struct Intersection<'a> {
    pool: &'a [usize],
    stocks: &'a [&'a Stock],
    /// What each stock can do without.
    spare: Vec<u64>,
    /// For each node, the least share of a stock's spare that leaving it out takes.
    shares: Vec<f64>,
    /// The pool, largest share first.
    hardest: Vec<usize>,
}

impl<'a> Intersection<'a> {
    pub fn new(pool: &'a [usize], stocks: &'a [&'a Stock]) -> Self {
        let spare = Vec::from_iter(stocks.iter().map(|it| it.free_in(it.holders) - it.request));
        let share = |at: usize| {
            let possible =
                stocks.iter().zip(&spare).filter(|(stock, spare)| stock.free[at] <= **spare);
            possible
                .map(|(stock, &spare)| stock.free[at] as f64 / spare.max(1) as f64)
                .fold(f64::INFINITY, f64::min)
        };
        let shares = Vec::from_iter((0..=pool.last().copied().unwrap_or(0)).map(share));
        let mut hardest = pool.to_vec();
        hardest.sort_by(|&a, &b| shares[b].total_cmp(&shares[a]));
        Self { pool, stocks, spare, shares, hardest }
    }

    /// Some such set, no narrower than `width` and not much wider, found with no search.
    pub fn greedy(mut self, width: usize) -> Mask {
        let mut kept = Mask::from_iter(self.pool.iter().copied());
        for &at in self.hardest.iter().rev() {
            let stock =
                (0..self.stocks.len()).find(|&it| self.stocks[it].free[at] <= self.spare[it]);
            if let Some(stock) = stock.filter(|_| kept.width() > width) {
                self.spare[stock] -= self.stocks[stock].free[at];
                kept = kept - Mask::default().with(at);
            }
        }
        kept
    }

    fn can_leave_out(&mut self, nodes: &[usize], budget: &mut Budget) -> bool {
        let Some((&at, rest)) = nodes.split_first() else { return true };
        let mut able = Vec::from_iter(
            (0..self.stocks.len()).filter(|&it| self.stocks[it].free[at] <= self.spare[it]),
        );
        let strain = |it: usize| self.stocks[it].free[at] as f64 / self.spare[it].max(1) as f64;
        able.sort_by(|&a, &b| strain(a).total_cmp(&strain(b)));
        able.into_iter().any(|stock| {
            self.spare[stock] -= self.stocks[stock].free[at];
            let can = budget.spend(4 * self.stocks.len()) && self.can_leave_out(rest, budget);
            self.spare[stock] += self.stocks[stock].free[at];
            can
        })
    }
}

impl Rule for Intersection<'_> {
    fn may_accept(&mut self, chosen: Mask, below: usize, more: usize, budget: &mut Budget) -> bool {
        budget.spend(self.pool.len() / 4);
        // At best, the hardest of the undecided nodes are the ones that stay.
        let (undecided, mut staying) = (self.pool.get(below).copied().unwrap_or(usize::MAX), more);
        let mut stays = |at: usize| {
            let stays = at < undecided && staying > 0;
            staying -= usize::from(stays);
            stays
        };
        let left_out = self.hardest.iter().copied().filter(|&at| !chosen.has(at) && !stays(at));
        if more > 0 {
            return left_out.map(|at| self.shares[at]).sum::<f64>()
                <= self.stocks.len() as f64 + 1e-9;
        }
        // A node that some stock has nothing of costs nothing.
        let nodes = Vec::from_iter(left_out.filter(|&at| self.shares[at] > 0.0));
        nodes.iter().map(|&at| self.shares[at]).sum::<f64>() <= self.stocks.len() as f64 + 1e-9
            && self.can_leave_out(&nodes, budget)
    }
}
