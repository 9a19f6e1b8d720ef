//! Runs selected layouts or stress families on their own, for the conformance suite, which has a
//! separate test for each.

use super::{Explorer, SweepOutcome};
use crate::Verdict;
use crate::harness::scenario::{InputChange, Scenario};
use crate::harness::stress::{Stress, Targets};
use tensor_parity_kernels::Error;

impl Explorer<'_> {
    /// Runs only the layouts and stress inputs that the options select, or the unmodified inputs if
    /// they select none. A failure is diagnosed only if `is_diagnosed` is set. The inner error is
    /// the reason why no run could be judged.
    pub fn part(
        mut self,
        seed: u64,
        is_diagnosed: bool,
    ) -> Result<Result<SweepOutcome, &'static str>, Error> {
        let plain = Scenario::plain(seed, vec![]);
        let mut changes = Vec::from_iter(self.layouts.iter().copied().map(InputChange::from));
        if self.stress.is_on {
            let targets = Targets::new(self.plain_case(&plain)?.inputs(), self.stress)?;
            changes.extend(Stress::all(&targets, self.stress).into_iter().map(InputChange::from));
        } else if changes.is_empty() {
            changes.push(InputChange::default());
        }
        let mut excuse = "the stress family applies to no input";
        for change in changes {
            let Some(mut attempt) = self.consider(plain.with(change)) else { continue };
            let overflows = attempt.judgement.verdict() == Verdict::Overflow;
            let overflow = overflows.then_some("eager overflows or underflows");
            if let Some(why) = attempt.excuse.or(overflow) {
                excuse = why;
                continue;
            }
            attempt.case = attempt.case.filter(|_| is_diagnosed);
            // The test's name already identifies the run, so the replay command needs no
            // `PARITY_CASE`.
            return Ok(Ok(SweepOutcome { is_one_of_many: false, ..self.failed(attempt, true) }));
        }
        Ok(if self.tightest.is_some() { Ok(self.success(false)) } else { Err(excuse) })
    }
}
