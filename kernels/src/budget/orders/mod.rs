//! The order that a kernel has given to tied elements, as far as its outputs tell.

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

/// The operands whose elements a node copies to places that its shape alone decides. Positions up to `largest` survive that.
fn copied(node: &Node, largest: usize) -> &[usize] {
    let is_held = |id: usize| float::round(id as f64, node.dtype()) == id as f64;
    match node.op() {
        Op::Cast if is_held(largest) && is_held(largest.saturating_sub(1)) => node.operands(),
        op if ops::class(op) != OpClass::Move || ops::edge(op) != Singularity::Smooth => &[],
        Op::Composite(_) => &node.operands()[..1],
        _ => node.operands(),
    }
}

/// Whether an output holds the ids of an order. Among ties those have no one reference to be compared with.
pub fn holds_order(program: &Program, output: usize) -> bool {
    let mut pending = std::collections::BTreeSet::from([program.outputs()[output]]);
    while let Some(node) = pending.pop_last().map(|id| &program.nodes()[id]) {
        if Ranking::of(node.op()).is_some() {
            return true;
        }
        pending.extend(copied(node, 2));
    }
    false
}

/// Tells the walk of each choice that the outputs hold a copy of. Given a kernel's results beside exact's outputs, it
/// gets the kernel's choices, and else exact's own. Returns whether the two are the same.
pub(super) fn read_from(
    walk: &mut ExactEvaluator<'_>,
    results: Option<(&[HostTensor], &[Arc<Estimate>])>,
) -> bool {
    let (program, mut is_same) = (walk.program, true);
    let dense =
        results.map(|(results, exact)| (Vec::from_iter(results.iter().map(raw::dense)), exact));
    let results = dense.as_ref();
    let mut shown = HashMap::<usize, Vec<Option<f64>>>::new();
    for (id, node) in program
        .nodes()
        .iter()
        .enumerate()
        .filter(|(_, node)| ops::edge(node.op()) == Singularity::Choice)
    {
        for (output, labels) in copies_in_outputs(program, id).iter().enumerate() {
            for (flat, &label) in
                labels.iter().enumerate().filter(|(_, label)| **label != UNLABELLED)
            {
                let chosen =
                    results.map_or(f64::NAN, |(results, _)| raw::element(&results[output], flat));
                is_same &= results.is_none_or(|(_, exact)| exact[output].values()[flat] == chosen);
                let all = shown
                    .entry(walk.original(id))
                    .or_insert_with(|| vec![None; shape::count(node.shape())]);
                all[label as usize] = Some(chosen);
            }
        }
    }
    walk.shown = shown.into_iter().map(|(id, chosen)| (id, chosen.into())).collect();
    is_same
}

/// For each element of each output, the element of node `choice` that it is a copy of.
fn copies_in_outputs(program: &Program, choice: usize) -> Vec<Vec<ElementLabel>> {
    let (nodes, mut all) = (program.nodes(), HashMap::new());
    let ranked = &nodes[*nodes[choice].operands().last().expect("a choice has an operand")];
    let sizes = ranked.shape().iter().zip(nodes[choice].shape());
    let axis_len =
        Ranking::of(nodes[choice].op()).map(|(ranking, _)| ranked.shape()[ranking.axis()]);
    let largest = axis_len
        .or(sizes.filter(|(from, to)| from != to).map(|(from, _)| *from).next())
        .unwrap_or(1);
    all.insert(choice, Vec::from_iter(0..shape::count(nodes[choice].shape()) as ElementLabel));
    for (id, node) in nodes.iter().enumerate().skip(choice + 1) {
        if copied(node, largest.saturating_sub(1)).iter().any(|operand| all.contains_key(operand)) {
            let operands: Vec<&[ElementLabel]> = node
                .operands()
                .iter()
                .map(|id| all.get(id).map_or(&[][..], Vec::as_slice))
                .collect();
            let own = labels::spread(program, node, &operands, &mut |_, _| UNLABELLED);
            all.insert(id, own);
        }
    }
    program.outputs().iter().map(|id| all.get(id).cloned().unwrap_or_default()).collect()
}
