//! The possible results of a test.

use std::fmt;

/// What a test found. `should_fail` accepts the lower-case name of every verdict except
/// [`Pass`](Self::Pass) and [`Error`](Self::Error).
///
/// Verdicts are ordered by severity. A report with several findings leads with the greatest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Verdict {
    /// Every check passed.
    Pass,
    /// The test proves nothing, because a clearly wrong result would have passed too.
    Inconclusive,
    /// The result breaks an explicit tolerance (`ulp`, `rtol` or `atol`), but is within the
    /// rounding budget.
    Rounding,
    /// A `#[parity_check]` failed.
    Check,
    /// The result is further from the f64 reference than rounding can explain.
    Wrong,
    /// The result has an Inf or NaN where none is allowed, or lacks one that the reference has.
    NonFinite,
    /// Running the graph one operation at a time in its own dtypes (the eager reference) gives a
    /// wrong output, because an intermediate value overflows or underflows.
    Overflow,
    /// The output of a batch item depends on the other items in its batch.
    Batch,
    /// A second run on the same inputs was not bit-identical to the first.
    Unrepeatable,
    /// The kernel misused memory or a barrier, or left an output element unwritten.
    Memory,
    /// There was no result to judge, for example because a tool is missing or the kernel crashed.
    Error,
}

/// Prints the name in lower case, as it is written in `should_fail`.
impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}
