//! Makes the runs of one test, and picks the run that the report is about.
//!
//! The plain runs come first, which use the graph function's own inputs at each size and seed. If
//! they pass, the test goes on to strided layouts, the stress families (kinds of numerically hard
//! values) and a search over input values. A failure is shrunk to the smallest sizes that reproduce
//! it.

mod changes;
mod ending;
mod excuses;
mod guards;
mod part;
mod prepare;
mod range;
mod search;
mod work;

use super::progress::Progress;
use super::scenario::{InputChange, Scenario};
use super::{ParityTest, sizes};
use crate::backend::Backend;
use crate::checks::verdict::{self, GapExtent, Sweep};
use crate::checks::{Judgement, Trial};
use crate::config::options::{Layout, StressChoice};
use crate::host::unwind;
use crate::report::{Coverage, NotChecked, Report, Row};
use crate::variants::{Isolated, Processor};
use crate::{Case, Rule, Verdict};
use prepare::Prepared;
use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};
use tensor_parity_kernels::Result;
use work::WorkAllowance;

/// A run that took longer than this and ended in an error has probably hung, so the test makes no
/// further runs.
const SIGN_OF_A_HANG: Duration = Duration::from_secs(5);

/// The result of a test's runs: the report, and the one run that it is about.
pub(super) struct SweepOutcome {
    pub report: Report,
    pub judgement: Judgement,
    pub case: Option<Prepared>,
    pub scenario: Scenario,
    /// True if the report and the replay command must say which of the test's runs this is.
    pub is_one_of_many: bool,
    /// True if the test has other runs, which were skipped because `PARITY_CASE` is set.
    pub is_narrowed: bool,
}

/// One finished run of a test, with the seed, sizes and inputs that it used.
struct Attempt {
    scenario: Scenario,
    case: Option<Prepared>,
    judgement: Judgement,
    /// If set, the reason why the run counts as neither a pass nor a failure, such as inputs on
    /// which the eager reference overflows too.
    excuse: Option<&'static str>,
    took: Duration,
}

impl Attempt {
    fn fails(&self) -> bool {
        self.excuse.is_none() && self.judgement.verdict() != Verdict::Pass
    }

    fn may_hang(&self) -> bool {
        self.judgement.verdict() == Verdict::Error && self.took > SIGN_OF_A_HANG
    }
}

/// The state of a test while it makes its runs.
pub(super) struct Explorer<'a> {
    test: &'a ParityTest<'a>,
    rule: &'a Rule,
    backend: Box<dyn Backend + 'a>,
    stress: StressChoice,
    layouts: &'static [Layout],
    name: String,
    progress: Progress,
    runs: usize,
    /// The passing run that came nearest to failing, with the factor by which its errors could
    /// still have grown. A pass is reported from this run.
    tightest: Option<(f64, Attempt)>,
    /// What the runs so far could detect, and what they left unchecked.
    coverage: Coverage,
    /// The names of the runs that were left out of the verdict, grouped by the reason.
    left_out: BTreeMap<&'static str, Vec<String>>,
    /// The names of the layouts and kinds of stress input that have passed at least one run. If
    /// other runs of one were left out, the report then says "some runs of" it.
    passed: HashSet<String>,
    /// The most recently traced graph and inputs, with the `#[dim]` sizes that they were traced at.
    /// The next run usually needs the same ones.
    latest: Option<(Vec<usize>, Arc<Case>)>,
    work: WorkAllowance,
}

impl<'a> Explorer<'a> {
    pub fn new(test: &'a ParityTest<'a>, rule: &'a Rule) -> Result<Self> {
        let dtype = test.identity.dtype;
        crate::host::env::env()?;
        rule.validate()?;
        // This says what is missing if there is no GPU, where the user's own code might just panic.
        test.subject.gpu.map(Processor::has_tensor_cores).transpose()?;
        let make = move || test.subject.make(&rule.fusion(dtype));
        let backend: Box<dyn Backend> = match test.is_isolated(rule) {
            true => Box::new(Isolated { name: format!("`{}`", test.identity.variant), make }),
            false => unwind::caught("making the backend", || Ok(make()))?,
        };

        Ok(Self {
            test,
            rule,
            backend,
            stress: rule.get(dtype, |options| options.stress).unwrap_or_default(),
            layouts: rule.get(dtype, |options| options.layouts).unwrap_or_default(),
            name: test.name(),
            progress: Progress::new(),
            runs: 0,
            tightest: None,
            left_out: BTreeMap::new(),
            coverage: Coverage::default(),
            passed: HashSet::new(),
            latest: None,
            work: WorkAllowance::default(),
        })
    }

