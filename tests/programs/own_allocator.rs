//! Allocates a megabyte through its own allocator. That passes each request on to `malloc`, unless the
//! variable `WAY` is `arena`.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ffi::{CStr, c_char};
use std::hint::black_box;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const ARENA_BYTES: usize = 64 << 20;
static mut ARENA: [u8; ARENA_BYTES] = [0; ARENA_BYTES];
static USED: AtomicUsize = AtomicUsize::new(0);

unsafe extern "C" {
    fn getenv(name: *const c_char) -> *const c_char;
}

fn uses_arena() -> bool {
    unsafe { CStr::from_ptr(getenv(c"WAY".as_ptr())) == c"arena" }
}

struct Either;

unsafe impl GlobalAlloc for Either {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if !uses_arena() {
            return unsafe { System.alloc(layout) };
        }
        let offset = USED.fetch_add(layout.size() + layout.align(), Relaxed);
        assert!(offset + layout.size() + layout.align() <= ARENA_BYTES);
        let start = unsafe { (&raw mut ARENA).cast::<u8>().add(offset) };
        start.wrapping_add(start.align_offset(layout.align()))
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        if !uses_arena() {
            unsafe { System.dealloc(pointer, layout) }
        }
    }
}

#[global_allocator]
static ALLOCATOR: Either = Either;

#[inline(never)]
fn fill() {
    for _ in 0..black_box(1000) {
        black_box(vec![1u8; 1000]);
    }
}

fn main() {
    fill();
}
