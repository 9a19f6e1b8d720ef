//! Looking inside a fused variant: which pass is to blame, and which operation first diverges.

use crate::backend::{Fused, Request};
use crate::checks::Trial;
use crate::checks::measured::{self, Measured};
use crate::report::Row;
use crate::report::number::{label, line, operation, short};
use std::collections::BTreeMap;
use std::sync::Arc;
use tensor_parity_kernels::budget::measure::{Distance, differences, distance};
use tensor_parity_kernels::budget::{self, Contract};
use tensor_parity_kernels::float::Format;
use tensor_parity_kernels::fuse::{self, Pass, Passes};
use tensor_parity_kernels::graph::Op;
use tensor_parity_kernels::{HostTensor, Result, eager, marker, shape};

/// Holding every value of a larger graph at once would take too long, or too much memory.
const MAX_NODES: usize = 2000;
const MAX_ELEMENTS: usize = 1 << 27;
/// The most rows of the growth table.
const SHOWN: usize = 14;

/// How far one operation's result is off.
struct Growth {
    node: usize,
    from_eager: Distance,
    from_exact: Distance,
    eager_from_exact: Distance,
    /// Whether it differs from eager's even when rounded to the dtype.
    differs: bool,
    is_wrong: bool,
}

pub(super) fn explain(trial: &Trial<'_>, fused: Fused, is_rounding: bool) -> Result<Vec<Row>> {
    let (variant, nodes) = (trial.variant, trial.case.program().nodes());
    let mut cause = guilty_passes(trial, fused)?;
    let elements: usize = nodes.iter().map(|node| shape::count(node.shape())).sum();
    if nodes.len() > MAX_NODES || elements > MAX_ELEMENTS {
        return Ok(vec![Row::text("cause", cause)]);
    }
    let growth = growth(trial, fused)?;
    let first_wrong = growth.iter().position(|step| step.is_wrong && !is_rounding);
    let first =
        first_wrong.or(growth.iter().position(|step| step.differs || step.from_eager.max > 0.0));
    if let Some(step) = first.map(|at| &growth[at]) {
        let (name, dtype) = (operation(&nodes[step.node]), nodes[step.node].dtype());
        cause += &match () {
            _ if first_wrong.is_some() => {
                format!("; {name} is the first operation beyond its budget")
            }
            _ if step.differs => format!("; {name} is the first operation that differs from eager"),
            _ => format!("; {variant} keeps {name} in f32, where eager rounds to {dtype}"),
        };
    }

    // In a long graph: the first to diverge, the last, named ones, and then the layers.
    let weight = |at: usize| {
        let node = &nodes[growth[at].node];
        let is_layer = matches!(
            node.op(),
            Op::Matmul
                | Op::Conv2d { .. }
                | Op::Norm { .. }
                | Op::Softmax { .. }
                | Op::Reduce { .. }
        );
        let jump = growth[at].from_eager.max
            / at.checked_sub(1).map_or(0.0, |before| growth[before].from_eager.max);
        (Some(at) == first || at + 1 == growth.len(), node.name().is_some(), is_layer, jump > 2.0)
    };
    let mut shown: Vec<usize> = (0..growth.len()).collect();
    shown.sort_by_key(|&at| std::cmp::Reverse(weight(at)));
    shown.truncate(if growth.len() > SHOWN {
        shown.iter().filter(|&&at| weight(at) > (false, false, false, false)).count().min(SHOWN)
    } else {
        SHOWN
    });
    shown.sort_unstable();
    let cells = |at: usize| {
        let Growth { node, from_eager, from_exact, eager_from_exact, .. } = &growth[at];
        let largest = |distance: &Distance| match (0..4).all(|class| {
            distance.classes[class].iter().sum::<usize>() == distance.classes[class][class]
        }) {
            true => short(distance.max),
            false => "Inf/NaN".to_owned(),
        };
        vec![
            label(&nodes[*node]),
            line(&nodes[*node]),
            largest(from_eager),
            largest(from_exact),
            largest(eager_from_exact),
        ]
    };
    let headings = ["operation", "line", "from eager", "from exact", "eager from exact"];
    let intro = Row::text("growth", format!("the largest difference of {variant} along the graph"));
    Ok(vec![
        intro,
        Row::table("", &headings, shown.into_iter().map(cells)),
        Row::text("cause", cause),
    ])
}

