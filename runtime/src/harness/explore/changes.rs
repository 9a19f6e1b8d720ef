//! The runs on strided inputs and on numerically hard values. They follow once the runs on
//! unmodified inputs have passed.

use super::{Attempt, Explorer, SweepOutcome};
use crate::Verdict;
use crate::harness::scenario::Scenario;
use crate::harness::sizes;
use crate::harness::stress::{Stress, Targets};
use crate::report::Row;
use tensor_parity_kernels::{Result, ensure};

impl Explorer<'_> {
    /// Runs every layout and stress family (kind of hard input values). If none fails, it searches
    /// for failing inputs, and then repeats the layouts and families at the largest sizes. The
    /// report of a failure is about the first failing run, and lists the other layouts and families
    /// that fail. `is_many` is true if the test has several runs.
    pub(super) fn run_variations(mut self, seed: u64, is_many: bool) -> Result<SweepOutcome> {
        let (mut first, mut failures) = (None, Vec::<(String, Verdict)>::new());
        if !self.stress.is_on && self.layouts.is_empty() {
            return Ok(self.success(is_many));
        }
        self.work.set_bound();
        let dims = self.test.dims;
        let (mut scenarios, limits) = self.variations(seed, sizes::representatives(dims))?;
        ensure!(
            scenarios.iter().any(|run| run.change.stress.is_some()) || !self.stress.is_narrowed(),
            "`{}` leaves nothing to run: no chosen family applies to a float input that stress may change{}",
            self.stress,
            limits.map(|limits| format!("; stress keeps {limits}")).unwrap_or_default()
        );
        for sizes in sizes::unequal(dims) {
            let plain = Scenario::plain(seed, sizes);
            scenarios.extend(self.layouts.iter().map(|&layout| plain.with(layout)));
        }

        let mut is_cut_short = false;
        for scenario in scenarios {
            let name = scenario.name(dims);
            if failures.iter().any(|failure| failure.0 == name) {
                continue;
            }
            let Some(attempt) = self.consider(scenario).filter(Attempt::fails) else { continue };
            failures.push((name, attempt.judgement.verdict()));
            is_cut_short = self.must_stop_after(&attempt);
            first.get_or_insert(attempt);
            if is_cut_short {
                break;
            }
        }
        if first.is_none() {
            first = self.search(seed)?;
        }
        if first.is_none() {
            first = self.at_longest_sizes(seed)?;
        }
        let mut outcome = match first {
            None => self.success(is_many),
            Some(attempt) => {
                let mut outcome = self.shrink_failure(attempt, true);
                let row = (!failures.is_empty()).then(|| fails_in_row(&failures, is_cut_short));
                outcome.report.rows.splice(1..1, row);
                outcome
            }
        };
        let row = limits.map(|limits| Row::text("stress", format!("kept {limits}")));
        outcome.report.rows.extend(row);
        Ok(outcome)
    }

    /// Runs the strided layouts and stress inputs at the upper ends of the `#[dim]` ranges, as far
    /// as the limit on the test's work permits. Returns the first failing run.
    fn at_longest_sizes(&mut self, seed: u64) -> Result<Option<Attempt>> {
        self.work.refill();
        for sizes in sizes::longest(self.test.dims) {
            for scenario in self.variations(seed, vec![sizes])?.0 {
                if self.can_afford(&scenario)
                    && let Some(failure) = self.consider(scenario).filter(Attempt::fails)
                {
                    return Ok(Some(failure));
                }
            }
        }
        Ok(None)
    }

    /// Lists a run for every layout and kind of stress input at each combination of sizes in `all`.
    /// Also returns a description, for the report, of the ranges that stress keeps the inputs in.
    fn variations(
        &mut self,
        seed: u64,
        all: Vec<Vec<usize>>,
    ) -> Result<(Vec<Scenario>, Option<String>)> {
        let (mut scenarios, mut limits) = (vec![], None);
        for sizes in all {
            let plain = Scenario::plain(seed, sizes);
            let case = self.plain_case(&plain)?;
            scenarios.extend(self.layouts.iter().map(|&layout| plain.with(layout)));
            if self.stress.is_on {
                let targets = Targets::new(case.inputs(), self.stress)?;
                limits = targets.describe_limits(case.inputs());
                let runs = Stress::all(&targets, self.stress);
                scenarios.extend(runs.into_iter().map(|stress| plain.with(stress)));
            }
        }
        Ok((scenarios, limits))
    }

    /// True if no run should follow `attempt`. A kernel that hung would hang again, and a memory
    /// fault or a crash leaves the GPU unusable.
    pub(super) fn must_stop_after(&self, attempt: &Attempt) -> bool {
        let is_on_gpu = self.test.subject.feature == Some("cuda");
        attempt.may_hang()
            || is_on_gpu && matches!(attempt.judgement.verdict(), Verdict::Memory | Verdict::Error)
    }
}

/// The report's `fails in` row, which groups the failing layouts and kinds of stress input by
/// verdict, such as "large, huge: wrong; nan_start: nonfinite".
fn fails_in_row(failures: &[(String, Verdict)], is_cut_short: bool) -> Row {
    let mut groups: Vec<(Vec<&str>, Verdict)> = vec![];
    for (name, verdict) in failures {
        match groups.iter_mut().find(|group| group.1 == *verdict) {
            Some(group) => group.0.push(name),
            None => groups.push((vec![name], *verdict)),
        }
    }
    let groups = groups.iter().map(|(names, verdict)| format!("{}: {verdict}", names.join(", ")));
    let rest = is_cut_short.then(|| "the rest were not run".to_owned());
    Row::text("fails in", groups.chain(rest).collect::<Vec<_>>().join("; "))
}
