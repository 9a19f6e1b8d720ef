//! Thresholds that the rounding rules of several operations share.

/// How many standard deviations an error is assumed to reach when deciding whether it may cross a
/// discontinuity or a pole. A normal error goes further once in 10^9, so a tensor with a thousand
/// elements near a discontinuity still keeps to the false positive rate of 10^-6.
pub(crate) const REACH: f64 = 6.0;

/// How many standard deviations a random quantity is assumed to stay within, for uses where being
/// wrong only makes the budget less accurate. A normal variable goes further once in 16,000. A
/// function's slope is measured this far from its argument, and a mean of simulated errors is
/// raised by this many standard errors.
pub(crate) const UNLIKELY: f64 = 4.0;

/// A relative change below this is treated to first order. The second-order term is then about an
/// eighth of the first or less, which adds under 2% to a variance.
pub(crate) const SLIGHT: f64 = 1.0 / 8.0;

/// The safety factor on the size of an error that is known only from a few simulated runs (error
/// samples). With as few as 8 of them, a root mean square comes out below half of its true value
/// once in 50.
pub(crate) const CAUTION: f64 = 2.0;

/// Elements count as a region, such as one tile of a kernel, if they make up `1 / REGIONS` of a row
/// or a tensor. Fewer than that may be scattered ones that stand out by chance.
pub(crate) const REGIONS: usize = 8;

/// Limits the search for the outcomes (branches) that a kernel took at ties, which are values that
/// rounding may put on either side of a discontinuity. One stage of the search spends at most this
/// many runs of the graph on a group of ties, and no tie lists more branches.
pub(crate) const MAX_BRANCHES: usize = 512;
