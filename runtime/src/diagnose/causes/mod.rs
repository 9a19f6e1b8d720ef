//! Finds out why a kernel's output is wrong, by rerunning the graph with known faults injected.
//!
//! A fault is named as the cause only if that run reproduces most of the kernel's error. It is not
//! enough that a wider budget would cover the error.

mod blocks;
mod quantised;
mod scope;
mod search;
mod suspects;

use crate::checks::measured::{BackendOutputs, MeasuredOutput};
use crate::checks::{footprint, range};
use crate::config::{Criteria, NumericRule};
use crate::report::{Cause, Row};
use scope::Scope;
use search::{CauseSearch, explains};
use suspects::Suspect;
use tensor_parity_kernels::Result;
use tensor_parity_kernels::faults::{FaultInjector, WeightedOutput};
use tensor_parity_kernels::graph::Program;
use tensor_parity_kernels::ops::Op;
use tensor_parity_kernels::ops::fault::Fault;
use tensor_parity_kernels::rounding::{Contract, Convolution};

/// Rounding errors are spread over a whole tensor: the largest is at most this many times their
/// RMS. A more concentrated error is not put down to rounding.
const MAX_PEAK_TO_RMS: f64 = 8.0;

/// Diagnoses one wrong output. Returns those of the report's rows `blocks`, `cause` and `next` for
/// which something was found.
pub(crate) fn explain(
    results: &BackendOutputs<'_>,
    output: usize,
    measured: &MeasuredOutput,
) -> Result<Vec<Row>> {
    let criteria = measured.criteria;
    let (case, result) = (results.case, &results.outputs[output]);
    let (exact, eager) = (case.budgets(criteria.contract())?, &case.try_eager()?[output]);
    let scope = Scope::new(case, output, measured);
    let (program, inputs, node) = scope.graph();
    if let Some(row) = footprint::search_left_out(program) {
        return Ok(vec![row]);
    }
    let estimate = scope.of_estimate(&exact.outputs()[output]);
    let observed = WeightedOutput::new(&scope.of_tensor(result), &estimate);
    let eager = observed.residual(&scope.of_tensor(eager).to_f64_vec());
    if explains(eager, observed.residual(estimate.values()))
        && let Some(overflow) = range::eager_overflow(case, output, criteria)?
    {
        let words = "a kernel that rounds as eager does must fail here: ";
        return Ok(vec![Row::cause(range::as_cause(&overflow, words))]);
    }

    let rerun = FaultInjector::new(program, inputs);
    let search = CauseSearch {
        program,
        faultless: observed.residual(&rerun.faultless(node)?.to_f64_vec()),
        rerun,
        output: node,
        observed: &observed,
        exact: estimate.values(),
        eager,
        has_ties: exact.has_ties(),
    };
    let passes = |criteria| -> Result<Option<MeasuredOutput>> {
        if !scope.may_pass(result, criteria)? {
            return Ok(None);
        }
        let again = results.measure(output, criteria)?;
        Ok((again.is_within() && again.why_inconclusive(result).is_none()).then_some(again))
    };
    let blocks = blocks::describe(&search, result, measured)?;
    let mut rows = Vec::from_iter(blocks.map(|text| Row::text("blocks", text)));
    let quantised_row = quantised::explain(&search)?;
    if quantised_row.as_ref().is_some_and(|row| row.cause.is_some()) {
        rows.extend(quantised_row);
        return Ok(rows);
    }
    rows.extend(match &search.run()?[..] {
        [] => suggest_option(program, criteria, &passes)?.or(quantised_row),
        [only] => {
            let mut cause = format!("it matches the graph with {}", only.describe(program));
            cause.extend(scope.extent(result.shape()));
            if let Some((option, declared)) = declaration(only, criteria)
                && passes(declared)?.is_some()
            {
                cause += &format!("; if that is meant, it would pass with `{option}`");
            }
            let sites = Vec::from_iter(only.sites.iter().map(|&id| scope.original(id)));
            Some(Row::cause(Cause::new(only.kind(), &sites, cause)))
        }
        several => {
            let each = Vec::from_iter(several.iter().map(|suspect| suspect.describe(program)));
            let next =
                format!("these inputs cannot tell which fault it has: {}", each.join("; or "));
            Some(Row::text("next", next))
        }
    });
    Ok(rows)
}

/// If a suspected fault is a loss of precision that a test can declare as intended, returns the
/// option that declares it, and the criteria with that option set.
fn declaration(suspect: &Suspect, criteria: Criteria) -> Option<(String, Criteria)> {
    let contract = criteria.contract();
    let (option, contract) = match suspect.fault {
        Fault::NarrowSums(dtype, ..) => {
            (format!("accumulate = {dtype}"), Contract { accumulate: Some(dtype), ..contract })
        }
        Fault::Tf32(_) => ("matmul = tf32".to_owned(), Contract { tf32: true, ..contract }),
        _ => return None,
    };
    Some((option, criteria.with_budget(contract)))
}

/// Suggests an option that would make the output pass. These options describe kernel behaviour
/// whose errors no injected fault can reproduce.
fn suggest_option(
    program: &Program,
    criteria: Criteria,
    passes: &dyn Fn(Criteria) -> Result<Option<MeasuredOutput>>,
) -> Result<Option<Row>> {
    let NumericRule::Budget(contract) = criteria.numeric else { return Ok(None) };
    let convolves = program.nodes().iter().any(|node| matches!(node.op(), Op::Conv2d { .. }));
    let is_direct = convolves && contract.convolution == Convolution::Direct;
    let flushing = Criteria { flush_subnormals: true, ..criteria };
    let per_op = criteria.with_budget(Contract { once: false, ..contract });
    let fast_math = Criteria { fast_math: true, ..criteria };
    let [fft, winograd] = [Convolution::Fft, Convolution::Winograd]
        .map(|convolution| criteria.with_budget(Contract { convolution, ..contract }));
    // For each option: whether it is worth trying, its text, what it says of the kernel, and the
    // criteria with it set.
    let options = [
        (!criteria.flush_subnormals, "flush_subnormals", "flushes subnormals to zero", flushing),
        (contract.once, "rounding = per_op", "stores values between its steps", per_op),
        (!criteria.fast_math, "fast_math", "uses fast intrinsics such as `__expf`", fast_math),
        (is_direct, "convolution = fft", "convolves by Fourier transforms", fft),
        (is_direct, "convolution = winograd", "uses Winograd's transforms", winograd),
    ];
    for (_, option, behaviour, declared) in options.into_iter().filter(|option| option.0) {
        let Some(MeasuredOutput { tally, .. }) = passes(declared)? else { continue };
        if option == "flush_subnormals"
            || tally.max_ratio <= MAX_PEAK_TO_RMS * tally.rms_ratios().normalised
        {
            let next = format!(
                "if the kernel {behaviour} on purpose, say so: it would pass with `{option}`"
            );
            return Ok(Some(Row::text("next", next)));
        }
    }
    Ok(None)
}
