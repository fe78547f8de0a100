//! The sets of nodes that one resource offers.

use quarterdeck_sdk::Result;
use quarterdeck_sdk::topology::{Amounts, Demand, Machine, Supply};

use crate::mask::Mask;

pub enum Axis {
    /// Each with whether it is preferred. `None` is anywhere.
    Hints(Vec<(Option<Mask>, bool)>),
    Stock(Stock),
    /// To the kubelet's merge this is anywhere, but not preferred.
    Unmet,
}

/// Stands for every subset of `holders` that has enough free, of which there is at least one.
pub struct Stock {
    pub request: u64,
    pub holders: Mask,
    /// 0 outside `holders`.
    pub free: Vec<u64>,
    /// The fewest nodes that would do on an idle machine. Sets of this width are preferred.
    pub ideal_width: usize,
    /// The fewest that do now.
    pub least_width: usize,
}

impl Axis {
    pub fn of(machine: &Machine, demand: &Demand) -> Result<Self> {
        let position = |id: &u32| {
            let found = machine.nodes.binary_search(id);
            found.map_err(|_| {
                format!("a hint for {} names node {id}, which the machine lacks", demand.name)
            })
        };
        Ok(match &demand.supply {
            Supply::Anywhere => Self::Hints(vec![(None, true)]),
            Supply::Hints(hints) if hints.is_empty() => Self::Unmet,
            Supply::Hints(hints) => {
                let mut masks = Vec::with_capacity(hints.len());
                for hint in hints {
                    let mask = hint
                        .nodes
                        .as_ref()
                        .map(|ids| ids.iter().map(position).collect::<std::result::Result<_, _>>());
                    masks.push((mask.transpose()?, hint.preferred));
                }
                Self::Hints(masks)
            }
            Supply::Amounts(it) if [it.total.len(), it.free.len()] != [machine.nodes.len(); 2] => {
                return Err(format!(
                    "{} needs one total and one free amount for each node",
                    demand.name
                )
                .into());
            }
            Supply::Amounts(amounts) => Stock::of(amounts).map_or(Self::Unmet, Self::Stock),
        })
    }

    pub fn cannot_be_met(&self) -> bool {
        matches!(self, Self::Unmet)
    }

    /// What `single-numa-node` keeps.
    pub fn single_nodes_only(self) -> Self {
        Self::Hints(match self {
            Self::Hints(mut hints) => {
                hints.retain(|(mask, preferred)| {
                    *preferred && mask.is_none_or(|it| it.width() == 1)
                });
                hints
            }
            Self::Stock(stock) if stock.ideal_width == 1 => {
                let enough = stock.holders.iter().filter(|&at| stock.free[at] >= stock.request);
                enough.map(|at| (Some(Mask::default().with(at)), true)).collect()
            }
            Self::Stock(_) | Self::Unmet => Vec::new(),
        })
    }

    /// Of its hints that name nodes, or 0.
    pub fn least_width(&self) -> usize {
        match self {
            Self::Hints(hints) => {
                hints.iter().filter_map(|(mask, _)| Some((*mask)?.width())).min().unwrap_or(0)
            }
            Self::Stock(stock) => stock.least_width,
            Self::Unmet => 0,
        }
    }

    pub fn stock(&self) -> Option<&Stock> {
        if let Self::Stock(stock) = self { Some(stock) } else { None }
    }

    pub fn hints(&self) -> Option<&[(Option<Mask>, bool)]> {
        if let Self::Hints(hints) = self { Some(hints) } else { None }
    }
}

impl Stock {
    fn of(Amounts { request, total, free }: &Amounts) -> Option<Self> {
        let holders = Mask::from_iter((0..total.len()).filter(|&at| total[at] > 0));
        // Capped far above any real amount, so that no sum can overflow.
        let request = (*request).min(u64::MAX >> 9);
        let fewest = |amounts: &[u64]| {
            let (mut sorted, mut sum) =
                (Vec::from_iter(holders.iter().map(|at| amounts[at].min(request))), 0);
            sorted.sort_unstable_by(|a, b| b.cmp(a));
            let reaches = |amount: &u64| {
                sum += amount;
                sum >= request
            };
            sorted.iter().position(reaches).map(|at| at + 1)
        };
        let (ideal_width, least_width) = (fewest(total).unwrap_or(0), fewest(free)?);
        let free = (0..total.len())
            .map(|at| if holders.has(at) { free[at].min(u64::MAX >> 9) } else { 0 })
            .collect();
        Some(Self { request, holders, free, ideal_width, least_width })
    }

    pub fn free_in(&self, mask: Mask) -> u64 {
        mask.iter().map(|at| self.free[at]).sum()
    }

    pub fn prefers(&self, mask: Mask) -> bool {
        mask.width() == self.ideal_width
            && (mask - self.holders).is_empty()
            && self.free_in(mask) >= self.request
    }
}
