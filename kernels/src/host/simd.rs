//! Vectorisation of hot loops, with the instruction set chosen at run time.

/// Runs `work` compiled for AVX2 if the processor has it, and for the baseline otherwise.
///
/// Only code that is inlined here is compiled for AVX2, so `work` must be `#[inline(always)]`. Rust
/// never fuses or reorders floating-point operations, so both versions give the same results.
#[inline(always)]
pub(crate) fn vectorised<T>(work: impl FnOnce() -> T) -> T {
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

/// The sum of `term` for `0..len`, in a fixed order that vectorises.
#[inline(always)]
pub(crate) fn sum(len: usize, term: impl Fn(usize) -> f64) -> f64 {
    const LANES: usize = 8;
    let mut lanes = [0.0; LANES];
    for first in (0..len / LANES).map(|group| group * LANES) {
        lanes.iter_mut().enumerate().for_each(|(lane, sum)| *sum += term(first + lane));
    }
    lanes.into_iter().chain((len / LANES * LANES..len).map(term)).sum()
}
