//! Runs a backend on a case and applies every check to its outputs.
//!
//! [`Trial::judge`] is the entry point. Each check returns findings (what is wrong) and coverage
//! gaps (what it could not check). `verdict` decides from those, and `diagnose` explains a failure.

mod batch;
mod changes;
pub(crate) mod footprint;
pub(crate) mod gaps;
pub(crate) mod layers;
pub(crate) mod lost;
pub(crate) mod measured;
pub(crate) mod nonfinite;
mod probes;
pub(crate) mod range;
mod registry;
mod repeat;
mod values;
pub(crate) mod verdict;

pub use registry::{Check, CheckResult};

use crate::backend::{Backend, BuiltIn, Request, RunNotes};
use crate::config::Criteria;
use crate::host::env::{env, threads};
use crate::host::unwind;
use crate::report::number::counted;
use crate::report::{Cause, Coverage, Row};
use crate::{Case, Inputs, Rule, Verdict};
use measured::{BackendOutputs, MeasuredOutput};
use std::cell::OnceCell;
use std::collections::BTreeMap;
use tensor_parity_kernels::graph::Program;
use tensor_parity_kernels::rounding::Contract;
use tensor_parity_kernels::{Error, HostTensor, Result, budget, ensure, reference};
use verdict::{CheckOutcome, CoverageGap};

/// A backend, the graph and inputs to run it on, and the rule to judge its outputs by.
#[derive(Clone, Copy)]
pub(crate) struct Trial<'a> {
    pub case: &'a Case,
    /// The inputs that the backend gets: those of `case`, or strided copies of them.
    pub inputs: &'a Inputs,
    pub variant: &'a str,
    pub backend: &'a dyn Backend,
    pub rule: &'a Rule,
    /// True if the backend runs WGSL shaders, which have looser error bounds. It is false until a
    /// first run has revealed that.
    pub runs_wgsl: bool,
    /// Which of the backend's configurations to run, if it has several.
    pub configuration: usize,
    /// Whether to try deliberately wrong outputs, to learn how small a fault would be caught. This
    /// is off for runs whose inputs the harness has changed, as in stress tests.
    pub is_probed: bool,
}

/// One problem that a check has found.
#[derive(Clone)]
pub(crate) struct Finding {
    pub verdict: Verdict,
    pub headline: String,
    /// The index of the output that has the wrong elements, if the problem is about elements. The
    /// diagnosis then examines that output.
    pub output: Option<usize>,
    /// The `(output, row-major position)` of an element whose rounding budget is so wide that a
    /// wrong value would pass. The diagnosis traces it back to the operation that widens the
    /// budget.
    pub lost_at: Option<(usize, usize)>,
    pub rows: Vec<Row>,
}

/// The outputs of one run and what the checks found in them, before a failure is diagnosed.
#[derive(Default)]
pub(crate) struct Judgement {
    /// The problems that the checks found, most severe first. Empty if the run passed.
    pub findings: Vec<Finding>,
    pub gaps: Vec<CoverageGap>,
    pub outputs: Vec<HostTensor>,
    pub measured: Vec<MeasuredOutput>,
    pub notes: RunNotes,
    /// The backend's configuration that gave the outputs.
    pub configuration: usize,
}

/// One run of a kernel, backend or built-in variant, as it is passed to a `#[parity_check]`
/// function.
pub struct Run<'a> {
    trial: &'a Trial<'a>,
    outputs: &'a [HostTensor],
    measured: &'a [MeasuredOutput],
    /// The inputs that the backend has reported after its run, by name.
    final_inputs: &'a [(String, HostTensor)],
    /// True if a second run is known to give the same bits.
    is_repeatable: bool,
    /// The eager outputs for altered inputs, computed when a check first asks whether an output
    /// depends on the inputs at all.
    for_other_inputs: OnceCell<Option<Vec<HostTensor>>>,
}

impl Run<'_> {
    /// The inputs that the variant was given.
    pub fn inputs(&self) -> &Inputs {
        self.trial.inputs
    }

    /// The variant's outputs. They have the shapes and dtypes of the graph's outputs.
    pub fn outputs(&self) -> &[HostTensor] {
        self.outputs
    }

    /// The variant's name, such as `fused_cpu`.
    pub fn variant(&self) -> &str {
        self.trial.variant
    }

    /// The case, with its dtype, seed and references.
    pub fn case(&self) -> &Case {
        self.trial.case
    }
}

