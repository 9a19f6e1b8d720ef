//! Groups of nodes that sound kernels are known to compute in another way. Each function looks for one that
//! ends in node `id`. What matches none is just held to its own rule.

use crate::graph::{Node, Program};
use crate::ops::{Binary, Composite, Extreme, Op, Reduction, Unary};
use crate::tensor::dtype;
use std::collections::BTreeSet;

/// The node that `id` is a cast of, or itself.
fn uncast(program: &Program, mut id: usize) -> (usize, &Node) {
    while *program.nodes()[id].op() == Op::Cast {
        id = program.nodes()[id].operands()[0];
    }
    (id, &program.nodes()[id])
}

/// A step `a * h + x` whose `h` is such a step too: its product.
pub(super) fn later_recurrence_step(program: &Program, id: usize) -> Option<usize> {
    let product = recurrence_step(program, id)?;
    let factors = program.nodes()[product].operands();
    factors.iter().any(|&h| recurrence_step(program, h).is_some()).then_some(product)
}

fn recurrence_step(program: &Program, id: usize) -> Option<usize> {
    let nodes = program.nodes();
    let is = |id: usize, function| *nodes[id].op() == Op::Binary(function);
    if !is(id, Binary::Add) {
        return None;
    }
    let scales_a_sum =
        |&product: &usize| nodes[product].operands().iter().any(|&h| is(h, Binary::Add));
    let mut products = nodes[id].operands().iter().copied().filter(|&term| is(term, Binary::Mul));
    products.clone().find(scales_a_sum).or(products.next())
}

/// A sum of the form `sum(weights * (left @ right))` along the last axis: those three.
pub(super) fn row_term(program: &Program, id: usize) -> Option<[usize; 3]> {
    let node = &program.nodes()[id];
    let Op::Reduce { kind: Reduction::Sum, axis } = *node.op() else { return None };
    let (_, terms) = uncast(program, node.operands()[0]);
    if *terms.op() != Op::Binary(Binary::Mul) || axis + 1 != terms.shape().len() {
        return None;
    }
    [[0, 1], [1, 0]].into_iter().find_map(|slots| {
        let [(weights, of_weights), (_, product)] =
            slots.map(|slot| uncast(program, terms.operands()[slot]));
        let are_weights = matches!(
            of_weights.op(),
            Op::Softmax { log: false, .. } | Op::Unary(Unary::Exp) | Op::Binary(Binary::Div)
        );
        let is_whole = [of_weights, product].iter().all(|factor| factor.shape() == terms.shape());
        (are_weights && is_whole && *product.op() == Op::Matmul)
            .then(|| [weights, product.operands()[0], product.operands()[1]])
    })
}

/// A product with the transpose of a softmax, as the gradient `p^T @ dy` is: that softmax.
pub(super) fn rebuilt_softmax(program: &Program, id: usize) -> Option<usize> {
    let node = Some(&program.nodes()[id]).filter(|node| *node.op() == Op::Matmul)?;
    let (_, left) = uncast(program, node.operands()[0]);
    let Op::Permute { order } = left.op() else { return None };
    let (softmax, weights) = uncast(program, left.operands()[0]);
    matches!(*weights.op(), Op::Softmax { axis, log: false } if order.last() != Some(&axis))
        .then_some(softmax)
}

/// A comparison with the extreme of each line: that, and the node whose lines it is taken of. This is the other
/// operand, or that with some elements masked.
pub(super) fn compared_extreme(program: &Program, id: usize) -> Option<(Extreme, usize)> {
    let (nodes, node) = (program.nodes(), &program.nodes()[id]);
    let Op::Compare(_) = node.op() else { return None };
    (0..2).find_map(|slot| {
        let mut extreme = &nodes[node.operands()[slot]];
        while matches!(extreme.op(), Op::Reshape | Op::Broadcast) {
            extreme = &nodes[extreme.operands()[0]];
        }
        let (axis, pick) = match *extreme.op() {
            Op::Reduce { kind: Reduction::Max, axis } => (axis, Binary::Maximum),
            Op::Reduce { kind: Reduction::Min, axis } => (axis, Binary::Minimum),
            _ => return None,
        };
        let (lines, other) = (extreme.operands()[0], &nodes[node.operands()[1 - slot]]);
        let is_aligned = nodes[lines].shape() == node.shape() && other.shape() == node.shape();
        is_aligned.then_some((Extreme { slot, axis, pick }, lines))
    })
}

/// Whether it is a cast that ends the scaling of a narrow tensor by a wider one with no axes.
pub(super) fn ends_scaling(program: &Program, id: usize) -> bool {
    let operand = |node: &Node, slot: usize| &program.nodes()[node.operands()[slot]];
    let cast = &program.nodes()[id];
    if *cast.op() != Op::Cast
        || !matches!(operand(cast, 0).op(), Op::Binary(Binary::Mul | Binary::Div))
    {
        return false;
    }
    let [widened, factor] = [0, 1].map(|slot| operand(operand(cast, 0), slot));
    *widened.op() == Op::Cast
        && operand(widened, 0).dtype() == cast.dtype()
        && factor.shape().is_empty()
        && !matches!(factor.op(), Op::Scalar(_))
}

/// The `sort` or `topk` whose ids node `id` holds.
pub(crate) fn shown_order(program: &Program, mut id: usize) -> Option<usize> {
    loop {
        let node = &program.nodes()[id];
        match node.op() {
            Op::Sort { ids: true, .. } => return Some(id),
            Op::Reshape => id = node.operands()[0],
            Op::Cast if node.dtype().size() >= size_of::<f32>() => id = node.operands()[0],
            _ => return None,
        }
    }
}

/// If node `id` is a quantiser, the casts that round its scales.
pub(crate) fn rounded_scales(program: &Program, id: usize) -> Vec<usize> {
    let nodes = program.nodes();
    let (Op::Composite(Composite::FakeQuant(_)), &[result, x]) =
        (nodes[id].op(), nodes[id].operands())
    else {
        return vec![];
    };
    let (mut pending, mut casts) =
        (BTreeSet::from_iter(nodes[result].operands().iter().copied()), vec![]);
    while let Some(inner) = pending.pop_last().filter(|&inner| inner > x) {
        pending.extend(nodes[inner].operands());
        casts.extend(
            (*nodes[inner].op() == Op::Cast && dtype::is_narrow(nodes[inner].dtype()))
                .then_some(inner),
        );
    }
    casts
}
