//! Judging the parts of a model, for an adapter that knows what its layers are.
//!
//! A deep model's budget has room for the worst order of every sum, and so can hide a slight fault in one layer. An
//! engine that is much less accurate than eager therefore has its layers judged too. They also decide where
//! the budget is too wide for some of the elements.

use super::measured::{BackendOutputs, MeasuredOutput};
use super::registry::{BuiltInOrder, Check};
use super::verdict::{CheckOutcome, CoverageGap};
use super::{Finding, Run, Trial};
use crate::backend::{Judge, Request};
use crate::config::NumericRule;
use crate::host::unwind;
use crate::report::NotChecked;
use crate::report::layers::Layers;
use crate::report::number::short;
use crate::{Case, DType, HostTensor, Verdict};
use tensor_parity_kernels::Result;
use tensor_parity_kernels::budget::measure::conversion::damage;

/// An error of this many times a sound one is no matter of chance, even among a model's hundreds of layers. An engine
/// with that much more than eager's is looked into, and a layer with that much more than its budget fails the test.
const DECISIVE: f64 = 3.0;
/// An output with this relative error has kept its digits.
const CLOSE: f64 = 1.0 / 32.0;

inventory::submit!(Check::built_in(BuiltInOrder::Layers, check));

fn check(run: &Run<'_>, earlier: &CheckOutcome) -> Result<CheckOutcome> {
    let trial = run.trial;
    let is_model = trial.inputs.imported.is_some() && trial.backend.built_in().is_none();
    if !is_model || !earlier.findings.is_empty() {
        return Ok(CheckOutcome::default());
    }
    let (suspect, may_settle) = (suspicious(run)?, is_close_anyway(run, earlier)?);
    if suspect.is_none() && !may_settle {
        return Ok(CheckOutcome::default());
    }
    let unchecked =
        |why: String| CoverageGap::new(NotChecked::new("layers", 1, "model", why)).into();
    let layers = match Judge::new(trial, suspect.unwrap_or(0), true).layers(trial) {
        Ok(Some(layers)) if !layers.shares.is_empty() => layers,
        Ok(_) => return Ok(unchecked("whose layers the backend does not show".to_owned())),
        Err(error) => return Ok(unchecked(format!("whose layers could not be judged: {error}"))),
    };
    if let Some(output) = suspect.filter(|_| layers.has_culprit) {
        let headline = "wrong: a layer is further from exact than rounding explains, though the outputs are within their budgets";
        return Ok(Finding::new(Verdict::Wrong, headline).about(output).into());
    }
    let are_layers_right = may_settle && layers.shares.iter().all(|layer| layer.1 <= 1.0);
    Ok(CheckOutcome { are_layers_right, ..CheckOutcome::default() })
}

/// An output that has far more error than eager's.
fn suspicious(run: &Run<'_>) -> Result<Option<usize>> {
    let eager = run.trial.measure(run.case().try_eager()?)?;
    let is_suspicious = |(own, eager): (&MeasuredOutput, &MeasuredOutput)| {
        let is_plain = matches!(own.criteria.numeric, NumericRule::Budget(contract) if contract.precision.is_none());
        is_plain && own.rms_share() > DECISIVE * eager.rms_share()
    };
    Ok(run.measured.iter().zip(&eager).position(is_suspicious))
}

/// Whether the budgets of the outputs are in doubt, though the outputs as a whole have kept their digits.
fn is_close_anyway(run: &Run<'_>, earlier: &CheckOutcome) -> Result<bool> {
    let is_vacuous = |(measured, output): (&MeasuredOutput, _)| measured.vacuity(output).is_some();
    if earlier.gaps.iter().all(|gap| gap.doubt.is_none())
        || run.measured.iter().zip(run.outputs).any(is_vacuous)
    {
        return Ok(false);
    }
    Ok(run
        .outputs
        .iter()
        .zip(&run.case().try_exact()?)
        .all(|(output, exact)| damage(output, exact) <= CLOSE))
}

impl Judge {
    pub(crate) fn new(trial: &Trial<'_>, output: usize, is_check: bool) -> Self {
        let criteria = trial.criteria(output);
        Self { criteria: criteria.under(criteria.contract()), is_check }
    }

    /// What the backend finds, if the graph is a model that it can look into.
    pub(crate) fn layers(&self, trial: &Trial<'_>) -> Result<Option<Layers>> {
        let request = &mut Request::new(trial.case.program(), trial.inputs, true);
        unwind::caught("it", || trial.backend.layers(request, self))
    }

    /// Whether a layer with this share of its budget is the one to name, given that of the one that is named so far.
    /// One that is slightly beyond its budget gives way to a later one that is clearly wrong.
    pub fn is_culprit(&self, share: f64, named: Option<f64>) -> bool {
        match named {
            None => share > if self.is_check { DECISIVE } else { 1.0 },
            Some(named) => named <= DECISIVE && share > DECISIVE,
        }
    }

    /// The narrow type that the model is declared to be converted to.
    pub fn precision(&self) -> Option<DType> {
        self.criteria.contract().precision
    }

    /// Each output's error over its budget. It is infinite for a wrong Inf or NaN.
    pub fn shares(&self, part: &Case, outputs: &[HostTensor]) -> Result<Vec<f64>> {
        let results = BackendOutputs::new(part, outputs, true);
        let share = |at| {
            let measured = results.measure(at, self.criteria)?;
            Ok(if measured.tally.wrong_class.count > 0 {
                f64::INFINITY
            } else {
                measured.headroom().recip()
            })
        };
        (0..outputs.len()).map(share).collect()
    }

    /// How far off a share is, in words.
    pub fn words(share: f64) -> String {
        if share.is_finite() {
            format!("is off by {} times its budget", short(share))
        } else {
            "has a value that no rounding gives".into()
        }
    }
}
