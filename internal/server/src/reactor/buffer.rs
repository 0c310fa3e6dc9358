//! Memory that O_DIRECT accepts.

use std::alloc::{self, Layout};
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::{fmt, slice};

/// The unit of alignment and size of all drive I/O.
pub const BLOCK: usize = 4096;

const HUGE_PAGE: usize = 2 << 20;

/// Whole, aligned blocks.
pub struct Buffer {
    memory: NonNull<u8>,
    layout: Layout,
    len: usize,
}

// SAFETY: a buffer is the only owner of its memory, as a `Vec<u8>` is.
unsafe impl Send for Buffer {}

impl Buffer {
    /// Zeroed blocks that hold at least `len` bytes.
    pub fn zeroed(len: usize) -> Self {
        let len = len.next_multiple_of(BLOCK);
        // A huge page is contiguous, so the kernel pins it once and the drive gets one segment.
        let huge = len >= HUGE_PAGE;
        let layout = Layout::from_size_align(len.max(BLOCK), if huge { HUGE_PAGE } else { BLOCK })
            .expect("buffers are far smaller than the address space");
        // SAFETY: the size is not zero.
        let memory = NonNull::new(unsafe { alloc::alloc(layout) })
            .unwrap_or_else(|| alloc::handle_alloc_error(layout));
        // SAFETY: the range is the allocation just made. The advice changes no contents, and
        // matters only for speed, so its result is ignored.
        unsafe {
            if huge {
                libc::madvise(memory.as_ptr().cast(), layout.size(), libc::MADV_HUGEPAGE);
            }
            memory.write_bytes(0, layout.size());
        }
        Self { memory, layout, len }
    }

    /// `bytes`, padded with zeros to whole blocks.
    pub fn copy_of(bytes: &[u8]) -> Self {
        let mut buffer = Self::zeroed(bytes.len());
        buffer[..bytes.len()].copy_from_slice(bytes);
        buffer
    }

    /// The most that it can hold.
    pub fn capacity(&self) -> usize {
        self.layout.size()
    }

    /// Makes it the fewest blocks that hold `len` bytes. What it held before stays in them.
    ///
    /// # Panics
    /// If `len` is over its capacity.
    pub fn resize(&mut self, len: usize) {
        assert!(len <= self.capacity());
        self.len = len.next_multiple_of(BLOCK);
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: `len` is within the allocation, all of which was initialized.
        unsafe { slice::from_raw_parts(self.memory.as_ptr(), self.len) }
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`, and the borrow of `self` is exclusive.
        unsafe { slice::from_raw_parts_mut(self.memory.as_ptr(), self.len) }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: the memory came from `alloc` with this layout.
        unsafe { alloc::dealloc(self.memory.as_ptr(), self.layout) }
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer({} bytes)", self.len)
    }
}

/// Has the allocator keep a few MiB that were freed. Large buffers come and go with each message,
/// and glibc would give them back to the kernel, which then has to map and clear them again.
pub(crate) fn keep_freed_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: these only set thresholds of the allocator, under its own lock.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 6 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 12 << 20);
    }
}
