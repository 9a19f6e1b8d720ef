//! The check of the inputs that imported code changes in place, such as a cache.

use super::registry::{BuiltInOrder, Check};
use super::verdict::CheckOutcome;
use super::{Finding, Run, Trial};
use crate::Verdict;
use crate::report::number::{counted, short};
use tensor_parity_kernels::{HostTensor, Result};

inventory::submit!(Check::built_in(BuiltInOrder::Changes, check));

fn check(run: &Run<'_>, _: &CheckOutcome) -> Result<CheckOutcome> {
    let findings =
        run.final_inputs.iter().filter_map(|(name, value)| finding(run, name, value).transpose());
    Ok(CheckOutcome { findings: findings.collect::<Result<_>>()?, ..CheckOutcome::default() })
}

fn finding(run: &Run<'_>, name: &str, value: &HostTensor) -> Result<Option<Finding>> {
    let inputs = run.case().inputs();
    let Some(program) = inputs.changes.get(&inputs.require(name)?) else { return Ok(None) };
    let case = run.case().with_program(program);
    let measured = Trial { case: &case, inputs: case.inputs(), ..*run.trial }
        .measure(std::slice::from_ref(value))?;
    let figures = measured[0].figures(value);
    let Some(worst) = figures.worst.first().filter(|_| !measured[0].is_within()) else {
        return Ok(None);
    };
    let (count, index) =
        (counted(figures.outside + figures.wrong_nonfinite, "element"), &worst.index);
    let (found, wanted) = (short(worst.value), short(worst.reference));
    let headline =
        format!("wrong: the input `{name}` is not changed in place as the reference changes it");
    let details =
        format!("{count} outside tolerance; {index:?} is {found}, and should be {wanted}");
    let next = "if the code under test need not change it, have the reference work on a `clone()`";
    Ok(Some(Finding::new(Verdict::Wrong, headline).with("input", details).with("next", next)))
}