impl Finding {
    pub fn new(verdict: Verdict, headline: impl Into<String>) -> Self {
        Self { verdict, headline: headline.into(), output: None, lost_at: None, rows: vec![] }
    }

    /// Records which output has the wrong elements, so that the diagnosis examines it.
    pub fn about(self, output: usize) -> Self {
        Self { output: Some(output), ..self }
    }

    /// Adds a row to the finding's report.
    pub fn with(mut self, label: &str, text: impl Into<String>) -> Self {
        self.rows.push(Row::text(label, text));
        self
    }

    /// Adds a `cause` row to the finding's report.
    pub fn because(mut self, cause: Cause) -> Self {
        self.rows.push(Row::cause(cause));
        self
    }
}

impl From<Error> for Finding {
    fn from(error: Error) -> Self {
        let message = error.to_string();
        let (first, rest) = message.split_once('\n').unwrap_or((&message, ""));
        let mut finding = match error.is_memory_fault() {
            true => Self::new(Verdict::Memory, format!("memory error: {first}")),
            false => Self::new(Verdict::Error, format!("could not run: {first}")),
        };
        finding.rows.extend((!rest.is_empty()).then(|| Row::verbatim("message", rest)));
        finding
    }
}

impl Judgement {
    pub fn verdict(&self) -> Verdict {
        self.findings.first().map_or(Verdict::Pass, |finding| finding.verdict)
    }

    /// The factor by which the errors could grow and still pass. `None` if nothing was measured.
    pub fn headroom(&self) -> Option<f64> {
        self.measured.iter().map(MeasuredOutput::headroom).reduce(f64::min)
    }

    pub fn is_within(&self) -> bool {
        self.measured.iter().all(MeasuredOutput::is_within)
    }

    /// What this run could detect: for each output the smallest relative error that would have
    /// failed, and what was left unchecked.
    pub fn coverage(&self) -> Coverage {
        let mut coverage = Coverage::default();
        coverage.keep_finest(self.measured.iter().map(|measured| measured.resolution));
        self.gaps.iter().for_each(|gap| coverage.list(&gap.entry));
        coverage
    }
}

impl From<Error> for Judgement {
    fn from(error: Error) -> Self {
        Self { findings: vec![error.into()], ..Self::default() }
    }
}

