//! The check that a second run repeats the first bit for bit.

use super::registry::{Check, Turn};
use super::{Finding, Run};
use crate::Verdict;
use crate::report::number::{index, short, value};
use tensor_parity_kernels::budget::measure::{differences, distance};
use tensor_parity_kernels::tensor::float::Format;
use tensor_parity_kernels::tensor::raw::element;
use tensor_parity_kernels::{HostTensor, Result};

inventory::submit!(Check::built_in(Turn::Repeat, check));

fn check(run: &Run<'_>, findings: &mut Vec<Finding>) -> Result<()> {
    let (trial, case) = (run.trial, run.case());
    if !trial.can_rerun() || trial.rule.is_on(case.dtype(), |options| options.nondeterministic) {
        return Ok(());
    }
    let again = trial.rerun(case.program(), trial.inputs)?;
    let mut pairs = run.outputs.iter().zip(&again).enumerate();
    if let Some((at, how)) =
        pairs.find_map(|(at, (first, second))| Some((at, difference(first, second)?)))
    {
        findings.push(
            Finding::new(Verdict::Unrepeatable, "unrepeatable: a second run on the same inputs gave other bits")
                .with(&format!("output {at}"), how)
                .with("next", "look for a race or unset memory; if the order of additions may vary, add `nondeterministic`"),
        );
    }
    Ok(())
}

/// How two tensors differ, unless they are the same bit for bit.
pub(super) fn difference(a: &HostTensor, b: &HostTensor) -> Option<String> {
    let found = differences(a, b);
    let first = *found.first.first()?;
    let [x, y] = [a, b].map(|tensor| value(element(tensor, first), tensor.dtype()));
    let largest = distance(&a.to_f64_vec(), &b.to_f64_vec(), Format::of(a.dtype())).max;
    Some(format!(
        "{} of {} elements differ, by up to {}; the first is {}: {x} against {y}",
        found.count,
        a.len(),
        short(largest),
        index(first, a.shape())
    ))
}
