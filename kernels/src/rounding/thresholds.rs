//! The thresholds that several rules share. docs/budget.md lists those that belong to one rule.

/// How many deviations an error can reach, when asking whether it may cross a jump or a pole. A normal error goes
/// further once in 10^9, so a tensor with a thousand elements near a jump keeps to the rate of false positives of 10^-6.
pub(crate) const REACH: f64 = 6.0;

/// How many deviations a random quantity is taken to stay within, where a miss only costs accuracy. A normal one goes
/// further once in 16,000. Functions are probed this far out, and means of samples are raised by this many standard errors.
pub(crate) const UNLIKELY: f64 = 4.0;

/// A relative change below this is first order: the next term is an eighth of it, which adds under 2% to a variance.
pub(crate) const SLIGHT: f64 = 1.0 / 8.0;

/// The factor of safety on what only the samples tell. With as few as 8 of them, a root mean square is below half of its
/// true size once in 50.
pub(crate) const CAUTION: f64 = 2.0;

/// One part in this many of a row or a tensor is a region, as a tile of a kernel is. Less may be scattered by chance.
pub(crate) const REGIONS: usize = 8;

/// The most runs of the graph that one group of ties gets in one stage of the search. No tie lists more sides than that.
pub(crate) const MAX_SIDES: usize = 512;
