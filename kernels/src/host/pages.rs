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

#[cfg(not(target_os = "linux"))]
fn advised<T>(vector: Vec<T>) -> Vec<T> {
    vector
}

#[cfg(target_os = "linux")]
fn advised<T>(vector: Vec<T>) -> Vec<T> {
    const HUGE_PAGE: usize = 2 << 20;
    let (address, bytes) = (vector.as_ptr() as usize, vector.capacity() * size_of::<T>());
    let (start, end) =
        (address.next_multiple_of(HUGE_PAGE), (address + bytes) / HUGE_PAGE * HUGE_PAGE);
    if start < end {
        // SAFETY: the range is within one allocation, and this advice changes none of its contents.
        unsafe { libc::madvise(start as *mut libc::c_void, end - start, libc::MADV_HUGEPAGE) };
    }
    vector
}
