//! Vectorisation of hot loops, with the instruction set chosen at run time.

/// Runs `work` compiled for AVX2 if the processor has it, and for the baseline otherwise.
///
/// Only code that is inlined here is compiled for AVX2, so `work` must be `#[inline(always)]`. Rust
/// never fuses or reorders floating-point operations, so both versions give the same results.
#[inline(always)]
pub(crate) fn vectorised<T>(work: impl FnOnce() -> T) -> T {
    #[cfg(target_arch = "x86_64")]
    if has_fma() {
        #[target_feature(enable = "avx2,fma")]
        fn with_avx2<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        // SAFETY: on x86-64, `has_fma` has found both features.
        return unsafe { with_avx2(work) };
    }
    work()
}

/// Whether `mul_add` is a single instruction in [`vectorised`] code.
#[inline(always)]
pub(crate) fn has_fma() -> bool {
    #[cfg(target_arch = "x86_64")]
    return is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma");
    #[cfg(not(target_arch = "x86_64"))]
    cfg!(target_arch = "aarch64")
}

/// Asks the processor to load `len` elements from position `start` on, if `data` has them.
#[inline(always)]
pub(crate) fn prefetch<T>(data: &[T], start: usize, len: usize) {
    const CACHE_LINE: usize = 64;
    for element in
        data.get(start..start + len).unwrap_or_default().chunks(CACHE_LINE / size_of::<T>())
    {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: every x86-64 processor has SSE, and the address is that of an element.
        unsafe {
            std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(
                element.as_ptr().cast(),
            );
        }
        _ = element;
    }
}