impl Trial<'_> {
    pub fn is_eager(&self) -> bool {
        matches!(self.backend.built_in(), Some(BuiltIn::Eager))
    }

    /// False if the outputs were supplied by the user, so that there is no backend to run again.
    fn can_rerun(&self) -> bool {
        !matches!(self.backend.built_in(), Some(BuiltIn::Precomputed))
    }

    /// The settings that decide whether one output passes. Masks and integers use the rule for the
    /// test's dtype. The eager variant always gets the default rounding budget. So do sort indices
    /// under an explicit tolerance, since only a budget lets nearly equal keys come in either
    /// order.
    pub fn criteria(&self, output: usize) -> Criteria {
        let dtype = self.inputs.outputs()[output].1;
        let dtype = if dtype.is_float() { dtype } else { self.case.dtype() };
        let criteria = self.rule.criteria_for(dtype, self.runs_wgsl);
        let is_order = budget::contains_order(self.case.program(), output);
        if self.is_eager() || is_order && !criteria.uses_budget() {
            return criteria.with_budget(Contract::default());
        }
        criteria
    }

    /// Runs the backend in each of its configurations, and applies every check. Returns the judgement
    /// of the first that fails, or else of the one with the least headroom.
    pub fn judge(&self) -> Judgement {
        let mut worst = self.judge_configuration();
        let (mut count, mut configuration) = (worst.notes.configurations, 1);
        while configuration < count && worst.verdict() <= Verdict::Inconclusive {
            let next = Self { configuration, ..*self }.judge_configuration();
            (count, configuration) = (count.max(next.notes.configurations), configuration + 1);
            if (next.verdict(), worst.headroom()) > (worst.verdict(), next.headroom()) {
                worst = next;
            }
        }
        if count > 1 {
            let failed = format!("configuration {} of {count}", worst.configuration + 1);
            let passed = format!("the worst of {count} configurations");
            worst.notes.remarks.push(if worst.findings.is_empty() { passed } else { failed });
        }
        worst
    }

    fn judge_configuration(&self) -> Judgement {
        let mut judgement = Judgement { configuration: self.configuration, ..Judgement::default() };
        let mut checked = CheckOutcome::default();
        if let Err(error) = self.run_and_check(&mut judgement, &mut checked) {
            checked.findings.push(error.into());
        }
        let is_allowed = |gap: &CoverageGap| match gap.output {
            Some(output) => judgement.measured[output].criteria.allow_inconclusive,
            None => self.rule.is_on(self.case.dtype(), |options| options.allow_inconclusive),
        };
        let (findings, gaps) = checked.decide(is_allowed);
        Judgement { findings, gaps, ..judgement }
    }

    fn run_and_check(&self, judgement: &mut Judgement, checked: &mut CheckOutcome) -> Result<()> {
        env()?;
        self.rule.validate()?;
        let mut request = self.request(self.case.program(), self.inputs, false);
        let outputs = self.overlap_with_budget(|| {
            unwind::caught("the reference", || self.case.validate())?;
            self.execute(&mut request)
        });
        judgement.notes = request.notes;
        judgement.outputs = outputs?;
        self.with_notes(judgement).check(judgement, checked)
    }

    /// Runs `work`. For an imported model, another thread computes the budget meanwhile, since the
    /// eager run and the loading of an engine use only one core.
    fn overlap_with_budget<T>(&self, work: impl FnOnce() -> T) -> T {
        let is_forked = self.rule.is_on(self.case.dtype(), |options| options.isolate);
        if self.inputs.imported.is_none() || is_forked || threads() == 1 {
            return work();
        }
        let (case, contract) = (self.case, self.criteria(0).contract());
        std::thread::scope(|scope| {
            // An error can be dropped here, since it recurs when a check needs the budget.
            scope.spawn(|| unwind::caught("the budget", || case.budgets(contract)).is_ok());
            work()
        })
    }

    /// A copy for the run behind `judgement`. It has that run's configuration, and knows whether the
    /// backend ran a WGSL shader, so that the right error bounds apply.
    pub fn with_notes(&self, judgement: &Judgement) -> Self {
        Self {
            runs_wgsl: judgement.notes.ran_wgsl,
            configuration: judgement.configuration,
            ..*self
        }
    }

    /// Measures the outputs in `judgement`, and adds the outcome of every check to `checked`.
    fn check(&self, judgement: &mut Judgement, checked: &mut CheckOutcome) -> Result<()> {
        judgement.measured = self.measure(&judgement.outputs)?;
        // These are the outputs for other orders of a GPU kernel's threads. They must pass too.
        for other in std::mem::take(&mut judgement.notes.other_orders) {
            let other = without_padding(other, self.case.padding()?);
            let measured = self.measure(&other)?;
            if judgement.is_within() && !measured.iter().all(MeasuredOutput::is_within) {
                let race = "memory error: a race, such as a missing barrier: \
                 the result is wrong with the threads in another order";
                checked.findings.push(Finding::new(Verdict::Memory, race));
                (judgement.outputs, judgement.measured) = (other, measured);
            }
        }
        checked.gaps.extend(gaps::on_gpu(&judgement.notes));
        if self.is_probed {
            for (measured, output) in judgement.measured.iter_mut().zip(&judgement.outputs) {
                measured.resolution = probes::resolution(self.case, output, measured);
            }
        }
        let run = Run {
            trial: self,
            outputs: &judgement.outputs,
            measured: &judgement.measured,
            final_inputs: &judgement.notes.final_inputs,
            is_repeatable: judgement.notes.is_repeatable,
            for_other_inputs: OnceCell::new(),
        };
        for check in registry::checks(self.rule.module)? {
            let later = check.run(&run, checked)?;
            checked.add(later);
        }
        Ok(())
    }

    pub fn measure(&self, outputs: &[HostTensor]) -> Result<Vec<MeasuredOutput>> {
        let results = BackendOutputs::new(self.case, outputs, !self.is_eager());
        (0..outputs.len()).map(|at| results.measure(at, self.criteria(at))).collect()
    }

    fn request<'r>(&self, program: &'r Program, inputs: &'r Inputs, is_rerun: bool) -> Request<'r> {
        let mut request = Request::new(program, inputs, is_rerun);
        request.configuration = self.configuration;
        request
    }

    /// Runs the backend again, possibly on another graph or other inputs.
    pub fn rerun(&self, program: &Program, inputs: &Inputs) -> Result<Vec<HostTensor>> {
        self.execute(&mut self.request(program, inputs, true))
    }

    /// Reruns the backend with the optimisations named in `off` turned off. Returns true if all
    /// outputs are then within their tolerances.
    pub fn passes_without(&self, off: &[&str]) -> Result<bool> {
        let mut request = self.request(self.case.program(), self.inputs, true);
        request.off = off;
        Ok(self.measure(&self.execute(&mut request)?)?.iter().all(MeasuredOutput::is_within))
    }

    /// The intermediate results that the backend exposes, by node. Fails if one has the wrong
    /// shape.
    pub fn inner_values(&self) -> Result<BTreeMap<usize, HostTensor>> {
        let (name, program) = (format!("`{}`", self.variant), self.case.program());
        let request = &mut self.request(program, self.inputs, true);
        let values = unwind::caught(&name, || self.backend.inner_values(request))?;
        for (id, value) in &values {
            let fits = program.nodes().get(*id).is_some_and(|node| node.shape() == value.shape());
            ensure!(
                fits,
                "{name} gave an inner value for node {id}, but the graph has no such node of shape {:?}",
                value.shape()
            );
        }
        Ok(values)
    }

    /// Runs the backend, and zeroes the output elements that `only_where` marks as padding. Fails
    /// unless the outputs' number, shapes and dtypes match the graph's.
    fn execute(&self, request: &mut Request<'_>) -> Result<Vec<HostTensor>> {
        let name = format!("`{}`", self.variant);
        let run = || unwind::caught(&name, || request.run_on(self.backend));
        let outputs = self.inputs.with_progress("running the backend", run)?;
        ensure_outputs_fit(self.case, request.inputs(), &name, &outputs)?;
        let (program, inputs) = (request.program(), request.inputs());
        Ok(match std::ptr::eq(inputs, self.inputs) {
            true => without_padding(outputs, self.case.padding()?),
            false => without_padding(outputs, &reference::padding(program, inputs.tensors())?),
        })
    }
}

