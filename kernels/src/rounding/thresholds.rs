//! Thresholds that several rounding rules share. docs/reference/budget.md lists those that belong to one
//! rule.

/// How many standard deviations an error is assumed to reach when deciding whether it may cross a
/// discontinuity or a pole. A normal error goes further once in 10^9, so a tensor with a thousand
/// elements near a discontinuity still keeps to the false positive rate of 10^-6.
pub(crate) const REACH: f64 = 6.0;

/// How many standard deviations a random quantity is assumed to stay within, for uses where being
/// wrong only costs accuracy. A normal variable goes further once in 16,000. Functions are probed
/// this far from their argument, and means over error samples are raised by this many standard
/// errors.
pub(crate) const UNLIKELY: f64 = 4.0;

/// A relative change below this is treated to first order. The second-order term is then about an
/// eighth of the first or less, which adds under 2% to a variance.
pub(crate) const SLIGHT: f64 = 1.0 / 8.0;

/// The safety factor on an error size that is known only from the error samples. With as few as 8
/// samples, a root mean square comes out below half of its true value once in 50.
pub(crate) const CAUTION: f64 = 2.0;

/// A fraction `1 / REGIONS` of a row or a tensor counts as a region, such as one tile of a kernel.
/// Fewer elements than that may be scattered ones that stand out by chance.
pub(crate) const REGIONS: usize = 8;

/// The most runs of the graph that one stage of the search spends on one group of ties (values that
/// rounding may put on either side of a discontinuity). No tie lists more branches than this.
pub(crate) const MAX_BRANCHES: usize = 512;
