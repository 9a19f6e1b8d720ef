//! Builds a test's outcome from the run that its report is about: the passing run that came nearest
//! to failing, or a failing run that has been reduced to its smallest sizes.

use super::{Attempt, Explorer, SweepOutcome};
use crate::harness::scenario::Scenario;
use crate::harness::sizes;
use crate::report::{Coverage, Row};
use crate::{Verdict, diagnose};
use std::collections::HashMap;
use std::time::{Duration, Instant};
use tensor_parity_kernels::tensor::shape;

/// The search for the smallest sizes that reproduce a failure starts no new run after this time.
const SEARCH_TIME: Duration = Duration::from_secs(30);
/// To fill the report's rows `fails at` and `passes at`, a failing test is rerun at each of its
/// `#[dim]` sizes up to this one, since those runs are quick and enough to show a pattern. Larger
/// sizes are tried only up to twice the smallest failing size.
const QUICK_SIZE: usize = 4097;

impl Explorer<'_> {
    /// The outcome of a test that has passed, reported from the run that came nearest to failing.
    /// `is_many` is true if the test has several runs.
    pub(super) fn success(mut self, is_many: bool) -> SweepOutcome {
        let (_, attempt) = self.tightest.take().expect("a run passed");
        let mut coverage = std::mem::take(&mut self.coverage);
        coverage.runs = is_many.then_some(self.runs);
        self.outcome(attempt, coverage, false)
    }

    /// Shrinks a failure to the simplest inputs and smallest sizes that give the same verdict, and
    /// reports that run. The report also lists the sizes of each `#[dim]` parameter at which the
    /// test fails and passes.
    pub(super) fn shrink_failure(mut self, mut attempt: Attempt, is_many: bool) -> SweepOutcome {
        if !attempt.scenario.change.recipes.is_empty() && !self.must_stop_after(&attempt) {
            attempt = self.simplified(attempt);
        }
        let (dims, verdict, found) =
            (self.test.dims, attempt.judgement.verdict(), attempt.scenario.clone());
        if dims.is_empty() || attempt.may_hang() {
            return self.failed(attempt, is_many);
        }
        let mut known = HashMap::from([(found.sizes.clone(), Some(verdict))]);
        let start = Instant::now();
        let mut verdict_at = |sizes: &[usize]| {
            *known.entry(sizes.to_vec()).or_insert_with(|| {
                if start.elapsed() > SEARCH_TIME {
                    return None;
                }
                let other = self.attempt(Scenario { sizes: sizes.to_vec(), ..found.clone() });
                other.excuse.is_none().then(|| other.judgement.verdict())
            })
        };
        let smallest = sizes::shrink(dims, found.sizes.clone(), &mut |sizes| {
            verdict_at(sizes) == Some(verdict)
        });
        let mut rows = vec![];
        for (at, dim) in dims.iter().enumerate() {
            let mut tried = dim.sizes.clone();
            tried.retain(|&size| size <= QUICK_SIZE.max(2 * smallest[at]));
            tried.extend([smallest[at].saturating_sub(1).max(dim.sizes[0]), smallest[at]]);
            tried.sort_unstable();
            tried.dedup();
            let (mut failing, mut passing) = (vec![], vec![]);
            for size in tried {
                match verdict_at(&shape::with_size(&smallest, at, size)) {
                    Some(Verdict::Pass) => passing.push(size.to_string()),
                    Some(_) => failing.push(size.to_string()),
                    None => {}
                }
            }
            for (label, list) in
                [("fails at", failing.join(", ")), ("passes at", passing.join(", "))]
            {
                let name = dim.name;
                rows.push(Row::text(
                    label,
                    match list.is_empty() {
                        true => format!("no {name} that was tried"),
                        false => format!("{name} = {list}"),
                    },
                ));
            }
        }
        if known.values().any(Option::is_none) && start.elapsed() > SEARCH_TIME {
            let seconds = SEARCH_TIME.as_secs();
            rows.push(Row::text("", format!("the search for other sizes ended after {seconds} s")));
        }
        // A nondeterministic failure may not recur. The original run is reported in that case.
        let shrunk = self.attempt(Scenario { sizes: smallest, ..found });
        let mut outcome = self.failed(if shrunk.fails() { shrunk } else { attempt }, true);
        outcome.report.rows.splice(1..1, rows);
        outcome
    }

    /// Reports a failing run as it is, without looking for smaller sizes or simpler inputs that
    /// fail too.
    pub(super) fn failed(&self, attempt: Attempt, is_one_of_many: bool) -> SweepOutcome {
        let coverage = attempt.judgement.coverage();
        self.outcome(attempt, coverage, is_one_of_many)
    }

    /// Diagnoses `attempt`, and adds the rows that say which run it is and which runs were left
    /// out.
    pub(super) fn outcome(
        &self,
        attempt: Attempt,
        coverage: Coverage,
        is_one_of_many: bool,
    ) -> SweepOutcome {
        let Attempt { scenario, case, judgement, .. } = attempt;
        let mut report = match case.as_ref().map(|case| self.trial(case, &scenario.change)) {
            Some(trial) => diagnose::report(&trial, &judgement, coverage, &self.name),
            None => diagnose::undiagnosed(&judgement, coverage, &self.name),
        };
        if is_one_of_many && !report.passed() {
            let dims = self.test.dims.iter().zip(&scenario.sizes);
            let sizes = dims.map(|(dim, size)| format!("{} = {size}", dim.name));
            let change = case.iter().flat_map(|(case, _)| scenario.change.describe(case.inputs()));
            let words: Vec<String> =
                sizes.chain(change).chain([format!("seed {}", scenario.seed)]).collect();
            report.rows.insert(0, Row::text("case", words.join(", ")));
        }
        let extent = |what: &String| match self.passed.contains(what) {
            true => format!("some runs of {what}"),
            false => what.clone(),
        };
        for (excuse, what) in &self.left_out {
            let what: Vec<String> = what.iter().map(extent).collect();
            report.rows.push(Row::text("left out", format!("{}: {excuse}", what.join(", "))));
        }
        SweepOutcome { report, judgement, case, scenario, is_one_of_many, is_narrowed: false }
    }
}
