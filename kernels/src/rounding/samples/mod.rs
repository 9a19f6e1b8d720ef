//! Simulates a correct kernel's rounding errors, and derives standard deviations from them.
//!
//! An *error sample* is one simulated error for each element of a tensor. An operation multiplies
//! its operands' samples by its slopes, and adds a new random error for each rounding of its own.
//!
//! A few samples estimate a single element's variance poorly, so they are not used alone. The
//! operation also computes each element's *expected* variance, which it would have if the operands'
//! errors were independent. The samples then correct that where errors add up or cancel.

mod broadcast;
mod calibration;
mod draws;
mod entries;
pub(crate) mod lines;
mod new_errors;
mod output;
pub(crate) mod pointwise;
mod squared_errors;

pub(crate) use broadcast::BroadcastMap;
pub(crate) use calibration::max_var_ratio;
pub(crate) use draws::Sampler;
pub(crate) use entries::{ElementEstimate, Entries, EntryColumns};
pub(crate) use output::{EstimateBlock, ThreadOutput, fill};
pub(crate) use squared_errors::SquaredErrors;

/// One element's error in one simulated run of a kernel, in units of [`SAMPLE_STEP`] standard
/// deviations. An error needs few digits, and the element's standard deviation supplies the range.
pub(crate) type ErrorSample = i16;

/// The unit in which a simulated error is stored, in standard deviations. An `i16` then spans ±8,
/// which is enough: none of [`MAX_SAMPLES`] errors can exceed their root mean square by that
/// factor.
pub(crate) const SAMPLE_STEP: f32 = 1.0 / 4096.0;

const MAX_SAMPLES: usize = 32;

/// The number of elements that are processed at once. Their arrays fit in the L1 cache.
pub(crate) const BLOCK: usize = 256;

/// The number of elements in one thread's piece of work.
pub(crate) const PIECE: usize = 32 * BLOCK;

/// Converts a factor that simulated errors are multiplied by to `f32`. The result is zero if the
/// factor is NaN, or so small or so large that its products could be subnormal or overflow.
#[inline(always)]
pub(crate) fn narrowed(x: f64) -> f32 {
    const LIMIT: f32 = 1e18;
    let x = x as f32;
    if (x.abs() > 1.0 / LIMIT) & (x.abs() < LIMIT) { x } else { 0.0 }
}

/// The number of simulated runs (error samples), a power of two, for a graph whose largest result
/// has `largest` elements. A large tensor needs few, since statistics are pooled over its elements.
/// `combines_errors` says whether the graph has a sum or similar over computed values.
pub(crate) fn count(largest: usize, combines_errors: bool) -> usize {
    /// The target for samples times elements in the largest result.
    const ERRORS: usize = 1 << 20;
    // A sum may reduce a large tensor to one element, whose variance must then be estimated from
    // its own samples alone.
    let fewest = if combines_errors { 8 } else { 4 };
    (ERRORS / largest.next_power_of_two()).clamp(fewest, MAX_SAMPLES)
}
