//! Amounts of CPU, memory and the like.

use std::collections::BTreeMap;

use quarterdeck_formats::Quantity;

/// The resource that each pod takes one of.
pub(crate) const POD_SLOTS: &str = "pods";

/// Resources as an object spells them.
pub(crate) type Quantities = BTreeMap<Box<str>, Quantity>;

/// Amounts by resource name: millicores for `cpu`, and whole units for the rest. Zeros are left out.
#[derive(Debug, Default, Clone, PartialEq, Eq, Hash)]
pub struct Resources(Box<[(Box<str>, i64)]>);

impl Resources {
    /// The amount of one resource.
    pub fn get(&self, resource: &str) -> i64 {
        self.iter().find(|(name, _)| *name == resource).map_or(0, |(_, amount)| amount)
    }

    /// Every resource and its amount, by name.
    pub fn iter(&self) -> impl Iterator<Item = (&str, i64)> {
        self.0.iter().map(|(name, amount)| (&**name, *amount))
    }
}

impl<N: Into<Box<str>>> FromIterator<(N, i64)> for Resources {
    fn from_iter<I: IntoIterator<Item = (N, i64)>>(amounts: I) -> Self {
        let sorted: BTreeMap<_, _> =
            amounts.into_iter().map(|(name, it)| (name.into(), it)).collect();
        Self(sorted.into_iter().filter(|(_, amount)| *amount > 0).collect())
    }
}

impl From<Quantities> for Resources {
    fn from(quantities: Quantities) -> Self {
        let amounts = quantities.into_iter().map(|(name, quantity)| {
            let amount = if &*name == "cpu" { quantity.millis() } else { quantity.units() };
            (name, amount)
        });
        amounts.collect()
    }
}
