//! Where an Inf or NaN was born, and its way to the output.

use super::blame;
use crate::backend::BuiltIn;
use crate::checks::Trial;
use crate::report::Row;
use crate::report::number::{index, operation, short};
use crate::{Case, HostTensor};
use tensor_parity_kernels::float::Format;
use tensor_parity_kernels::graph::{Op, Reduction, sources};
use tensor_parity_kernels::tensor::raw::element;
use tensor_parity_kernels::{Result, eager};

/// The story of one element that is Inf or NaN in the result, in eager, or in both.
pub(super) fn explain(
    trial: &Trial<'_>,
    output: usize,
    flat: usize,
    result: &HostTensor,
) -> Result<Row> {
    let (case, variant) = (trial.case, trial.variant);
    let (own, reference) = (element(result, flat), element(&case.try_eager()?[output], flat));
    let root = (case.program().outputs()[output], flat);
    let mut values = eager::trace(case.program(), case.inputs().tensors())?;
    let lines = match trial.backend.built_in() {
        _ if !reference.is_finite() => {
            let mut lines = steps(case, &values, root);
            if own.to_string() != reference.to_string() {
                lines.push(format!("{variant} has {} there instead", short(own)));
            }
            lines
        }
        Some(BuiltIn::Fused(fused)) if !own.is_finite() => {
            blame::inner_values(trial, fused, &values)?
                .into_iter()
                .for_each(|(id, tap)| values[id] = tap);
            steps(case, &values, root)
        }
        _ if own.is_finite() => vec![format!(
            "exact is not finite at {}, and {variant} has {}",
            index(flat, result.shape()),
            short(own)
        )],
        _ => vec![format!(
            "the {} was born inside {variant}: eager has {} there",
            short(own),
            short(reference)
        )],
    };
    Ok(Row::verbatim("chain", &lines.join("\n")))
}

/// The operations at which a value that is not finite arose or changed, from the first to the last.
fn steps(case: &Case, values: &[HostTensor], root: (usize, usize)) -> Vec<String> {
    let (program, value) =
        (case.program(), |(id, flat): (usize, usize)| element(&values[id], flat));
    let mut lines = vec![];
    let mut next = Some(root);
    while let Some(at) = next {
        let (node, own) = (&program.nodes()[at.0], value(at));
        let operands = sources(program, values, at.0, at.1);
        let first =
            |is_it: fn(f64) -> bool| operands.iter().copied().find(|&source| is_it(value(source)));
        next = first(f64::is_nan).or(first(f64::is_infinite));
        let (name, place) = (operation(node), index(at.1, node.shape()));
        let given = match operands[..] {
            [_] | [_, _] => operands
                .iter()
                .map(|&source| short(value(source)))
                .collect::<Vec<_>>()
                .join(" and "),
            _ => format!(
                "values up to {}",
                short(operands.iter().map(|&source| value(source).abs()).fold(0.0, f64::max))
            ),
        };
        lines.push(match (node.op(), next.map(value)) {
            (&Op::Input(input), _) => {
                let (name, dtype) = (node.name().unwrap_or_default(), node.dtype());
                match case.overflowed.iter().find(|element| (element.input, element.flat) == (input, at.1)) {
                    Some(element) => format!(
                        "input `{name}` {place} is {}, and overflows to {} as {dtype}, whose largest value is {}",
                        short(element.from),
                        short(own),
                        short(Format::of(dtype).max)
                    ),
                    None => format!("input `{name}` {place} is {}", short(own)),
                }
            }
            (op, Some(from)) if own.is_nan() && !from.is_nan() => {
                let subtracts = matches!(
                    op,
                    Op::Norm { centered: true, .. }
                        | Op::Softmax { .. }
                        | Op::Reduce { kind: Reduction::Var { .. }, .. }
                );
                let how = if subtracts { ": Inf - Inf".to_owned() } else { format!(", from {given}") };
                format!("{name} turns {} into NaN at {place}{how}", short(from))
            }
            (_, Some(_)) if at == root => format!("{name} passes {} on to the output at {place}", short(own)),
            (_, Some(_)) => continue,
            (_, None) if operands.is_empty() => format!("{name} is {}", short(own)),
            (_, None) if own.is_nan() => format!("{name} is invalid at {place}: it gives NaN from {given}"),
            (_, None) if operands.len() <= 2 && operands.iter().any(|&source| value(source) == 0.0) => {
                format!("{name} has a pole at {place}: it gives {} from {given}", short(own))
            }
            (_, None) => format!("{name} overflows {} at {place}: it gives {} from {given}", node.dtype(), short(own)),
        });
    }
    lines.reverse();
    lines
}
