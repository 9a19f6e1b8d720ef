//! A test of the conformance suite.

use super::ParityTest;
use super::explore::Explorer;
use crate::Rule;

/// How one ends.
pub enum TestEnding {
    /// It passed.
    Passed,
    /// It failed, with this report.
    Failed(String),
    /// Nothing could be judged, for this reason.
    Unjudged(&'static str),
}

impl ParityTest<'_> {
    /// Runs only the layouts and stress families that the options choose, if they choose any. A failure that
    /// `is_known` is neither diagnosed nor saved, and a pass leaves no record, since a suite has thousands.
    pub fn run_part(self, is_known: bool) -> TestEnding {
        let rule = Rule::in_module(self.module, &self.options);
        let explorer = Explorer::new(&self, &rule);
        let outcome =
            match explorer.and_then(|explorer| explorer.part(self.first_seed(&rule), !is_known)) {
                Ok(Err(why)) => return TestEnding::Unjudged(why),
                Ok(Ok(outcome)) if outcome.report.passed() => return TestEnding::Passed,
                Ok(Ok(outcome)) if is_known => return TestEnding::Failed(outcome.report.headline),
                Ok(Ok(outcome)) => Ok(outcome),
                Err(error) => Err(error),
            };
        TestEnding::Failed(self.conclude(&rule, |_| outcome).text)
    }
}
