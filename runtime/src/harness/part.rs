//! The conformance suite's entry point into the test harness. The suite has a separate test for
//! each memory layout and each stress family (a kind of hard input, such as zeros or NaN).
//! `run_part` runs one such test, and returns a failure as a [`TestEnding`] instead of panicking.

use super::ParityTest;
use super::explore::Explorer;
use crate::Rule;

/// The result of one test of the conformance suite.
pub enum TestEnding {
    /// The test passed.
    Passed,
    /// The test failed. Holds the report, or only its headline if the failure was expected.
    Failed(String),
    /// No run could be judged. Holds the reason.
    Unjudged(&'static str),
}

impl ParityTest<'_> {
    /// Runs only the layouts and stress families that the options select, or the unmodified inputs
    /// if they select none.
    ///
    /// If `is_known`, a failure is expected, and is neither diagnosed nor saved. A pass saves no
    /// files, since a suite has thousands of tests.
    pub fn run_part(self, is_known: bool) -> TestEnding {
        let rule = Rule::in_module(self.module, &self.options);
        let explorer = Explorer::new(&self, &rule);
        let seed = self.first_seed(&rule);
        let outcome = match explorer.and_then(|explorer| explorer.part(seed, !is_known)) {
            Ok(Err(why)) => return TestEnding::Unjudged(why),
            Ok(Ok(outcome)) if outcome.report.passed() => return TestEnding::Passed,
            Ok(Ok(outcome)) if is_known => return TestEnding::Failed(outcome.report.headline),
            Ok(Ok(outcome)) => Ok(outcome),
            Err(error) => Err(error),
        };
        TestEnding::Failed(self.conclude(&rule, |_| outcome).text)
    }
}
