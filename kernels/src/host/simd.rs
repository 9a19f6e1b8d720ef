//! Building a hot loop a second time, for wider vectors than every processor has.

/// Runs `work` with AVX2 if the processor has it. That reaches only what is inlined into `work`, which
/// must itself be `#[inline(always)]`. Rust never contracts or reorders, so the results are the same.
#[inline(always)]
pub(crate) fn widest<T>(work: impl FnOnce() -> T) -> T {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
        #[target_feature(enable = "avx2,fma")]
        fn with_avx2<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        // SAFETY: the processor has both features.
        return unsafe { with_avx2(work) };
    }
    work()
}
