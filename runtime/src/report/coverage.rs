//! How much a passing test proves: the smallest error that it would have caught (its resolution),
//! and what it did not check.

use super::number::{counted, round_up};
use std::fmt;

/// The summary line of a pass names at most this many unchecked things. `report.json` has them all.
const MAX_NAMED: usize = 4;

/// Something that a test has not checked.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct NotChecked {
    /// Why it was not checked, such as `pole` for elements too near a pole of a function. These
    /// identifiers stay the same in later releases, and docs/reference/reports.md lists them.
    pub reason: &'static str,
    /// How many things (such as elements, outputs or runs) were not checked, summed over the test's
    /// runs.
    pub count: usize,
    unit: &'static str,
    text: String,
}

impl NotChecked {
    /// The entry prints as `count`, `unit` and `text`, such as "3 elements too near a pole to
    /// judge". `unit` is a noun in the singular.
    pub(crate) fn new(
        reason: &'static str,
        count: usize,
        unit: &'static str,
        text: impl Into<String>,
    ) -> Self {
        Self { reason, count, unit, text: text.into() }
    }
}

/// Prints the entry as reports word it. The wording may change between releases.
impl fmt::Display for NotChecked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", counted(self.count, self.unit), self.text)
    }
}

/// How much one run, or all runs of a test together, could detect: the resolution (the smallest
/// relative error of a whole output that would have failed), and what was not checked.
#[derive(Clone, Default)]
pub(crate) struct Coverage {
    /// For each output, the smallest `e` for which some run would have failed with that output
    /// multiplied by `1 + e`. `None` if this was not measured, as for an output that holds no
    /// floats.
    resolutions: Vec<Option<f64>>,
    pub not_checked: Vec<NotChecked>,
    /// How many runs the test made, or `None` for a test that consists of one run.
    pub runs: Option<usize>,
}

impl Coverage {
    /// Merges in one more run's resolution for each output (the smallest relative error that would
    /// have failed), keeping the smaller value.
    pub fn keep_finest(&mut self, resolutions: impl ExactSizeIterator<Item = Option<f64>>) {
        self.resolutions.resize(self.resolutions.len().max(resolutions.len()), None);
        for (finest, latest) in self.resolutions.iter_mut().zip(resolutions) {
            *finest = finest.iter().copied().chain(latest).reduce(f64::min);
        }
    }

    /// Adds `entry` to the unchecked things. Entries with the same reason and text are merged by
    /// adding their counts.
    pub fn list(&mut self, entry: &NotChecked) {
        let is_same =
            |other: &&mut NotChecked| (other.reason, &other.text) == (entry.reason, &entry.text);
        match self.not_checked.iter_mut().find(is_same) {
            Some(listed) => listed.count += entry.count,
            None => self.not_checked.push(entry.clone()),
        }
    }

    /// The smallest relative error of a whole output that would have failed, for the least
    /// sensitive output.
    pub fn resolution(&self) -> Option<f64> {
        self.resolutions.iter().flatten().copied().reduce(f64::max)
    }

    /// The resolution (the smallest relative error that would have failed) rounded up to two
    /// digits, such as `2.4e-7`, or `none` if it is infinite.
    pub fn resolution_in_words(&self) -> Option<String> {
        self.resolution().map(|e| if e.is_finite() { round_up(e) } else { "none".to_owned() })
    }

    /// The first few unchecked things as one line of text, or `None` if everything was checked.
    pub fn not_checked_in_words(&self) -> Option<String> {
        let named = self.not_checked.iter().take(MAX_NAMED).map(ToString::to_string);
        let others = self.not_checked.len().saturating_sub(MAX_NAMED);
        let all: Vec<String> =
            named.chain((others > 0).then(|| format!("and {others} more"))).collect();
        (!all.is_empty()).then(|| all.join("; "))
    }
}

/// Prints the end of a passing test's summary line: the number of runs, the smallest relative error
/// that would have failed, and what was not checked.
impl fmt::Display for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(runs) = self.runs {
            write!(f, ", the least in {}", counted(runs, "run"))?;
        }
        if let Some(words) = self.resolution_in_words() {
            write!(f, ", resolution {words}")?;
        }
        self.not_checked_in_words().iter().try_for_each(|words| write!(f, ". Not checked: {words}"))
    }
}
