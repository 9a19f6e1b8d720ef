//! Leaves out of a tile of attention the keys that none of its queries attends to.
//!
//! Under a causal mask or a sliding window those keys have weights of exactly zero, so the product
//! of the weights and the values is the same without them.

use super::{Schedule, ScheduledNode};
use crate::graph::Program;
use crate::graph::split::{OperandAxes, operand_axes};
use crate::ops::{Composite, Op};
use std::collections::HashMap;
use std::ops::Range;

/// The axes of attention's weights, which have the shape `[batch, heads, queries, keys]`.
const QUERIES: usize = 2;
const KEYS: usize = 3;

/// The mask of one attention.
#[derive(Clone, Copy)]
pub(super) struct MaskedKeys {
    /// The index in the program of the softmax that gives the weights.
    softmax: usize,
    /// The smallest and the largest `j - i` for which query `i` may attend to key `j`.
    band: [i64; 2],
}

impl MaskedKeys {
    /// The mask of each attention in `program`, by the index of its product with the values.
    pub fn all(program: &Program) -> HashMap<usize, Self> {
        let nodes = program.nodes();
        let behind = |id: usize, is_wanted: fn(&Op) -> bool| {
            let chosen = |id: usize| usize::from(*nodes[id].op() == Op::Where);
            let earlier = |&id: &usize| nodes[id].operands().get(chosen(id)).copied();
            std::iter::successors(Some(id), earlier).find(|&id| is_wanted(nodes[id].op()))
        };
        let of_attention = |id: usize| {
            let Op::Composite(Composite::Attention(form)) = nodes[id].op() else { return None };
            let product = behind(id, |op| *op == Op::Matmul)?;
            let softmax = behind(product, |op| matches!(op, Op::Softmax { .. }))?;
            let &[_, _, queries, keys] = nodes[softmax].shape() else { return None };
            Some((product, Self { softmax, band: form.band(queries, keys) }))
        };
        (0..nodes.len()).filter_map(of_attention).collect()
    }

    /// The keys in the tile `softmax` that some of its queries attend to, and at least one. `None`
    /// if that is all of them.
    fn visible(self, softmax: &ScheduledNode) -> Option<Range<usize>> {
        let [queries, keys] = [QUERIES, KEYS].map(|axis| softmax.shape[axis] as i64);
        let first = softmax.start[QUERIES] as i64 - softmax.start[KEYS] as i64;
        let start = (first + self.band[0]).clamp(0, keys - 1);
        let end = (first + queries + self.band[1]).clamp(start + 1, keys);
        (end - start < keys).then_some(start as usize..end as usize)
    }
}

/// The schedule of a tile, without the keys that all of the tile's queries have masked.
pub(super) fn without_masked_keys(mut schedule: Schedule<'_>) -> Schedule<'_> {
    let products =
        Vec::from_iter(schedule.nodes.iter().filter_map(|x| Some((x.id, x.masked_keys?))));
    for (product, mask) in products {
        let find = |id: usize| schedule.nodes.iter().position(|node| node.id == id);
        if let (Some(product), Some(softmax)) = (find(product), find(mask.softmax))
            && !schedule.nodes[product].reads.is_empty()
            && let Some(keys) = mask.visible(&schedule.nodes[softmax])
        {
            schedule = with_keys(&schedule, &key_axes(&schedule, product, softmax), &keys);
        }
    }
    schedule
}

/// The axis along which a node's result has the keys, and those along which its operands have them.
type KeyAxes = (Option<usize>, OperandAxes);

/// For each node, its axes of keys if it can do without some keys. That is so for `product`, and for
/// the nodes whose results lead only there.
fn key_axes(schedule: &Schedule<'_>, product: usize, softmax: usize) -> Vec<Option<KeyAxes>> {
    let (nodes, mut all) = (&schedule.nodes, vec![None::<KeyAxes>; schedule.nodes.len()]);
    all[product] = Some((None, vec![Some(KEYS), Some(QUERIES)]));
    let of_node = |at: usize, all: &[Option<KeyAxes>]| {
        let mut wanted = schedule.readers(at).iter().flat_map(|&reader| {
            let slots =
                (0..nodes[reader].reads.len()).filter(move |&x| nodes[reader].reads[x] == at);
            slots.map(move |slot| all[reader].as_ref().and_then(|axes| axes.1[slot]))
        });
        let (node, axis) = (&nodes[at], wanted.next()??);
        let is_free = node.may_split && !node.reads.is_empty() && !schedule.results.contains(&at);
        if !is_free || !wanted.all(|other| other == Some(axis)) {
            return None;
        }
        let (from, (op, to, _)) = (schedule.operand_shapes(at), node.call(schedule.program));
        let axes =
            if at == softmax { vec![Some(KEYS)] } else { operand_axes(op, &from, &to, axis)? };
        let has_keys = |(shape, at): (&&[usize], &Option<usize>)| {
            at.is_none_or(|at| shape[at] == node.shape[axis])
        };
        from.iter().zip(&axes).all(has_keys).then_some((Some(axis), axes))
    };
    for at in (0..product).rev() {
        all[at] = of_node(at, &all);
    }
    all
}

/// The schedule in which the nodes with `key_axes` compute only these `keys`.
fn with_keys<'a>(
    schedule: &Schedule<'a>,
    key_axes: &[Option<KeyAxes>],
    keys: &Range<usize>,
) -> Schedule<'a> {
    let (mut nodes, mut moved_to) = (Vec::<ScheduledNode>::new(), vec![]);
    for (node, axes) in schedule.nodes.iter().zip(key_axes) {
        let mut new = node.clone();
        for (slot, &read) in node.reads.iter().enumerate() {
            new.reads[slot] = moved_to[read];
            let is_whole = key_axes[read].is_none();
            if let Some(axis) = axes.as_ref().and_then(|axes| axes.1[slot]).filter(|_| is_whole) {
                nodes.push(nodes[moved_to[read]].window(moved_to[read], axis, keys.clone()));
                new.reads[slot] = nodes.len() - 1;
            }
        }
        if let Some((Some(axis), _)) = *axes {
            new.narrow(axis, keys.clone());
        }
        moved_to.push(nodes.len());
        nodes.push(new);
    }
    let results = schedule.results.iter().map(|&at| moved_to[at]).collect();
    Schedule::of_nodes(schedule.program, nodes, results)
}
