//! Running a backend on a case, and everything that is asserted of its outputs.

mod batch;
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
use crate::config::{Criteria, NumericRule};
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

/// One backend on one case.
#[derive(Clone, Copy)]
pub(crate) struct Trial<'a> {
    pub case: &'a Case,
    /// The case's inputs, perhaps in another layout.
    pub inputs: &'a Inputs,
    pub variant: &'a str,
    pub backend: &'a dyn Backend,
    pub rule: &'a Rule,
    /// Whether the backend is known to run WGSL, which shows only once it has run.
    pub runs_wgsl: bool,
    /// Whether to find out how slight a fault it could have caught. Made-up inputs are not held to that.
    pub is_probed: bool,
}

/// One thing that is wrong.
#[derive(Clone)]
pub(crate) struct Finding {
    pub verdict: Verdict,
    pub headline: String,
    /// The output whose elements it is about, which diagnosis then looks into.
    pub output: Option<usize>,
    /// An output and an element whose budget is too wide, for diagnosis to find the operation that widens it.
    pub lost_at: Option<(usize, usize)>,
    pub rows: Vec<Row>,
}

/// What the checks found, before any diagnosis.
#[derive(Default)]
pub(crate) struct Judgement {
    /// The weightiest first.
    pub findings: Vec<Finding>,
    pub gaps: Vec<CoverageGap>,
    pub outputs: Vec<HostTensor>,
    pub measured: Vec<MeasuredOutput>,
    pub notes: RunNotes,
}

/// A variant's run, as a `#[parity_check]` sees it.
pub struct Run<'a> {
    trial: &'a Trial<'a>,
    outputs: &'a [HostTensor],
    measured: &'a [MeasuredOutput],
    /// Eager's outputs on other inputs, once a check has needed them.
    for_other_inputs: OnceCell<Option<Vec<HostTensor>>>,
}

