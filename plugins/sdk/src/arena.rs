//! An allocator for instances that live for one call.
//!
//! The standard one grows the memory on its first use. For the host that is two `mprotect` calls,
//! each of which interrupts every core, and together they cost more than a small decision. So the
//! first allocations come from memory that is there from the start, and are never reused.

#![allow(unsafe_code, reason = "there is no safe way to be an allocator")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::UnsafeCell;
use std::sync::atomic::{AtomicUsize, Ordering};

const SIZE: usize = 256 << 10;

#[cfg(target_arch = "wasm32")]
#[global_allocator]
static ALLOCATOR: Arena = Arena::new();

struct Arena {
    bytes: UnsafeCell<[u8; SIZE]>,
    used: AtomicUsize,
}

// SAFETY: `used` hands out each byte once at most, so no two threads get the same one.
unsafe impl Sync for Arena {}

impl Arena {
    const fn new() -> Self {
        Self { bytes: UnsafeCell::new([0; SIZE]), used: AtomicUsize::new(0) }
    }

    fn take(&self, layout: Layout) -> Option<*mut u8> {
        let base = self.bytes.get().cast::<u8>();
        let start = |used| used + base.wrapping_add(used).align_offset(layout.align());
        let end = |used| start(used).checked_add(layout.size()).filter(|&end| end <= SIZE);
        let used = self.used.fetch_update(Ordering::Relaxed, Ordering::Relaxed, end).ok()?;
        Some(base.wrapping_add(start(used)))
    }

    fn holds(&self, block: *mut u8) -> bool {
        block.addr().wrapping_sub(self.bytes.get().addr()) < SIZE
    }
}

// SAFETY: a block is either a fresh, aligned part of the arena, or is `System`'s from start to end.
unsafe impl GlobalAlloc for Arena {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises about `layout` are the ones that `System` needs.
        self.take(layout).unwrap_or_else(|| unsafe { System.alloc(layout) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if !self.holds(block) {
            // SAFETY: a block outside the arena came from `System`, with this layout.
            unsafe { System.dealloc(block, layout) }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_are_aligned_and_apart_and_overflow_to_the_system() {
        let arena = Arena::new();
        let layout = |size, align| Layout::from_size_align(size, align).unwrap();
        let [first, second] = [layout(3, 1), layout(8, 64)].map(|it| arena.take(it).unwrap());
        assert!(second.addr() % 64 == 0 && second.addr() >= first.addr() + 3);

        // SAFETY: the size is not zero, and the block is freed once, with its own layout.
        unsafe {
            let large = arena.alloc(layout(SIZE, 1));
            assert!(arena.holds(second) && !arena.holds(large));
            arena.dealloc(large, layout(SIZE, 1));
        }
    }
}