/// Switches passes off, singly and then together, to see which the failure needs.
fn guilty_passes(trial: &Trial<'_>, fused: Fused) -> Result<String> {
    let passes_with = |passes: Passes| -> Result<bool> {
        let other = Trial { backend: &fused.with_passes(passes), ..*trial };
        Ok(other
            .measure(&other.rerun(trial.case.program(), trial.inputs)?)?
            .iter()
            .all(Measured::is_within))
    };
    let enabled: Vec<Pass> =
        Pass::ALL.iter().copied().filter(|&pass| fused.passes.has(pass)).collect();
    // A pass that is off by default is the likelier cause, though it may need the others to do harm.
    let (usual, unusual): (Vec<Pass>, Vec<Pass>) =
        enabled.iter().partition(|&&pass| Passes::default().has(pass));
    let names = |passes: &[Pass], joint: &str| {
        passes.iter().map(|pass| format!("`{}`", pass.name())).collect::<Vec<_>>().join(joint)
    };
    for suspects in [unusual, usual] {
        let mut guilty = vec![];
        for pass in suspects {
            guilty.extend(passes_with(fused.passes.with(pass, false))?.then_some(pass));
        }
        if !guilty.is_empty() {
            return Ok(format!("pass {}: the test passes without it", names(&guilty, " or ")));
        }
    }
    if enabled.is_empty() || !passes_with(Passes::NONE)? {
        return Ok("no fusion pass: it fails with all of them off too. \
                 What then differs is the order of sums and the math functions"
            .to_owned());
    }
    let (mut kept, mut guilty) = (Passes::NONE, vec![]);
    for pass in enabled {
        if passes_with(kept.with(pass, true))? {
            kept = kept.with(pass, true);
        } else {
            guilty.push(pass);
        }
    }
    Ok(format!("passes {}: the test passes without them", names(&guilty, " and ")))
}

/// Each operation's result as the fused kernels hold it. An element that they never compute is eager's.
pub(super) fn inner_values(
    trial: &Trial<'_>,
    fused: Fused,
    eager: &[HostTensor],
) -> Result<BTreeMap<usize, HostTensor>> {
    let program = trial.case.program();
    let plan = fuse::plan_with_taps(program, fused.passes)?;
    let results = fused.execute(&plan, &mut Request::new(program, trial.inputs, true))?;
    let complete = |(&id, tap): (&usize, &HostTensor)| {
        let (mut values, fallback) = (tap.to_f64_vec(), eager[id].to_f64_vec());
        marker::positions(tap).into_iter().for_each(|flat| values[flat] = fallback[flat]);
        let dtype = if plan.stores(id) { eager[id].dtype() } else { tap.dtype() };
        (id, HostTensor::from_f64(values, eager[id].shape(), dtype))
    };
    Ok(plan.taps().iter().zip(&results[program.outputs().len()..]).map(complete).collect())
}

fn growth(trial: &Trial<'_>, fused: Fused) -> Result<Vec<Growth>> {
    let (program, inputs) = (trial.case.program(), trial.case.inputs().tensors());
    let eager = eager::trace(program, inputs)?;
    let taps = inner_values(trial, fused, &eager)?;
    let criteria = trial.criteria(0).under(Contract::default());
    let mut growth = vec![];
    budget::observe(
        program,
        inputs,
        criteria.contract(),
        crate::env::threads(),
        &mut |node, estimate| {
            let Some(tap) = taps.get(&node) else { return };
            let (dtype, own, other) =
                (eager[node].dtype(), tap.to_f64_vec(), eager[node].to_f64_vec());
            let standard =
                measured::budget(Arc::clone(&estimate), false, Some(eager[node].clone()));
            // A value that is not stored cannot overflow its dtype.
            let measured = Measured::against(standard, tap.dtype(), tap, criteria);
            growth.push(Growth {
                node,
                from_eager: distance(&own, &other, Format::of(dtype)),
                from_exact: distance(&own, estimate.values(), Format::of(dtype)),
                eager_from_exact: distance(&other, estimate.values(), Format::of(dtype)),
                differs: differences(&HostTensor::from_f64(own, tap.shape(), dtype), &eager[node])
                    .count
                    > 0,
                is_wrong: !measured.is_within(),
            });
        },
    )?;
    Ok(growth)
}
