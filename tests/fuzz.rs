//! libFuzzer over one of the daemon's parsers. `cargo xtask fuzz` builds and runs it.

#![no_main]

use std::sync::LazyLock;
use std::{env, fs};

use quarterdeck::fuzz::{TARGETS, Target};

static TARGET: LazyLock<Target> = LazyLock::new(|| {
    let wanted = env::var("FUZZ_TARGET").unwrap_or_default();
    TARGETS.into_iter().find(|(name, ..)| *name == wanted).expect("FUZZ_TARGET names a parser")
});

libfuzzer_sys::fuzz_target!(
    init: fs::write("corpus/seed", TARGET.1).expect("the working folder has a corpus"),
    |bytes: &[u8]| TARGET.2(bytes)
);
