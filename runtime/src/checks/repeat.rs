//! The check that a second run repeats the first bit for bit.

use super::registry::{BuiltInOrder, Check};
use super::verdict::{CheckOutcome, CoverageGap};
use super::{Finding, Run};
use crate::Verdict;
use crate::host::env::threads;
use crate::report::number::{index, short, value};
use tensor_parity_kernels::budget::measure::{differences, distance};
use tensor_parity_kernels::tensor::float::FloatFormat;
use tensor_parity_kernels::tensor::raw::element;
use tensor_parity_kernels::{HostTensor, Result};

inventory::submit!(Check::built_in(BuiltInOrder::Repeat, check));

fn check(run: &Run<'_>, _: &CheckOutcome) -> Result<CheckOutcome> {
    let (trial, case) = (run.trial, run.case());
    if !trial.can_rerun() || run.is_repeatable {
        return Ok(CheckOutcome::default());
    } else if trial.rule.is_on(case.dtype(), |options| options.nondeterministic) {
        let text = "not repeated, under `nondeterministic`";
        return Ok(CoverageGap::new("repeat", 1, "run", text).into());
    }
    let again = trial.rerun(case.program(), trial.inputs)?;
    let pairs = run.outputs.iter().zip(&again).enumerate();
    let mut differing = pairs.filter_map(|(at, (a, b))| Some((at, difference(a, b)?)));
    let Some((at, how)) = differing.next() else { return Ok(CheckOutcome::default()) };
    let headline = "unrepeatable: a second run on the same inputs gave different bits";
    let next = "look for a race or unset memory; if the order of additions may vary, add `nondeterministic`";
    let finding = Finding::new(Verdict::Unrepeatable, headline).with(&format!("output {at}"), how);
    Ok(finding.with("next", next).into())
}

/// Describes how two tensors differ, or returns `None` if they are equal bit for bit.
pub(super) fn difference(a: &HostTensor, b: &HostTensor) -> Option<String> {
    let found = differences(a, b);
    let first = *found.first.first()?;
    let [x, y] = [a, b].map(|tensor| value(element(tensor, first), tensor.dtype()));
    let largest = distance(a, b, FloatFormat::of(a.dtype()), threads()).max;
    let (count, len, first) = (found.count, a.len(), index(first, a.shape()));
    Some(format!(
        "{count} of {len} elements differ, by up to {}; the first is {first}: {x} against {y}",
        short(largest)
    ))
}
