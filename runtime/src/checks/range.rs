//! Whether eager's output is wrong because something inside the graph overflowed or underflowed.

use super::Finding;
use super::measured::{self, Measured, Results};
use crate::config::Criteria;
use crate::report::number::{counted, index, operation, short};
use crate::{Case, Verdict};
use tensor_parity_kernels::budget::measure::{Reading, gross_errors};
use tensor_parity_kernels::budget::{self, Contract, Subnormals};
use tensor_parity_kernels::float::Format;
use tensor_parity_kernels::graph::{Op, Reduction, sources};
use tensor_parity_kernels::tensor::raw::element;
use tensor_parity_kernels::{Result, dtype, eager};

/// The finding for a result that is only within the budget because eager overflows to the same.
pub(super) fn excused(case: &Case, output: usize, measured: &Measured) -> Result<Option<Finding>> {
    let Some(&first) = measured.tally.as_eager.first.first() else { return Ok(None) };
    let headline = format!(
        "inconclusive: {} of {} are as eager's and not as exact's, the first at {}",
        counted(measured.tally.as_eager.count, "element"),
        case.output_label(output),
        index(first, &case.inputs().outputs()[output].0)
    );
    let mut finding = Finding::new(Verdict::Inconclusive, headline);
    if let Some(overflow) = of_eager(case, output, measured.criteria)? {
        finding = finding.with("cause", overflow.headline);
        finding.rows.extend(overflow.rows.into_iter().filter(|row| row.label == "next"));
    }
    Ok(Some(finding))
}

/// As [`check`], for eager's own output.
pub(crate) fn of_eager(case: &Case, output: usize, criteria: Criteria) -> Result<Option<Finding>> {
    let eager = Results::new(case, case.try_eager()?, false);
    check(case, output, &eager.measure(output, criteria.under(Contract::default()))?)
}

/// The budget allows for underflow, and may then allow anything. So a gross error is looked at again
/// under a budget that does not, and followed back to where it starts.
pub(crate) fn check(case: &Case, output: usize, measured: &Measured) -> Result<Option<Finding>> {
    let (program, result) = (case.program(), &case.try_eager()?[output]);
    let failing = measured.tally.worst.iter().filter(|worst| worst.0 > 1.0).map(|worst| worst.1);
    let mut suspects: Vec<usize> =
        measured.tally.wrong_class.first.iter().copied().chain(failing).collect();
    suspects.extend(gross_errors(
        result,
        case.budgets(measured.criteria.contract())?.outputs()[output].values(),
    ));
    suspects.retain(|&flat| measured.gauge.read(flat, element(result, flat)) != Reading::Skipped);
    if suspects.is_empty() {
        return Ok(None);
    }

    let values = eager::trace(program, case.inputs().tensors())?;
    let mut gauges = std::collections::HashMap::new();
    let contract = Contract { subnormals: Subnormals::Lossless, ..Contract::default() };
    let criteria = crate::Rule::default().criteria(case.dtype());
    budget::observe(
        program,
        case.inputs().tensors(),
        contract,
        crate::env::threads(),
        &mut |id, estimate| {
            gauges.insert(
                id,
                measured::gauge(
                    measured::budget(estimate, false, None),
                    program.nodes()[id].dtype(),
                    criteria,
                ),
            );
        },
    )?;
    let has_wrong_class = measured.tally.wrong_class.count > 0;
    let badness = |(id, flat): (usize, usize)| {
        let (value, wanted) = (element(&values[id], flat), gauges[&id].reference(flat));
        match gauges[&id].read(flat, value) {
            Reading::Number { ratio, .. } => ratio,
            Reading::WrongClass => f64::INFINITY,
            Reading::SameClass if wanted.is_finite() => f64::INFINITY,
            // These gauges follow no tie, so what lies behind one may be open here and not in `measured`.
            Reading::Open if has_wrong_class && wanted.is_finite() && !value.is_finite() => {
                f64::INFINITY
            }
            _ => 0.0,
        }
    };
    let root = program.outputs()[output];
    let Some(first) = suspects.into_iter().find(|&flat| badness((root, flat)) > 1.0) else {
        return Ok(None);
    };
    let mut at = (root, first);
    let operands = loop {
        let operands = sources(program, &values, at.0, at.1);
        match operands
            .iter()
            .map(|&source| (badness(source), source))
            .max_by(|a, b| a.0.total_cmp(&b.0))
        {
            Some((badness, source)) if badness > 1.0 => at = source,
            _ => break operands,
        }
    };

    let node = &program.nodes()[at.0];
    let (value, wanted, own) =
        (element(&values[at.0], at.1), gauges[&at.0].reference(at.1), node.dtype());
    let (format, working) = (Format::of(own), dtype::working(own));
    let squares: f64 = operands.iter().map(|&(id, flat)| element(&values[id], flat).powi(2)).sum();
    let sums_squares =
        matches!(node.op(), Op::Norm { .. } | Op::Reduce { kind: Reduction::Var { .. }, .. });
    let (verb, what) = match () {
        _ if format.overflows(wanted) => {
            ("overflows", format!("is {}, beyond {own}'s {}", short(wanted), short(format.max)))
        }
        _ if gauges[&at.0].read(at.1, value) == Reading::Open => return Ok(None),
        _ if format.is_subnormal(wanted) => {
            ("underflows", format!("is {}, which {own} holds as {}", short(wanted), short(value)))
        }
        _ if !value.is_finite() || sums_squares && squares > Format::of(working).max => (
            "overflows",
            format!("should be {}, but a sum inside it is beyond {working}", short(wanted)),
        ),
        _ if sums_squares => (
            "underflows",
            format!("should be {}, but the squares inside it vanish in {working}", short(wanted)),
        ),
        _ => return Ok(None),
    };
    Ok(Some(
        Finding::new(
            Verdict::Overflow,
            format!("{} {verb}, and eager's output is wrong for it", operation(node)),
        )
        .with("cause", format!("its element {} {what}", index(at.1, node.shape())))
        .with("next", "scale the inputs, or do this step in a wider type with `to_dtype`"),
    ))
}