impl Run<'_> {
    /// The inputs that the variant got.
    pub fn inputs(&self) -> &Inputs {
        self.trial.inputs
    }

    /// Its outputs. They have the graph's shapes and dtypes.
    pub fn outputs(&self) -> &[HostTensor] {
        self.outputs
    }

    /// Its name, such as `fused_cpu`.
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

    pub fn about(self, output: usize) -> Self {
        Self { output: Some(output), ..self }
    }

    pub fn with(mut self, label: &str, text: impl Into<String>) -> Self {
        self.rows.push(Row::text(label, text));
        self
    }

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

    /// By what factor the errors could grow and still pass, if anything was measured.
    pub fn headroom(&self) -> Option<f64> {
        self.measured.iter().map(MeasuredOutput::headroom).reduce(f64::min)
    }

    pub fn is_within(&self) -> bool {
        self.measured.iter().all(MeasuredOutput::is_within)
    }

    /// What this one run has shown.
    pub fn coverage(&self) -> Coverage {
        let mut coverage = Coverage::default();
        coverage.sharpen(self.measured.iter().map(|measured| measured.resolution));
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

    /// Whether the backend can be asked again.
    fn can_rerun(&self) -> bool {
        !matches!(self.backend.built_in(), Some(BuiltIn::Given))
    }

    /// What an output is held to. Masks and integers go by the rule of the test's dtype, and the ids of an order by
    /// the budget.
    pub fn criteria(&self, output: usize) -> Criteria {
        let dtype = self.inputs.outputs()[output].1;
        let criteria = self
            .rule
            .criteria_for(if dtype.is_float() { dtype } else { self.case.dtype() }, self.runs_wgsl);
        if self.is_eager()
            || budget::holds_order(self.case.program(), output)
                && !matches!(criteria.numeric, NumericRule::Budget(_))
        {
            return criteria.under(Contract::default());
        }
        criteria
    }

    /// Runs the backend and makes every check.
    pub fn judge(&self) -> Judgement {
        let (mut judgement, mut checked) = (Judgement::default(), CheckOutcome::default());
        if let Err(error) = self.fill(&mut judgement, &mut checked) {
            checked.findings.push(error.into());
        }
        let is_allowed = |gap: &CoverageGap| match gap.output {
            Some(output) => judgement.measured[output].criteria.allow_inconclusive,
            None => self.rule.is_on(self.case.dtype(), |options| options.allow_inconclusive),
        };
        let (findings, gaps) = checked.decide(is_allowed);
        Judgement { findings, gaps, ..judgement }
    }

    fn fill(&self, judgement: &mut Judgement, checked: &mut CheckOutcome) -> Result<()> {
        crate::host::env::env()?;
        self.rule.validate()?;
        let mut request = Request::new(self.case.program(), self.inputs, false);
        let outputs = self.beside_the_budget(|| {
            unwind::caught("the reference", || self.case.validate())?;
            self.execute(&mut request)
        });
        judgement.notes = request.notes;
        judgement.outputs = outputs?;
        self.after(judgement).check(judgement, checked)
    }

    /// Works out a model's budget on another thread meanwhile, since eager and loading an engine use only one.
    fn beside_the_budget<T>(&self, work: impl FnOnce() -> T) -> T {
        let is_forked = self.rule.is_on(self.case.dtype(), |options| options.isolate);
        if self.inputs.imported.is_none() || is_forked || crate::host::env::threads() == 1 {
            return work();
        }
        let (case, contract) = (self.case, self.criteria(0).contract());
        std::thread::scope(|scope| {
            // Whoever needs the budget meets any error again.
            scope.spawn(|| unwind::caught("the budget", || case.budgets(contract)).is_ok());
            work()
        })
    }

    /// The same, with what a run has shown of the backend.
    pub fn after(&self, judgement: &Judgement) -> Self {
        Self { runs_wgsl: judgement.notes.ran_wgsl, ..*self }
    }

    fn check(&self, judgement: &mut Judgement, checked: &mut CheckOutcome) -> Result<()> {
        judgement.measured = self.measure(&judgement.outputs)?;
        for rival in std::mem::take(&mut judgement.notes.rivals) {
            let rival = without_padding(rival, self.case.padding()?);
            let measured = self.measure(&rival)?;
            if judgement.is_within() && !measured.iter().all(MeasuredOutput::is_within) {
                let race = "memory error: a race, such as a missing barrier: \
                 the result is wrong with the threads in another order";
                checked.findings.push(Finding::new(Verdict::Memory, race));
                (judgement.outputs, judgement.measured) = (rival, measured);
            }
        }
        if self.is_probed {
            for (measured, output) in judgement.measured.iter_mut().zip(&judgement.outputs) {
                measured.resolution = probes::resolution(self.case, output, measured);
            }
        }
        let run = Run {
            trial: self,
            outputs: &judgement.outputs,
            measured: &judgement.measured,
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

    /// The backend's outputs on a later run.
    pub fn rerun(&self, program: &Program, inputs: &Inputs) -> Result<Vec<HostTensor>> {
        self.execute(&mut Request::new(program, inputs, true))
    }

    /// Whether the outputs are within their criteria with these switches off.
    pub fn passes_without(&self, off: &[&str]) -> Result<bool> {
        let mut request = Request::new(self.case.program(), self.inputs, true);
        request.off = off;
        Ok(self.measure(&self.execute(&mut request)?)?.iter().all(MeasuredOutput::is_within))
    }

    /// What the backend shows of its nodes' results, if those have their nodes' shapes.
    pub fn inner_values(&self) -> Result<BTreeMap<usize, HostTensor>> {
        let (name, program) = (format!("`{}`", self.variant), self.case.program());
        let request = &mut Request::new(program, self.inputs, true);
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

    /// The backend's outputs, if they are as many as the graph's and have its shapes and dtypes.
    fn execute(&self, request: &mut Request<'_>) -> Result<Vec<HostTensor>> {
        let name = format!("`{}`", self.variant);
        let run = || unwind::caught(&name, || request.run_on(self.backend));
        let outputs = self.inputs.showing("running the backend", run)?;
        ensure_outputs_fit(self.case, request.inputs(), &name, &outputs)?;
        let (program, inputs) = (request.program(), request.inputs());
        Ok(match std::ptr::eq(inputs, self.inputs) {
            true => without_padding(outputs, self.case.padding()?),
            false => without_padding(outputs, &reference::padding(program, inputs.tensors())?),
        })
    }
}

/// Fails unless the outputs of `name` have the number, shapes and dtypes that these inputs call for.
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
        let label = case.output_label(at);
        ensure!(
            output.shape() == shape,
            "{label} of {name} has shape {:?}, but the graph's has {shape:?}",
            output.shape()
        );
        ensure!(
            output.dtype() == *dtype,
            "{label} of {name} has dtype {}, but the graph's has {dtype}",
            output.dtype()
        );
    }
    Ok(())
}

/// Padding becomes the zeros that the references have, so that no check sees it.
fn without_padding(outputs: Vec<HostTensor>, padding: &[Option<HostTensor>]) -> Vec<HostTensor> {
    let cleared = |(output, padding): (HostTensor, &Option<HostTensor>)| match padding {
        Some(padding) => reference::without_padding(&output, padding),
        None => output,
    };
    outputs.into_iter().zip(padding).map(cleared).collect()
}
