//! Checks the `nonfinite` policies that ask for more than matching the reference: `forbid` and
//! `no_new_nan`.

use super::measured::MeasuredOutput;
use super::registry::{BuiltInOrder, Check};
use super::verdict::CheckOutcome;
use super::{Finding, Run};
use crate::config::options::NonFinite;
use crate::report::number::{counted, index};
use crate::{Case, HostTensor, Verdict};
use tensor_parity_kernels::Result;
use tensor_parity_kernels::budget::measure::{ElementCount, nan_flags};
use tensor_parity_kernels::reference::inherited_nans;

inventory::submit!(Check::built_in(BuiltInOrder::NonFinite, check));

fn check(run: &Run<'_>, _: &CheckOutcome) -> Result<CheckOutcome> {
    let mut findings = vec![];
    for (at, measured) in run.measured.iter().enumerate() {
        let (found, what) = offenders(run.case(), at, &run.outputs[at], measured)?;
        if let Some(&first) = found.first.first() {
            let (count, label) = (counted(found.count, "element"), run.case().output_label(at));
            let first = index(first, run.outputs[at].shape());
            let headline = format!("{what}: {count} of {label}, the first at {first}");
            findings.push(Finding::new(Verdict::NonFinite, headline).about(at));
        }
    }
    Ok(CheckOutcome { findings, ..CheckOutcome::default() })
}

/// The elements of an output that its `nonfinite` policy forbids, and a description for the report.
pub(crate) fn offenders(
    case: &Case,
    output: usize,
    tensor: &HostTensor,
    measured: &MeasuredOutput,
) -> Result<(ElementCount, &'static str)> {
    match measured.criteria.nonfinite() {
        NonFinite::Forbid => Ok((measured.tally.nonfinite.clone(), "Inf or NaN is forbidden")),
        NonFinite::NoNewNan if measured.tally.nonfinite.count > 0 => {
            let inherited =
                inherited_nans(case.program(), case.inputs().tensors())?.swap_remove(output);
            let mut new = ElementCount::default();
            let flags = nan_flags(tensor).into_iter().zip(inherited).enumerate();
            flags
                .filter(|&(_, (is_nan, is_inherited))| is_nan && !is_inherited)
                .for_each(|(flat, _)| new.push(flat));
            Ok((new, "a NaN appeared that came from no input"))
        }
        _ => Ok(Default::default()),
    }
}
