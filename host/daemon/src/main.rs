//! The `quarterdeck` command.

use std::process::ExitCode;

/// Gives memory back after a compilation, which glibc's allocator does not.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    quarterdeck::commands::main()
}
