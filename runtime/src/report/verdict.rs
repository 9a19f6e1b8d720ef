//! The answers that a test can give.

use std::fmt;

/// What a test found. All but [`Pass`](Self::Pass) and [`Error`](Self::Error) can be asked for with
/// `should_fail`, by their names in lower case.
///
/// They are ordered by weight: of several findings, a report leads with the greatest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Verdict {
    /// Every check passed.
    Pass,
    /// The test could not have failed.
    Inconclusive,
    /// The result breaks an explicit rule, and is within the rounding budget.
    Rounding,
    /// A `#[parity_check]` failed.
    Check,
    /// The result is further from exact than rounding explains.
    Wrong,
    /// Inf or NaN stands where it must not, or is missing.
    NonFinite,
    /// Eager overflows or underflows inside the graph, and so gives a wrong output.
    Overflow,
    /// A sample's output depends on the rest of its batch.
    Batch,
    /// A second run gave other bits.
    Unrepeatable,
    /// The kernel misused memory or a barrier, or left an output unwritten.
    Memory,
    /// There was no result to judge: a tool is missing, or the kernel crashed.
    Error,
}

/// The name in lower case, as `should_fail` spells it.
impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}
