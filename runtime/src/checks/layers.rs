//! Judges the layers of an imported model one by one, if the adapter can expose them.
//!
//! A deep model's budget allows for the worst order of every sum, so it can hide a small fault in
//! one layer. The layers are therefore judged too if an engine is much less accurate than the eager
//! reference. They also decide the test if the budget is too wide for some output elements.

use super::measured::MeasuredOutput;
use super::registry::{BuiltInOrder, Check};
use super::verdict::{CheckOutcome, CoverageGap};
use super::{Finding, Run, Trial};
use crate::Verdict;
use crate::backend::{LayerCheck, Request};
use crate::config::NumericRule;
use crate::report::layers::LayerFindings;
use tensor_parity_kernels::Result;
use tensor_parity_kernels::budget::measure::conversion::relative_rms;

/// An error this many times that of a correct kernel does not occur by chance, even among hundreds
/// of layers. An engine whose error exceeds the eager reference's by this factor has its layers
/// judged, and a layer that exceeds its budget by this factor fails the test.
pub(crate) const DECISIVE: f64 = 3.0;
/// An output counts as close to the f64 reference if its relative RMS error is at most this. Only
/// then can correct layers make up for a budget that is too wide to be conclusive.
const CLOSE: f64 = 1.0 / 32.0;

inventory::submit!(Check::built_in(BuiltInOrder::Layers, check));

fn check(run: &Run<'_>, earlier: &CheckOutcome) -> Result<CheckOutcome> {
    let trial = run.trial;
    let is_model = trial.inputs.imported.is_some() && trial.backend.built_in().is_none();
    if !is_model || !earlier.findings.is_empty() {
        return Ok(CheckOutcome::default());
    }
    let (suspect, may_decide) = (suspicious(run)?, is_close_anyway(run, earlier)?);
    if suspect.is_none() && !may_decide {
        return Ok(CheckOutcome::default());
    }
    let unchecked = |why: &str| CoverageGap::new("layers", 1, "model", why).into();

    let layers = match judge(trial, suspect.unwrap_or(0), false) {
        Ok(layers) if !layers.ratios.is_empty() => layers,
        Ok(_) => return Ok(unchecked("whose layers the backend does not expose")),
        Err(error) => return Ok(unchecked(&format!("whose layers could not be judged: {error}"))),
    };
    if let Some(output) = suspect.filter(|_| layers.culprit.is_some()) {
        let headline = "wrong: a layer is further from exact than rounding explains, though the outputs are within their budgets";
        return Ok(Finding::new(Verdict::Wrong, headline).about(output).into());
    }
    let are_layers_right = may_decide && layers.ratios.iter().all(|layer| layer.1 <= 1.0);
    Ok(CheckOutcome { are_layers_right, ..CheckOutcome::default() })
}

/// The first output whose root mean square error is far larger than the eager result's, which
/// suggests a faulty layer. Models that were converted to 16 bits are exempt.
fn suspicious(run: &Run<'_>) -> Result<Option<usize>> {
    let eager = run.trial.measure(run.case().try_eager()?)?;
    let is_suspicious = |(engine, eager): (&MeasuredOutput, &MeasuredOutput)| {
        let is_unconverted = matches!(engine.criteria.numeric, NumericRule::Budget(contract) if contract.precision.is_none());
        is_unconverted && engine.rms_share() > DECISIVE * eager.rms_share()
    };
    Ok(run.measured.iter().zip(&eager).position(is_suspicious))
}

/// True if earlier checks found a budget too wide to be conclusive, although each output as a whole
/// is close to the f64 reference. Correct layers can then turn the run into a pass.
fn is_close_anyway(run: &Run<'_>, earlier: &CheckOutcome) -> Result<bool> {
    let cannot_fail =
        |(measured, output): (&MeasuredOutput, _)| measured.why_inconclusive(output).is_some();
    let is_conclusive = earlier.gaps.iter().all(|gap| gap.finding.is_none());
    if is_conclusive || run.measured.iter().zip(run.outputs).any(cannot_fail) {
        return Ok(false);
    }
    let exact = run.case().try_exact()?;
    Ok(run.outputs.iter().zip(&exact).all(|(output, exact)| relative_rms(output, exact) <= CLOSE))
}

/// Has the backend check its layers against the budget of this output.
pub(crate) fn judge(trial: &Trial<'_>, output: usize, is_diagnosis: bool) -> Result<LayerFindings> {
    let criteria = trial.criteria(output);
    let criteria = criteria.with_budget(criteria.contract());
    let mut check = LayerCheck { criteria, is_diagnosis, found: LayerFindings::default() };
    check.run(trial.backend, &mut Request::new(trial.case.program(), trial.inputs, true))?;
    Ok(check.found)
}
