//! Prefers the pool in which some pods cost least, and puts a pool that keeps failing last.

use quarterdeck_sdk::pool_choice::{Offer, Tender};
use quarterdeck_sdk::{Amount, Result};

use crate::Settings;

/// One failure is often a passing one, and the next run is soon.
const MAX_DRIVER_FAILURES: u32 = 1;

pub fn prefer(tender: &Tender, _: &Settings) -> Result<Option<Vec<u32>>> {
    let rank = |offer: &Offer| {
        let is_failing = offer.driver_failures > MAX_DRIVER_FAILURES || offer.join_failures > 0;
        // The bits of numbers above 0 sort as the numbers do.
        (
            is_failing,
            offer.price.map_or(f64::INFINITY, |it| it * nodes(offer, &tender.requests)).to_bits(),
        )
    };
    let mut order = Vec::from_iter(0..tender.offers.len() as u32);
    order.sort_by_key(|&at| rank(&tender.offers[at as usize]));
    Ok(Some(order))
}

/// The fewest nodes that could hold the requests.
fn nodes(offer: &Offer, requests: &[Amount]) -> f64 {
    let free =
        |name: &str| offer.free.iter().find(|it| it.name == name).map_or(1, |it| it.value.max(1));
    requests.iter().map(|it| (it.value as f64 / free(&it.name) as f64).ceil()).fold(1.0, f64::max)
}
