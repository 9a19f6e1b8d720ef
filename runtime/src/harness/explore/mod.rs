//! Running a test's scenarios until one fails.

mod ending;
mod guards;
mod part;
mod twists;

use super::progress::Progress;
use super::scenario::{Scenario, Twist};
use super::stress::Targets;
use super::{Test, cases, layouts, sizes};
use crate::backend::Backend;
use crate::checks::{Judgement, Trial};
use crate::config::options::{Layout, StressChoice};
use crate::host::unwind;
use crate::report::{Report, Row};
use crate::trace::inputs::Origin;
use crate::variants::Isolated;
use crate::{Case, Eager, Inputs, Rule, Verdict};
use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};
use tensor_parity_kernels::Result;
use tensor_parity_kernels::tensor::raw;

/// A run that broke down only after this long is not repeated in other forms.
const SIGN_OF_A_HANG: Duration = Duration::from_secs(5);

/// A case, and its inputs in another layout if the variant gets one.
type Prepared = (Arc<Case>, Option<Inputs>);

/// How a test ended.
pub(super) struct Outcome {
    pub report: Report,
    pub judgement: Judgement,
    pub case: Option<Prepared>,
    pub scenario: Scenario,
    pub is_one_of_many: bool,
    /// Whether `PARITY_CASE` kept the test's other runs from being made.
    pub is_narrowed: bool,
}

/// One scenario, run.
struct Attempt {
    scenario: Scenario,
    case: Option<Prepared>,
    judgement: Judgement,
    /// Why it says nothing about the variant, if it does not.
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

pub(super) struct Explorer<'a> {
    test: &'a Test<'a>,
    rule: &'a Rule,
    backend: Box<dyn Backend + 'a>,
    stress: StressChoice,
    layouts: &'static [Layout],
    name: String,
    progress: Progress,
    runs: usize,
    /// The passing run that came nearest to failing.
    tightest: Option<(f64, Attempt)>,
    /// What was left out, by its excuse.
    left_out: BTreeMap<&'static str, Vec<String>>,
    /// The stress families of which some run passed.
    passed_families: HashSet<&'static str>,
}

impl<'a> Explorer<'a> {
    pub fn new(test: &'a Test<'a>, rule: &'a Rule) -> Result<Self> {
        let dtype = test.identity.dtype;
        crate::host::env::env()?;
        rule.validate()?;
        let make = move || test.subject.make(&rule.fusion(dtype));
        let backend: Box<dyn Backend> = match test.is_isolated(rule) {
            true => Box::new(Isolated { name: format!("`{}`", test.identity.variant), make }),
            false => unwind::caught("making the backend", || Ok(make()))?,
        };
        let (name, progress, left_out) = (test.name(), Progress::new(), BTreeMap::new());
        Ok(Self {
            test,
            rule,
            backend,
            stress: rule.get(dtype, |options| options.stress).unwrap_or_default(),
            layouts: rule.get(dtype, |options| options.layouts).unwrap_or_default(),
            name,
            progress,
            runs: 0,
            tightest: None,
            left_out,
            passed_families: HashSet::new(),
        })
    }

    pub fn run(test: &'a Test<'a>, rule: &'a Rule, first_seed: u64) -> Result<Outcome> {
        let (env, dtype) = (crate::host::env::env()?, test.identity.dtype);
        let mut explorer = Self::new(test, rule)?;
        explorer.check_ranges(first_seed)?;
        let seeds = rule.get(dtype, |options| options.seeds).unwrap_or(1);
        let has_twists = explorer.stress.is_on || !explorer.layouts.is_empty();
        let is_many = seeds > 1 || !test.dims.is_empty() || has_twists;
        if let Some(text) = &env.case {
            let attempt = explorer.attempt(explorer.chosen_scenario(text, first_seed)?);
            let mut outcome = Outcome { is_narrowed: is_many, ..explorer.outcome(attempt, true) };
            let note = format!("PARITY_CASE={text} is set, so the test's other runs were not made");
            outcome.report.rows.extend(is_many.then(|| Row::text("narrowed", note)));
            return Ok(outcome);
        }

        let (mut inconclusive, mut unjudged, mut is_judged) = (None, 0, false);
        for sizes in sizes::combinations(test.dims) {
            is_judged = false;
            for seed in (0..seeds).map(|step| first_seed.wrapping_add(step)) {
                match explorer.consider(Scenario::plain(seed, sizes.clone())) {
                    Some(attempt) if attempt.fails() => {
                        return Ok(explorer.failure(attempt, is_many));
                    }
                    Some(attempt) => (inconclusive, unjudged) = (Some(attempt), unjudged + 1),
                    None => is_judged = true,
                }
            }
        }
        // A few runs may be unable to fail, as when a single sum comes out near zero, or a batch has one sample. More
        // than that, or the largest size, would leave a part of the range untested.
        if let Some(attempt) =
            inconclusive.filter(|_| !is_judged || unjudged > seeds.max(explorer.runs as u64 / 4))
        {
            if !is_many {
                explorer.left_out.clear();
            }
            return Ok(explorer.outcome(attempt, is_many));
        }
        explorer.finish_with_twists(first_seed, is_many)
    }

