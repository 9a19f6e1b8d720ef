//! The runs on strided inputs and on hard values, which follow once the plain ones pass.

use super::{Attempt, Explorer, Outcome};
use crate::Verdict;
use crate::harness::scenario::{Scenario, Twist};
use crate::harness::sizes;
use crate::harness::stress::{Stress, Targets};
use crate::report::Row;
use tensor_parity_kernels::{Result, ensure};

impl Explorer<'_> {
    /// Runs them all. A failure is about the first that fails, and lists the others.
    pub(super) fn finish_with_twists(mut self, seed: u64, is_many: bool) -> Result<Outcome> {
        let (mut first, mut failures) = (None, Vec::<(String, Verdict)>::new());
        let (scenarios, limits) = self.twisted_scenarios(seed)?;
        let mut is_cut_short = false;
        for scenario in scenarios {
            let name = scenario.name(self.test.dims);
            if failures.iter().any(|failure| failure.0 == name) {
                continue;
            }
            let Some(attempt) = self.consider(scenario).filter(Attempt::fails) else { continue };
            failures.push((name, attempt.judgement.verdict()));
            is_cut_short = self.spoils_later_runs(&attempt);
            first.get_or_insert(attempt);
            if is_cut_short {
                break;
            }
        }
        let mut outcome = match first {
            None => self.success(is_many),
            Some(attempt) => {
                let mut outcome = self.failure(attempt, true);
                outcome.report.rows.insert(1, list(&failures, is_cut_short));
                outcome
            }
        };
        outcome
            .report
            .rows
            .extend(limits.map(|limits| Row::text("stress", format!("kept {limits}"))));
        Ok(outcome)
    }

    /// The runs, and what stress holds their inputs to.
    fn twisted_scenarios(&self, seed: u64) -> Result<(Vec<Scenario>, Option<String>)> {
        let (mut scenarios, mut limits, mut stress_runs) = (vec![], None, 0);
        for sizes in sizes::representatives(self.test.dims) {
            let plain = Scenario::plain(seed, sizes);
            let mut twists: Vec<Twist> = self.layouts.iter().copied().map(Twist::Layout).collect();
            if self.stress.is_on {
                let (case, _) = self.prepare(&plain)?;
                let targets = Targets::new(case.inputs(), self.stress)?;
                let stresses = Stress::all(&targets, self.stress);
                limits = targets.describe_limits(case.inputs());
                stress_runs += stresses.len();
                twists.extend(stresses.into_iter().map(Twist::Stress));
            }
            scenarios.extend(twists.into_iter().map(|twist| Scenario { twist, ..plain.clone() }));
        }
        ensure!(
            stress_runs > 0 || !self.stress.is_narrowed(),
            "`{}` leaves nothing to run: no chosen family suits a float input that may change{}",
            self.stress,
            limits.map(|limits| format!("; stress keeps {limits}")).unwrap_or_default()
        );
        Ok((scenarios, limits))
    }

    /// A kernel that hangs would do so again, and a fault leaves a GPU unusable.
    fn spoils_later_runs(&self, attempt: &Attempt) -> bool {
        let is_on_gpu = self.test.subject.feature == Some("cuda");
        attempt.may_hang()
            || is_on_gpu && matches!(attempt.judgement.verdict(), Verdict::Memory | Verdict::Error)
    }
}

/// Such as "large, huge: wrong; nan_start: nonfinite".
fn list(failures: &[(String, Verdict)], is_cut_short: bool) -> Row {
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
