//! Room for large arrays. Faulting in fresh 4 KiB pages takes longer than the arithmetic that fills them.

/// An empty vector with this capacity. A large one asks Linux for huge pages.
pub(crate) fn with_capacity<T>(capacity: usize) -> Vec<T> {
    advised(Vec::with_capacity(capacity))
}

/// As [`with_capacity`], filled with zeros. Fresh pages are not touched, since they hold zeros already.
pub(crate) fn zeros<T: Clone + Default>(len: usize) -> Vec<T> {
    advised(vec![T::default(); len])
}

/// As [`with_capacity`], filled with a copy.
pub(crate) fn copied<T: Copy>(elements: &[T]) -> Vec<T> {
    let mut copy = with_capacity(elements.len());
    copy.extend_from_slice(elements);
    copy
}

fn advised<T>(mut vector: Vec<T>) -> Vec<T> {
    advise(vector.as_mut_ptr().cast(), vector.capacity() * size_of::<T>());
    vector
}

/// Asks for huge pages behind an allocation.
#[cfg(target_os = "linux")]
pub(crate) fn advise(address: *mut u8, bytes: usize) {
    const HUGE_PAGE: usize = 2 << 20;
    let (start, end) = (
        address.addr().next_multiple_of(HUGE_PAGE),
        (address.addr() + bytes) / HUGE_PAGE * HUGE_PAGE,
    );
    if start < end {
        // SAFETY: this advice changes no contents.
        unsafe { libc::madvise(address.with_addr(start).cast(), end - start, libc::MADV_HUGEPAGE) };
    }
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn advise(_: *mut u8, _: usize) {}
