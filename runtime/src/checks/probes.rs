//! Proves that a test can fail, by trying plainly wrong outputs against the tolerance that the
//! kernel's output has passed.

use super::measured::MeasuredOutput;
use super::verdict::CoverageGap;
use super::{Finding, Run};
use crate::host::env::threads;
use crate::report::number::short;
use crate::{Case, DType, HostTensor, Verdict};
use tensor_parity_kernels::budget::measure::{SensitivityProbes, differences};
use tensor_parity_kernels::reference::eager;
use tensor_parity_kernels::{Result, budget};

/// An output computed in `f32` or `f64` is plainly wrong if it is too large by this fraction, which
/// loses 5 of the 7 digits of `f32`.
const FINE_SCALE: f64 = 0.01;
/// An output that is too large by this fraction is plainly wrong even in a low-precision type, or
/// when the budget is widened by values that may round either way at a discontinuity. It cannot be
/// lower: after a few steps of an iteration in bf16, the budget accepts an error of a little over a
/// tenth, although correct results are within 5% of the f64 reference.
const COARSE_SCALE: f64 = 0.125;

/// The fraction by which an output has to be too large to count as plainly wrong.
fn wrong_scale(case: &Case, measured: &MeasuredOutput) -> f64 {
    let is_f32_or_f64 = case.coarsest_unit(measured.criteria.contract()) <= f64::from(f32::EPSILON);
    let is_fine = is_f32_or_f64 && measured.unchecked.unresolved.is_empty();
    if is_fine { FINE_SCALE } else { COARSE_SCALE }
}

/// The smallest `e` for which the output times `1 + e` fails. `None` if it has no float elements.
pub(super) fn resolution(
    case: &Case,
    result: &HostTensor,
    measured: &MeasuredOutput,
) -> Option<f64> {
    let has_floats = result.dtype().is_float() && !result.is_empty();
    has_floats.then(|| measured.probes(result).resolution(wrong_scale(case, measured)))
}

/// Reports a gap in coverage if a passing output is constant, or if a plainly wrong output would
/// pass too. Wrong outputs are not tried under an explicit tolerance, where the user has defined
/// what is wrong.
pub(super) fn gap(run: &Run<'_>, output: usize) -> Option<CoverageGap> {
    let (case, result, measured) = (run.case(), &run.outputs[output], &run.measured[output]);
    let (probes, label) = (measured.probes(result), case.output_label(output));
    let new_gap = |reason, text: &str| CoverageGap::new(reason, 1, "output", text);
    if result.is_empty() {
        return None;
    } else if is_constant(run, output, &probes) {
        let text = "with one value throughout, which shows nothing about the inputs";
        return Some(new_gap("constant", text).unless_closed());
    } else if !measured.criteria.uses_budget() {
        return None;
    }

    let scale = wrong_scale(case, measured);
    let (gap, passing) = if !result.dtype().is_float() {
        if !probes.off_by_one_passes() {
            return None;
        }
        let gap = new_gap("off_by_one", "whose integers could all be off by one");
        if probes.resolution(COARSE_SCALE) <= COARSE_SCALE {
            // An error of 1 passes, but the integers are large, like counts, and their leading
            // digits are checked. So the run is still conclusive.
            return Some(gap);
        }
        (gap, "integers that are all off by one".to_owned())
    } else if measured.resolution > Some(scale) && probes.has_magnitudes() {
        let text = format!("that could be {}% too large", short(100.0 * scale));
        (new_gap("scale", &text), format!("{} times the result", 1.0 + scale))
    } else if let Some(count) = probes.last_tile_if_zeros_pass() {
        let gap = CoverageGap::new("last_tile", count, "element", "at the end that could be zeros");
        (gap, "zeros in the last eighth of the rows".to_owned())
    } else if probes.shifted_rows_pass() {
        // The rows differ by no more than rounding, so shifting them is not plainly wrong.
        let text = "whose rows are too alike to tell apart";
        return Some(new_gap("shifted_rows", text).unless_closed());
    } else {
        return None;
    };
    let headline = format!("inconclusive: for {label}, {passing} would pass too");
    let next = "choose inputs that cancel less, or do the step that loses the digits in a wider type; \
                if this is what you meant to test, add `allow_inconclusive`";
    let mut finding = Finding::new(Verdict::Inconclusive, headline).with("next", next);
    finding.lost_at = probes.largest().map(|flat| (output, flat));
    Some(gap.with_finding(finding).unless_closed())
}

