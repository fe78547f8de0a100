//! The `quarterdeck` command.

use std::process::ExitCode;

/// Gives memory back after a compilation, which glibc's allocator does not.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    // One byte in use would keep a whole huge page resident, which doubles a small daemon's memory.
    let _ = rustix::thread::disable_transparent_huge_pages(true);
    if let Some(no_proxy) = quarterdeck_formats::proxy::lenient_no_proxy() {
        for name in ["NO_PROXY", "no_proxy"] {
            #[allow(unsafe_code, reason = "kube-rs reads this from the environment alone")]
            // SAFETY: no other thread has been started yet.
            unsafe {
                std::env::set_var(name, &no_proxy);
            }
        }
    }
    quarterdeck::commands::main()
}
