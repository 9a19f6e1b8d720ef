//! Allocation of large arrays on huge pages. With 4 KiB pages, the page faults on first use take
//! longer than the arithmetic that fills the array.

/// An empty vector with this capacity. On Linux, a large vector is backed by huge pages.
pub(crate) fn with_capacity<T>(capacity: usize) -> Vec<T> {
    advised(Vec::with_capacity(capacity))
}

/// A vector of `len` zeros, allocated as in [`with_capacity`]. New pages are not touched, since the
/// system hands them out zeroed.
pub(crate) fn zeros<T: Clone + Default>(len: usize) -> Vec<T> {
    advised(vec![T::default(); len])
}

/// A copy of `elements`, allocated with [`with_capacity`].
pub(crate) fn copied<T: Copy>(elements: &[T]) -> Vec<T> {
    let mut copy = with_capacity(elements.len());
    copy.extend_from_slice(elements);
    copy
}

fn advised<T>(mut vector: Vec<T>) -> Vec<T> {
    advise(vector.as_mut_ptr().cast(), vector.capacity() * size_of::<T>());
    vector
}

/// Asks the system to use huge pages for the aligned 2 MiB ranges within an allocation.
#[cfg(target_os = "linux")]
pub(crate) fn advise(address: *mut u8, bytes: usize) {
    const HUGE_PAGE: usize = 2 << 20;
    let start = address.addr().next_multiple_of(HUGE_PAGE);
    let end = (address.addr() + bytes) / HUGE_PAGE * HUGE_PAGE;
    if start < end {
        // SAFETY: `MADV_HUGEPAGE` does not change the contents of memory.
        unsafe { libc::madvise(address.with_addr(start).cast(), end - start, libc::MADV_HUGEPAGE) };
    }
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn advise(_: *mut u8, _: usize) {}

/// Makes glibc's allocator keep freed arrays for the next ones, which would otherwise each be
/// faulted in anew. The limits are the largest that it may choose by itself.
pub(crate) fn keep_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        const LARGEST_KEPT: i32 = 32 << 20;
        static ONCE: std::sync::Once = std::sync::Once::new();
        // SAFETY: `mallopt` takes the allocator's lock, and changes only how later calls get memory.
        ONCE.call_once(|| unsafe {
            libc::mallopt(libc::M_MMAP_THRESHOLD, LARGEST_KEPT);
            libc::mallopt(libc::M_TRIM_THRESHOLD, 2 * LARGEST_KEPT);
        });
    }
}
