//! What a pass has shown: how slight a fault it would have caught, and what it has not checked.

use super::number::{at_least, counted};
use std::fmt;

/// The line of a pass names this many entries. `report.json` has them all.
const NAMED: usize = 4;

/// Something that a test has not checked.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct NotChecked {
    /// A word that stays the same in later releases, such as `pole`. docs/reports.md lists them.
    pub reason: &'static str,
    /// How many elements, ties, outputs or runs it is about, summed over the test's runs.
    pub count: usize,
    unit: &'static str,
    text: String,
}

impl NotChecked {
    /// It reads as the count, the unit and then the text.
    pub(crate) fn new(
        reason: &'static str,
        count: usize,
        unit: &'static str,
        text: impl Into<String>,
    ) -> Self {
        Self { reason, count, unit, text: text.into() }
    }
}

/// The words of the report, which may change.
impl fmt::Display for NotChecked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", counted(self.count, self.unit), self.text)
    }
}

/// What one run has shown, or several together.
#[derive(Clone, Default)]
pub(crate) struct Coverage {
    /// For each output that holds floats, its resolution in the run where that is finest.
    resolutions: Vec<Option<f64>>,
    pub not_checked: Vec<NotChecked>,
    /// How many runs the test has, if it has several.
    pub runs: Option<usize>,
}

impl Coverage {
    /// Takes in each output's resolution in one more run.
    pub fn sharpen(&mut self, resolutions: impl ExactSizeIterator<Item = Option<f64>>) {
        self.resolutions.resize(self.resolutions.len().max(resolutions.len()), None);
        for (finest, own) in self.resolutions.iter_mut().zip(resolutions) {
            *finest = finest.iter().copied().chain(own).reduce(f64::min);
        }
    }

    pub fn list(&mut self, entry: &NotChecked) {
        let is_same =
            |other: &&mut NotChecked| (other.reason, &other.text) == (entry.reason, &entry.text);
        match self.not_checked.iter_mut().find(is_same) {
            Some(listed) => listed.count += entry.count,
            None => self.not_checked.push(entry.clone()),
        }
    }

    /// That of the output where it is coarsest.
    pub fn resolution(&self) -> Option<f64> {
        self.resolutions.iter().flatten().copied().reduce(f64::max)
    }

    /// Such as `2.4e-7`.
    pub fn resolution_in_words(&self) -> Option<String> {
        self.resolution().map(|e| if e.is_finite() { at_least(e) } else { "none".to_owned() })
    }

    /// The first few entries, if there are any.
    pub fn not_checked_in_words(&self) -> Option<String> {
        let named = self.not_checked.iter().take(NAMED).map(ToString::to_string);
        let others = self.not_checked.len().saturating_sub(NAMED);
        let all: Vec<String> =
            named.chain((others > 0).then(|| format!("and {others} more"))).collect();
        (!all.is_empty()).then(|| all.join("; "))
    }
}

/// The end of the line of a pass.
impl fmt::Display for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.runs
            .iter()
            .try_for_each(|&runs| write!(f, ", the least in {}", counted(runs, "run")))?;
        self.resolution_in_words()
            .iter()
            .try_for_each(|words| write!(f, ", resolution {words}"))?;
        self.not_checked_in_words().iter().try_for_each(|words| write!(f, ". Not checked: {words}"))
    }
}