/// Fails unless `outputs` have the number, shapes and dtypes of the graph's outputs, which `inputs`
/// records. `name` is how the error refers to the code that computed them.
pub(crate) fn ensure_outputs_fit(
    case: &Case,
    inputs: &Inputs,
    name: &str,
    outputs: &[HostTensor],
) -> Result<()> {
    let wanted = inputs.outputs();
    ensure!(
        outputs.len() == wanted.len(),
        "{name} gave {}, but the graph has {}",
        counted(outputs.len(), "output"),
        wanted.len()
    );
    for (at, (output, (shape, dtype))) in outputs.iter().zip(wanted).enumerate() {
        let label = format!("{} of {name}", case.output_label(at));
        let found = output.shape();
        ensure!(found == shape, "{label} has shape {found:?}, but the graph's has {shape:?}");
        let found = output.dtype();
        ensure!(found == *dtype, "{label} has dtype {found}, but the graph's has {dtype}");
    }
    Ok(())
}

/// Zeroes the elements that `only_where` marks as padding. They are zero in the references too, so
/// no check sees what a kernel left there.
fn without_padding(outputs: Vec<HostTensor>, padding: &[Option<HostTensor>]) -> Vec<HostTensor> {
    let cleared = |(output, padding): (HostTensor, &Option<HostTensor>)| match padding {
        Some(padding) => reference::without_padding(&output, padding),
        None => output,
    };
    outputs.into_iter().zip(padding).map(cleared).collect()
}