    fn prepare(&self, scenario: &Scenario) -> Result<Prepared> {
        let Scenario { seed, sizes, twist } = scenario;
        let key = format!("{} {seed} {sizes:?}", self.test.identity.module);
        let trace =
            || Case::trace(self.test.identity.dtype, *seed, |g| (self.test.graph)(g, sizes));
        let plain = cases::shared(key.clone(), || unwind::caught("the graph function", trace))?;
        let derived = |inputs: &dyn Fn() -> Inputs| {
            // Variants of one test may hold different inputs fixed.
            cases::shared(format!("{key} {twist:?} {:?}", self.stress.fixed), || {
                Ok(plain.derived(inputs()))
            })
        };
        match *twist {
            Twist::None => Ok((plain, None)),
            Twist::Stress(stress) => {
                let targets = Targets::new(plain.inputs(), self.stress)?;
                Ok((derived(&|| stress.apply(plain.inputs(), &targets, *seed))?, None))
            }
            Twist::Layout(layout) => {
                let strided =
                    plain.inputs().map(|at, tensor| match (layout, plain.inputs().origin(at)) {
                        (Layout::Broadcast, Origin::Weight)
                        | (_, Origin::Unpacked { .. } | Origin::Blocks) => tensor.clone(),
                        _ => layouts::apply(layout, tensor),
                    });
                let case = if layout == Layout::Broadcast {
                    derived(&|| strided.map(|_, tensor| raw::dense(tensor)))?
                } else {
                    plain
                };
                Ok((case, Some(strided)))
            }
        }
    }

    fn trial<'t>(&'t self, (case, inputs): &'t Prepared) -> Trial<'t> {
        let inputs = inputs.as_ref().unwrap_or(case.inputs());
        Trial {
            case,
            inputs,
            variant: self.test.identity.variant,
            backend: &self.backend,
            rule: self.rule,
            runs_wgsl: false,
        }
    }

    fn attempt(&mut self, scenario: Scenario) -> Attempt {
        let start = Instant::now();
        let (case, judgement, excuse) = match self.prepare(&scenario) {
            Err(error) => (None, error.into(), None),
            Ok(prepared) => {
                let (judgement, excuse) = self.judge(&self.trial(&prepared), scenario.twist);
                (Some(prepared), judgement, excuse)
            }
        };
        self.runs += 1;
        self.progress.step(&self.name, self.runs, &scenario.spell(self.test.dims));
        Attempt { scenario, case, judgement, excuse, took: start.elapsed() }
    }

    /// Values that we made up are not held against a variant if eager cannot handle them either.
    fn judge(&self, trial: &Trial<'_>, twist: Twist) -> (Judgement, Option<&'static str>) {
        if matches!(twist, Twist::Stress(_) | Twist::Layout(Layout::Broadcast)) {
            let eager =
                Trial { backend: &Eager, variant: "eager", inputs: trial.case.inputs(), ..*trial }
                    .judge();
            let excuse = match eager.verdict() {
                Verdict::Overflow => Some("eager overflows or underflows"),
                Verdict::Error if trial.case.validate().is_err() => {
                    Some("an index or integer is out of range")
                }
                Verdict::Check => Some("eager fails your check"),
                Verdict::NonFinite
                    if eager.measured.iter().all(|measured| measured.is_within()) =>
                {
                    Some("eager breaks your `nonfinite`")
                }
                _ => None,
            };
            if excuse.is_some() {
                return (eager, excuse);
            }
        }
        let judgement = trial.judge();
        // A broken explicit rule is a failure, whatever the budget makes of it.
        let is_within = judgement.measured.iter().all(|measured| measured.is_within());
        let excuse =
            (judgement.verdict() == Verdict::Inconclusive && is_within).then_some("inconclusive");
        (judgement, excuse)
    }

    /// Runs a scenario, and returns it unless it passed.
    fn consider(&mut self, scenario: Scenario) -> Option<Attempt> {
        let attempt = self.attempt(scenario);
        if let Some(excuse) = attempt.excuse {
            let what = attempt.scenario.name(self.test.dims);
            let listed = self.left_out.entry(excuse).or_default();
            listed.extend((!listed.contains(&what)).then_some(what));
        }
        if attempt.judgement.verdict() != Verdict::Pass {
            return Some(attempt);
        }
        if let Twist::Stress(stress) = attempt.scenario.twist {
            self.passed_families.insert(stress.family());
        }
        let headroom = attempt
            .judgement
            .measured
            .iter()
            .map(|measured| measured.headroom())
            .fold(f64::INFINITY, f64::min);
        if self.tightest.as_ref().is_none_or(|tightest| headroom < tightest.0) {
            self.tightest = Some((headroom, attempt));
        }
        None
    }
}
