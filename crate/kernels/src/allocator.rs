//! An allocator that says when it fails. Rust's own hook for that is not stable.

use std::alloc::{GlobalAlloc, Layout};

/// `on_failure` must not panic. If it allocates, it may be called again.
pub struct Watched<A> {
    pub allocator: A,
    pub on_failure: fn(),
}

impl<A> Watched<A> {
    fn watch(&self, memory: *mut u8) -> *mut u8 {
        if memory.is_null() {
            (self.on_failure)();
        }
        memory
    }
}

// SAFETY: every call and every result is passed on as it is.
unsafe impl<A: GlobalAlloc> GlobalAlloc for Watched<A> {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's.
        self.watch(unsafe { self.allocator.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's.
        self.watch(unsafe { self.allocator.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's.
        self.watch(unsafe { self.allocator.realloc(memory, layout, size) })
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: the caller's.
        unsafe { self.allocator.dealloc(memory, layout) }
    }
}
