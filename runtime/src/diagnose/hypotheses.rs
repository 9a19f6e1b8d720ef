//! Likely causes of a wrong result, each tried by judging it again as if that cause were allowed.

use crate::checks::measured::Measured;
use crate::checks::range;
use crate::config::Criteria;
use crate::report::Row;
use crate::{Case, DType, HostTensor};
use tensor_parity_kernels::Result;
use tensor_parity_kernels::budget::Contract;
use tensor_parity_kernels::graph::{Op, Reduction, Unary, with_ops, without_tails};

/// The first hypothesis that fits, from the narrowest to the widest.
pub(super) fn explain(
    case: &Case,
    output: usize,
    result: &HostTensor,
    measured: &Measured,
) -> Result<Option<Row>> {
    let eager = Measured::new(
        case,
        output,
        &case.try_eager()?[output],
        measured.criteria.under(Contract::default()),
        false,
    )?;
    if let Some(finding) = range::check(case, output, &eager)? {
        return Ok(Some(Row::text(
            "cause",
            format!("a kernel that rounds as eager does must fail here: {}", finding.headline),
        )));
    }
    let found = match other_operation(case, output, result, measured.criteria)? {
        None => lower_precision(case, output, result, measured)?,
        found => found,
    };
    Ok(found.map(|cause| Row::text("cause", cause)))
}

fn fits(measured: &Measured) -> bool {
    measured.is_within() && measured.vacuity().is_none()
}

/// Operations that are easily taken for one another, and sums that stop short.
fn other_operation(
    case: &Case,
    output: usize,
    result: &HostTensor,
    criteria: Criteria,
) -> Result<Option<String>> {
    type Swap = fn(&Op) -> Option<Op>;
    let swaps: [(&str, Swap); 5] = [
        ("`gelu_tanh` in place of `gelu`", |op| {
            (*op == Op::Unary(Unary::Gelu)).then_some(Op::Unary(Unary::GeluTanh))
        }),
        ("`gelu` in place of `gelu_tanh`", |op| {
            (*op == Op::Unary(Unary::GeluTanh)).then_some(Op::Unary(Unary::Gelu))
        }),
        ("the other `correction` in `var`, n against n - 1", |op| match *op {
            Op::Reduce { kind: Reduction::Var { correction }, axis } => Some(Op::Reduce {
                kind: Reduction::Var { correction: usize::from(correction == 0) },
                axis,
            }),
            _ => None,
        }),
        ("an eps of 0 in its norms", |op| match *op {
            Op::Norm { centered, weight, bias, .. } => {
                Some(Op::Norm { centered, eps: 0.0, weight, bias })
            }
            _ => None,
        }),
        ("`rms_norm` and `layer_norm` exchanged", |op| match *op {
            Op::Norm { centered, eps, weight, bias } => {
                Some(Op::Norm { centered: !centered, eps, weight, bias })
            }
            _ => None,
        }),
    ];
    let swapped =
        swaps.into_iter().map(|(words, swap)| (words.to_owned(), with_ops(case.program(), swap)));
    let last =
        ("the last term of each sum left out".to_owned(), without_tails(case.program(), |_| 1));
    let remainders = [4, 8, 16, 32, 64].into_iter().map(|width| {
        (
            format!("each sum cut to a multiple of {width} terms"),
            without_tails(case.program(), |len| len % width),
        )
    });
    for (words, program) in swapped.chain([last]).chain(remainders) {
        let Some(program) = program else { continue };
        let other = case.derived(Some(program), case.inputs().clone());
        if fits(&Measured::new(&other, output, result, criteria.under(criteria.contract()), true)?)
        {
            return Ok(Some(format!("it matches the graph with {words}")));
        }
    }
    Ok(None)
}

/// A wider budget covers many faults by its width alone. It counts as a cause only if the errors are
/// as widespread as rounding's are, and of about the size that it predicts.
fn lower_precision(
    case: &Case,
    output: usize,
    result: &HostTensor,
    measured: &Measured,
) -> Result<Option<String>> {
    let (criteria, contract) = (measured.criteria, measured.criteria.contract());
    let has = |wanted: fn(&Op) -> bool| case.program().nodes().iter().any(|node| wanted(node.op()));
    let is_used = |dtype| case.program().nodes().iter().any(|node| node.dtype() == dtype);
    let mut candidates = vec![
        (
            "flush_subnormals".to_owned(),
            Criteria { flush_subnormals: true, ..criteria.under(contract) },
            0.0,
        ),
        ("rounding = per_op".to_owned(), criteria.under(Contract { once: false, ..contract }), 0.0),
    ];
    candidates.truncate(1 + usize::from(contract.once));
    if has(|op| matches!(op, Op::Matmul | Op::Conv2d { .. })) && is_used(DType::F32) {
        candidates.push((
            "matmul = tf32".to_owned(),
            criteria.under(Contract { tf32: true, ..contract }),
            0.05,
        ));
    }
    for dtype in [DType::F16, DType::BF16]
        .into_iter()
        .filter(|&dtype| is_used(dtype) || !is_used(DType::F16) && !is_used(DType::BF16))
    {
        candidates.push((
            format!("accumulate = {dtype}"),
            criteria.under(Contract { accumulate: Some(dtype), ..contract }),
            0.003,
        ));
    }
    for (option, criteria, least_share) in candidates {
        let again = Measured::new(case, output, result, criteria, true)?;
        let (rms, worst) = (again.tally.rms_ratios().even, again.tally.max_ratio);
        let is_like_rounding = least_share == 0.0
            || again.rms_share(&again.tally) >= least_share
                && is_widespread(measured, rms, worst, result.len());
        if again.is_within() && is_like_rounding && (least_share > 0.0 || fits(&again)) {
            let has_layers = has(|op| matches!(op, Op::Softmax { .. } | Op::Norm { .. }));
            let hint = "; if it instead rounds other values inside a softmax or a norm, write that layer out step by step";
            let hint = if has_layers && option.starts_with("accumulate") { hint } else { "" };
            return Ok(Some(format!("it would pass with `{option}`{hint}")));
        }
    }
    Ok(None)
}

/// Whether the errors are spread as noise is. In a few elements out of many, the worst stands far
/// above the root mean square.
fn is_widespread(measured: &Measured, rms: f64, worst: f64, len: usize) -> bool {
    let failing = measured.tally.outside as f64 / len as f64;
    let is_slight = measured.tally.max_ratio < 10.0 && measured.rms_share(&measured.tally) > 1.0;
    worst <= 8.0 * rms && (failing >= 0.25 || is_slight)
}