    /// Makes all runs of `test`, or only the run that `PARITY_CASE` selects.
    pub fn run(test: &'a ParityTest<'a>, rule: &'a Rule, first_seed: u64) -> Result<SweepOutcome> {
        let (env, dtype) = (crate::host::env::env()?, test.identity.dtype);
        let mut explorer = Self::new(test, rule)?;
        explorer.check_ranges(first_seed)?;
        let seeds = rule.get(dtype, |options| options.seeds).unwrap_or(1);
        let has_changes = explorer.stress.is_on || !explorer.layouts.is_empty();
        let is_many = seeds > 1 || !test.dims.is_empty() || has_changes;
        if let Some(text) = &env.case {
            let scenario = explorer.chosen_scenario(text, first_seed)?;
            let attempt = explorer.attempt(scenario);
            let mut coverage = attempt.judgement.coverage();
            if is_many {
                let text = "limited to one run by PARITY_CASE";
                coverage.list(&NotChecked::new("narrowed", 1, "test", text));
            }
            let mut outcome =
                SweepOutcome { is_narrowed: is_many, ..explorer.outcome(attempt, coverage, true) };
            let note = format!("PARITY_CASE={text} is set, so the test's other runs were skipped");
            outcome.report.rows.extend(is_many.then(|| Row::text("narrowed", note)));
            return Ok(outcome);
        }

        // In case the test as a whole is inconclusive, two runs are kept for its report: the latest
        // that could not have failed at all, and the latest that was only not sensitive enough.
        let (mut sweep, mut unable_to_fail, mut insensitive) = (Sweep::default(), None, None);
        for sizes in sizes::combinations(test.dims) {
            sweep.next_sizes();
            for seed in (0..seeds).map(|step| first_seed.wrapping_add(step)) {
                let attempt = explorer.attempt(Scenario::plain(seed, sizes.clone()));
                if attempt.fails() {
                    return Ok(explorer.shrink_failure(attempt, is_many));
                }
                sweep.add(&attempt.judgement.gaps);
                if let Some(attempt) = explorer.record(attempt) {
                    match verdict::cannot_fail(&attempt.judgement.gaps) {
                        true => unable_to_fail = Some(attempt),
                        false => insensitive = Some(attempt),
                    }
                }
            }
        }
        if !sweep.is_conclusive() {
            let attempt = if sweep.is_undertested() { unable_to_fail } else { insensitive };
            if !is_many {
                explorer.left_out.clear();
            }
            return Ok(explorer.failed(attempt.expect("a run is inconclusive"), is_many));
        }
        if explorer.tightest.is_none() {
            // Every run was too insensitive in some output, but each output was checked well by
            // some run. The test passes, and is reported from the last of those runs.
            let mut attempt = insensitive.expect("a run is inconclusive");
            attempt.judgement = sweep.decide_again(attempt.judgement);
            explorer.tightest = Some((f64::INFINITY, attempt));
        }
        sweep.unclosed().iter().for_each(|gap| explorer.coverage.list(&gap.entry));
        explorer.run_variations(first_seed, is_many)
    }

    fn trial<'t>(&'t self, (case, inputs): &'t Prepared, change: &InputChange) -> Trial<'t> {
        Trial {
            case,
            inputs: inputs.as_ref().unwrap_or(case.inputs()),
            variant: self.test.identity.variant,
            backend: &self.backend,
            rule: self.rule,
            runs_wgsl: false,
            configuration: 0,
            is_probed: change.is_plain(),
        }
    }

    /// Runs and judges `scenario`, without adding the result to the test's totals.
    fn attempt(&mut self, scenario: Scenario) -> Attempt {
        let start = Instant::now();
        let (case, judgement, excuse) = match self.prepare(&scenario) {
            Err(error) => (None, error.into(), None),
            Ok(prepared) => {
                let trial = self.trial(&prepared, &scenario.change);
                let (judgement, excuse) = excuses::judge(&trial, &scenario.change);
                (Some(prepared), judgement, excuse)
            }
        };
        self.runs += 1;
        self.progress.step(&self.name, self.runs, &scenario.encode(self.test.dims));
        Attempt { scenario, case, judgement, excuse, took: start.elapsed() }
    }

    /// Runs `scenario` and adds the result to the test's totals. Returns `None` if the run passed,
    /// and the run itself if it failed or could not be judged.
    fn consider(&mut self, scenario: Scenario) -> Option<Attempt> {
        let attempt = self.attempt(scenario);
        self.record(attempt)
    }

    /// Adds a run to the test's totals: what was checked, which runs were left out, and which came
    /// nearest to failing. Returns `None` if the run passed, and the run itself otherwise.
    fn record(&mut self, attempt: Attempt) -> Option<Attempt> {
        let Attempt { scenario, judgement, excuse, .. } = &attempt;
        self.coverage.keep_finest(judgement.measured.iter().map(|measured| measured.resolution));
        if let Some(excuse) = excuse {
            self.leave_out(scenario, excuse);
        }
        if judgement.verdict() != Verdict::Pass {
            return Some(attempt);
        }
        let open = judgement.gaps.iter().filter(|gap| gap.extent == GapExtent::Run);
        open.for_each(|gap| self.coverage.list(&gap.entry));
        self.passed.extend((!scenario.change.is_plain()).then(|| scenario.name(self.test.dims)));
        let headroom = judgement.headroom().unwrap_or(f64::INFINITY);
        if self.tightest.as_ref().is_none_or(|tightest| headroom < tightest.0) {
            self.tightest = Some((headroom, attempt));
        }
        None
    }

    /// Records that a run does not count towards the verdict, for the reason `excuse`.
    fn leave_out(&mut self, scenario: &Scenario, excuse: &'static str) {
        self.coverage.list(&NotChecked::new("left_out", 1, "run", format!("left out ({excuse})")));
        let what = scenario.name(self.test.dims);
        let listed = self.left_out.entry(excuse).or_default();
        listed.extend((!listed.contains(&what)).then_some(what));
    }

    /// Deducts the cost of a run from the work that the test may still spend, and returns true. If
    /// too little is left, it returns false, and the report lists the run as left out.
    fn can_afford(&mut self, scenario: &Scenario) -> bool {
        let is_affordable = self.work.spend(&scenario.sizes);
        if !is_affordable {
            self.leave_out(scenario, "over the work limit");
        }
        is_affordable
    }
}
