//! The smallest size of each benchmark. The tests run them all, so that none can rot unseen.

use std::sync::atomic::{AtomicBool, Ordering};

static IS_TINY: AtomicBool = AtomicBool::new(false);

/// Stands for the path of the daemon under test.
pub const OWN_BINARY: &str = "QUARTERDECK";

/// For the sizes that have a flag.
pub fn flags(benchmark: &str) -> Option<&'static str> {
    Some(match benchmark {
        "admission" => "--rounds 1 --seconds 1 --connections 2 --pods 5 --against QUARTERDECK",
        "policies" => "--rounds 1 --seconds 1 --connections 2 --pods 5",
        "reload" => "--swaps 2 --cold-swaps 1 --connections 2 --rounds 1",
        "scheduling" => "--nodes 13 --rounds 1 --backlog 10 --against QUARTERDECK",
        "gangs" => "--gangs 8 --kills 0 --preemptions 2 --rounds 1",
        "capacity" => "--releases 2",
        "pools" => "--cycles 1 --minutes 5",
        "topology" => "--cases 10",
        "victims" => "--rounds 2 --large 20",
        "languages" => "--decisions 1",
        "faults" => "--minutes 1",
        "instructions" => "",
        _ => return None,
    })
}

/// For the sizes that a figure's name fixes.
pub fn or<T>(tiny: T, full: T) -> T {
    if IS_TINY.load(Ordering::Relaxed) { tiny } else { full }
}

pub fn switch_on() {
    IS_TINY.store(true, Ordering::Relaxed);
}
