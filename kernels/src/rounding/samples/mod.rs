//! Samples of a sound implementation's errors, and the sizes that are read from them.
//!
//! A sample is one random error for each element. An operation carries its operands' samples on by
//! its slopes, and adds a fresh draw for each rounding of its own. A few samples misjudge a single
//! element, so they are not used alone: the operation also works out what each element's error would
//! be if its operands' were unrelated, and the samples correct that.

mod broadcast;
mod calibration;
mod draws;
mod energies;
mod fresh;
pub(crate) mod lines;
pub(crate) mod pointwise;
mod sheet;

pub(crate) use broadcast::BroadcastMap;
pub(crate) use calibration::largest_variance;
pub(crate) use draws::Sampler;
pub(crate) use energies::SquaredErrors;
pub(crate) use sheet::{ElementEstimate, EstimateBlock, ThreadOutput, fill};

/// An error in units of [`SAMPLE_STEP`] deviations. An error needs few digits, and its deviation
/// gives it all the range.
pub(crate) type ErrorSample = i16;

/// A sample reaches 8 deviations, which the largest of [`MAX_SAMPLES`] cannot exceed.
pub(crate) const SAMPLE_STEP: f32 = 1.0 / 4096.0;

const MAX_SAMPLES: usize = 32;

/// The elements that are worked on at once. Their arrays fit the first-level cache.
const BLOCK: usize = 256;

/// The elements that a thread takes at once.
pub(crate) const PIECE: usize = 32 * BLOCK;

/// A factor of samples as an `f32`. One that is no number, or so small that its products would be
/// subnormal, counts as zero.
#[inline(always)]
pub(crate) fn narrowed(x: f64) -> f32 {
    const LIMIT: f32 = 1e18;
    let x = x as f32;
    if (x.abs() > 1.0 / LIMIT) & (x.abs() < LIMIT) { x } else { 0.0 }
}

/// How many samples to take of a graph whose largest result has this many elements. It is a power of
/// two. A large tensor needs few, since its elements vouch for one another.
pub(crate) fn count(largest: usize, combines_errors: bool) -> usize {
    /// The sampled errors of the largest result, unless that leaves too few samples.
    const ERRORS: usize = 1 << 20;
    // A sum may combine many errors into one, which then has only the samples to go by.
    let fewest = if combines_errors { 8 } else { 4 };
    (ERRORS / largest.next_power_of_two()).clamp(fewest, MAX_SAMPLES)
}