/// Reports a gap in coverage if every element of a mask or an integer output is decided by a tie (a
/// value so near a discontinuity that rounding may go either way), so that plainly wrong values
/// pass too.
///
/// The wrong outputs that `gap` tries are judged with the branches that the kernel took, so they
/// cannot detect this. For sort indices the gap does not affect the verdict, since any order of
/// equal keys is correct.
pub(super) fn decided_by_ties(run: &Run<'_>, output: usize) -> Result<Option<CoverageGap>> {
    let (case, result, criteria) =
        (run.case(), &run.outputs[output], run.measured[output].criteria);
    if result.dtype().is_float() || result.is_empty() || !criteria.uses_budget() {
        return Ok(None);
    }
    let exact = case.budgets(criteria.contract())?;
    if !exact.has_choices() {
        return Ok(None);
    }
    for direction in [1.0, -1.0] {
        let corrupt = |value: f64| match result.dtype() {
            DType::Bool => 1.0 - value,
            _ => value + direction * (COARSE_SCALE * value.abs()).ceil().max(1.0),
        };
        let values = result.to_f64_vec().into_iter().map(corrupt);
        let mut outputs = run.outputs.to_vec();
        outputs[output] = HostTensor::from_f64(values.collect(), result.shape(), result.dtype());
        let is_changed = differences(&outputs[output], result).count == result.len();
        if is_changed
            && exact.ties_explain(&outputs, case.program(), case.inputs().tensors(), threads())?
        {
            let text = "in which every element is a tie";
            let gap = CoverageGap::new("all_ties", 1, "output", text).unless_closed();
            let is_order = budget::contains_order(case.program(), output);
            return Ok(Some(if is_order { gap } else { gap.with_finding(all_ties(case, output)) }));
        }
    }
    Ok(None)
}

fn all_ties(case: &Case, output: usize) -> Finding {
    let label = case.output_label(output);
    let headline = format!(
        "inconclusive: each element of {label} is decided by a tie, so other values would pass too"
    );
    let next = "choose inputs whose compared values differ by more than rounding; \
                if this is what you meant to test, add `allow_inconclusive`";
    Finding::new(Verdict::Inconclusive, headline).with("next", next)
}

/// True if the reference is all zeros, or has a single value that stays the same for other inputs.
fn is_constant(run: &Run<'_>, output: usize, probes: &SensitivityProbes<'_>) -> bool {
    let (case, result) = (run.case(), &run.outputs[output]);
    // An output with one element always has a single value. Running the graph on other inputs to
    // see whether it is constant is only worthwhile if that value is a whole number.
    let is_suspect =
        |value: f64| result.dtype().is_float() && (value.fract() == 0.0 || result.len() > 1);
    let is_same_for_other_inputs = || {
        let others = run.for_other_inputs.get_or_init(|| for_other_inputs(case));
        matches!((case.try_eager(), others), (Ok(eager), Some(others)) if differences(&eager[output], &others[output]).count == 0)
    };
    probes.is_reference_zero()
        || probes.uniform_value().is_some_and(is_suspect) && is_same_for_other_inputs()
}

/// The eager outputs with each float input reversed, negated and halved. `None` if there is no
/// float input, or if the graph fails on the new inputs, which shows that it depends on them.
fn for_other_inputs(case: &Case) -> Option<Vec<HostTensor>> {
    let other = |input: &HostTensor| match input.dtype().is_float() {
        true => {
            let values = input.to_f64_vec().into_iter().rev().map(|x| -x / 2.0).collect();
            HostTensor::from_f64(values, input.shape(), input.dtype())
        }
        false => input.clone(),
    };
    let inputs: Vec<HostTensor> = case.inputs().tensors().iter().map(other).collect();
    let has_floats = inputs.iter().any(|input| input.dtype().is_float());
    has_floats.then(|| eager::run(case.program(), &inputs, threads()).ok())?
}
