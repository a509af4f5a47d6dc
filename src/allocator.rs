//! mimalloc, as servers allocate and free arrays from many threads, where the system allocator is slow.
//! Large blocks alone get huge pages: they then fault in ten times faster, and a small server stays small.
#![allow(unsafe_code, reason = "there is no safe way to be an allocator")]

use std::alloc::{GlobalAlloc, Layout};
use std::sync::Once;

use libc::{MADV_HUGEPAGE, MADV_NOHUGEPAGE, PR_SET_THP_DISABLE, c_int, c_ulong};
use mimalloc::MiMalloc;

const HUGE_PAGE_BYTES: usize = 2 << 20;
const LARGE_BYTES_MIN: usize = 2 * HUGE_PAGE_BYTES;
/// Above this, zeros are left to come as they are first touched.
const CLEARED_BYTES_MAX: usize = 64 << 20;
/// `PR_THP_DISABLE_EXCEPT_ADVISED`, since Linux 6.18.
const EXCEPT_ADVISED: c_ulong = 2;

pub struct Allocator;

/// For the huge pages that lie wholly within a block. Advice that is refused costs only speed.
#[inline]
fn advise(block: *mut u8, bytes: usize, advice: c_int) -> *mut u8 {
    static ALLOWED: Once = Once::new();
    if bytes >= LARGE_BYTES_MIN && !block.is_null() {
        let (skipped, none): (usize, c_ulong) = (block.align_offset(HUGE_PAGE_BYTES), 0);
        // SAFETY: the range is the caller's own, and neither call changes what memory holds.
        unsafe {
            // mimalloc has turned them off for the whole process.
            ALLOWED.call_once(|| {
                if libc::prctl(PR_SET_THP_DISABLE, none + 1, EXCEPT_ADVISED, none, none) != 0 {
                    libc::prctl(PR_SET_THP_DISABLE, none, none, none, none);
                }
            });
            libc::madvise(block.add(skipped).cast(), (bytes - skipped) / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES, advice);
        }
    }
    block
}

// SAFETY: every block is mimalloc's, which is handed the caller's own arguments.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        advise(unsafe { MiMalloc.alloc(layout) }, layout.size(), MADV_HUGEPAGE)
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        if !(LARGE_BYTES_MIN..=CLEARED_BYTES_MAX).contains(&layout.size()) {
            return advise(unsafe { MiMalloc.alloc_zeroed(layout) }, layout.size(), MADV_HUGEPAGE);
        }
        // mimalloc may clear a block itself, which would fault it in before the advice.
        let block = unsafe { self.alloc(layout) };
        if !block.is_null() {
            unsafe { block.write_bytes(0, layout.size()) };
        }
        block
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        if bytes.max(layout.size()) < LARGE_BYTES_MIN {
            return unsafe { MiMalloc.realloc(block, layout, bytes) };
        }
        // SAFETY: the caller promises that the size suits the alignment, and two live blocks do not overlap.
        unsafe {
            let moved = self.alloc(Layout::from_size_align_unchecked(bytes, layout.align()));
            if !moved.is_null() {
                moved.copy_from_nonoverlapping(block, bytes.min(layout.size()));
                self.dealloc(block, layout);
            }
            moved
        }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        unsafe { MiMalloc.dealloc(advise(block, layout.size(), MADV_NOHUGEPAGE), layout) }
    }
}
