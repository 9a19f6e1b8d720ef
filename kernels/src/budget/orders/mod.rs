//! Recovers the order that a kernel gave to equal or nearly equal keys in a sort, top-k or argmax.
//!
//! If an output contains the chosen indices, they are read from it. Otherwise `infer` deduces them
//! from the values that were computed with them.

mod infer;

pub(super) use infer::infer;

use crate::HostTensor;
use crate::graph::labels::{self, ElementLabel, UNLABELLED};
use crate::graph::{Node, Program};
use crate::ops::{self, Op, OpClass, Ranking, Singularity};
use crate::reference::exact::ExactEvaluator;
use crate::rounding::Estimate;
use crate::tensor::{float, raw, shape};
use std::collections::HashMap;
use std::sync::Arc;

/// The operands whose elements `node` copies unchanged, to positions that depend only on shapes. A
/// cast counts as a copy if its dtype can represent the indices up to `largest`.
fn copied_from(node: &Node, largest: usize) -> &[usize] {
    let is_exact = |id: usize| float::round(id as f64, node.dtype()) == id as f64;
    match node.op() {
        Op::Cast if is_exact(largest) && is_exact(largest.saturating_sub(1)) => node.operands(),
        op if ops::class(op) != OpClass::Move || ops::singularity(op) != Singularity::Smooth => &[],
        Op::Composite(_) => &node.operands()[..1],
        _ => node.operands(),
    }
}

/// True if an output contains the indices from a sort or top-k. Tied keys may come in any order, so
/// such an output has no single correct value to compare with.
pub fn contains_order(program: &Program, output: usize) -> bool {
    let mut pending = std::collections::BTreeSet::from([program.outputs()[output]]);
    while let Some(node) = pending.pop_last().map(|id| &program.nodes()[id]) {
        if Ranking::from_op(node.op()).is_some() {
            return true;
        }
        pending.extend(copied_from(node, 2));
    }
    false
}

/// Reads from the kernel's outputs which indices it chose in each sort, top-k or argmax, and gives
/// them to the evaluator. Only indices that reach an output unchanged can be read. Returns true if
/// they equal those of the f64 reference.
///
/// `results` holds the kernel's outputs and the reference's. With `None`, those indices are set to
/// NaN, which means that the reference makes its own choice.
pub(super) fn read_choices(
    evaluator: &mut ExactEvaluator<'_>,
    results: Option<(&[HostTensor], &[Arc<Estimate>])>,
) -> bool {
    let (program, mut is_same) = (evaluator.program, true);
    let dense =
        results.map(|(results, exact)| (Vec::from_iter(results.iter().map(raw::dense)), exact));
    let results = dense.as_ref();
    let mut observed = HashMap::<usize, Vec<Option<f64>>>::new();
    let nodes = program.nodes().iter().enumerate();
    for (id, node) in nodes.filter(|(_, node)| ops::singularity(node.op()) == Singularity::Choice) {
        let (original, len) = (evaluator.original(id), shape::count(node.shape()));
        for (output, labels) in copies_in_outputs(program, id).iter().enumerate() {
            for (flat, &label) in labels.iter().enumerate().filter(|x| *x.1 != UNLABELLED) {
                let chosen =
                    results.map_or(f64::NAN, |(results, _)| raw::element(&results[output], flat));
                is_same &= results.is_none_or(|(_, exact)| exact[output].values()[flat] == chosen);
                let known = observed.entry(original).or_insert_with(|| vec![None; len]);
                known[label as usize] = Some(chosen);
            }
        }
    }
    evaluator.observed = observed.into_iter().map(|(id, chosen)| (id, chosen.into())).collect();
    is_same
}

/// For each element of each output, the position in the result of node `choice` (a sort, top-k or
/// argmax) that it is a copy of, or `UNLABELLED`.
fn copies_in_outputs(program: &Program, choice: usize) -> Vec<Vec<ElementLabel>> {
    let (nodes, mut all) = (program.nodes(), HashMap::new());
    let ranked = &nodes[*nodes[choice].operands().last().expect("a choice has an operand")];
    // The indices are below the length of the sorted axis, or of the axis that an argmax reduces.
    let mut sizes = ranked.shape().iter().zip(nodes[choice].shape());
    let axis_len = match Ranking::from_op(nodes[choice].op()) {
        Some((ranking, _)) => ranked.shape()[ranking.axis()],
        None => sizes.find(|(from, to)| from != to).map_or(1, |(from, _)| *from),
    };
    all.insert(choice, Vec::from_iter(0..shape::count(nodes[choice].shape()) as ElementLabel));
    for (id, node) in nodes.iter().enumerate().skip(choice + 1) {
        if copied_from(node, axis_len.saturating_sub(1)).iter().any(|id| all.contains_key(id)) {
            let labels_of = |id| all.get(id).map_or(&[][..], Vec::as_slice);
            let operands = Vec::from_iter(node.operands().iter().map(labels_of));
            all.insert(id, labels::propagate(program, node, &operands, &mut |_, _| UNLABELLED));
        }
    }
    program.outputs().iter().map(|id| all.get(id).cloned().unwrap_or_default()).collect()
}
