//! Derives the graph for a small part of a large output. The search for a failure's cause runs the
//! graph many times, which is affordable on such a part.

use super::split::operand_axes;
use super::{Node, PRODUCTS_PER_STEP, Program, ProgramBuilder, products};
use crate::ops::{Composite, Op};
use crate::tensor::{raw, shape};
use crate::{HostTensor, Result};
use std::ops::Range;

/// An excerpt's largest tensor should have this many elements, or this fraction of the graph's if
/// that is more.
const ELEMENTS: usize = 1 << 15;
const FRACTION: usize = 1024;
/// The fewest output elements from which a fault can be told with confidence.
const MIN_OUTPUTS: usize = 256;
/// An output is used whole unless it has at least this many times the elements of its excerpt.
const WORTHWHILE: usize = 8;

/// A graph that computes some elements of another graph's output.
pub struct Excerpt {
    /// The graph. It has one output.
    pub program: Program,
    /// The parts of the inputs that it reads.
    pub inputs: Vec<HostTensor>,
    /// For each of its nodes, the index of the node that it is a part of.
    pub originals: Vec<usize>,
    /// For each axis of the whole output, the positions that it computes.
    pub ranges: Vec<Range<usize>>,
}

/// The positions along one axis of a node's result.
type Part = (usize, Range<usize>);

impl Excerpt {
    /// The excerpt of the node `output` that has the element at row-major position `flat`. Returns
    /// `None` if the output is small, or if no part of it is much cheaper than the whole.
    pub fn around(
        program: &Program,
        inputs: &[HostTensor],
        output: usize,
        flat: usize,
    ) -> Option<Self> {
        let whole = program.nodes[output].shape();
        let largest = program.nodes.iter().map(|node| shape::count(node.shape())).max()?;
        let parts = (largest / ELEMENTS).min(FRACTION).min(shape::count(whole) / MIN_OUTPUTS);
        if parts < WORTHWHILE {
            return None;
        }
        let (index, wanted) = (shape::unravel(flat, whole), shape::count(whole) / parts);
        let mut excerpt = Self {
            program: Program { nodes: program.nodes[..=output].to_vec(), outputs: vec![output] },
            inputs: inputs.to_vec(),
            originals: (0..=output).collect(),
            ranges: whole.iter().map(|&size| 0..size).collect(),
        };
        // Several known faults are about the ends of a row, so rows stay whole.
        let mut axes = Vec::from_iter(0..whole.len().max(2) - 1);
        let whole_work = work(program);
        loop {
            let len: usize = excerpt.ranges.iter().map(Range::len).product();
            let along = |&axis: &usize| {
                let size = (wanted * whole[axis]).div_ceil(len).next_power_of_two();
                let start = index[axis] / size * size;
                let range =
                    start.min(whole[axis].checked_sub(size)?)..whole[axis].min(start + size);
                let narrowed = (size < whole[axis]).then(|| excerpt.narrowed((axis, range)))?;
                Some((axis, narrowed.ok()?))
            };
            let Some((axis, cheapest)) =
                axes.iter().filter_map(along).min_by_key(|x| work(&x.1.program))
            else {
                let is_part = len < shape::count(whole);
                return (is_part && 2 * work(&excerpt.program) <= whole_work).then_some(excerpt);
            };
            axes.retain(|&other| other != axis);
            excerpt = cheapest;
        }
    }

    /// The elements of `whole`, a tensor of the whole output's shape, that this excerpt computes.
    pub fn part_of(&self, whole: &HostTensor) -> HostTensor {
        let narrow =
            |x, (axis, range): (usize, &Range<usize>)| raw::narrow(&x, axis, range.clone());
        raw::dense(&self.ranges.iter().enumerate().fold(whole.clone(), narrow))
    }

    /// The excerpt for a part of this one's output, along an axis that is still whole. A node is
    /// narrowed if all its readers need the same part of it. Otherwise it stays whole, and a
    /// `narrow` is added for each reader that needs a part.
    fn narrowed(&self, part: Part) -> Result<Self> {
        let (nodes, output) = (&self.program.nodes, self.program.outputs[0]);
        // For each node, what its readers need of it. `None` is the whole.
        let mut needs: Vec<Vec<Option<Part>>> = vec![vec![]; nodes.len()];
        needs[output].push(Some(part.clone()));
        // For each node that is needed, its own part and those of its operands.
        let mut plans = vec![None; nodes.len()];
        for (id, node) in nodes.iter().enumerate().rev() {
            let Some(first) = needs[id].first() else { continue };
            let own = first.clone().filter(|_| needs[id].iter().all(|need| need == first));
            let plan = own.and_then(|own| Some((operand_parts(nodes, node, &own)?, Some(own))));
            let plan = plan.unwrap_or((vec![None; node.operands.len()], None));
            node.operands.iter().zip(&plan.0).for_each(|(&at, need)| needs[at].push(need.clone()));
            plans[id] = Some(plan);
        }

        let mut builder = ExcerptBuilder {
            whole: self,
            nodes: Default::default(),
            moved_to: vec![],
            inputs: vec![],
            originals: vec![],
        };
        for (id, plan) in plans.into_iter().enumerate() {
            let added =
                plan.map(|(of_operands, own)| builder.add(id, own, &of_operands)).transpose()?;
            builder.moved_to.push(added.unwrap_or_default());
        }
        let (output, mut ranges) = (builder.read(output, Some(&part))?, self.ranges.clone());
        ranges[part.0] = part.1;
        let ExcerptBuilder { nodes, inputs, originals, .. } = builder;
        Ok(Self { program: nodes.finish(&[output]), inputs, originals, ranges })
    }
}

/// The parts of its operands from which `node` computes `part` of its result, if it can.
fn operand_parts(nodes: &[Node], node: &Node, part: &Part) -> Option<Vec<Option<Part>>> {
    let (axis, Range { start, end }) = *part;
    let from = Vec::from_iter(node.operands.iter().map(|&id| nodes[id].shape()));
    let axes = match node.op {
        Op::Input(_) => vec![],
        // The queries are independent too, once the mask is told where they start.
        Op::Composite(Composite::Attention(_)) if axis == 2 => {
            let of_mask =
                from.get(4).map(|mask| mask.len().checked_sub(2).filter(|&at| mask[at] > 1));
            [Some(2), Some(2), None, None].into_iter().chain(of_mask).collect()
        }
        // Only an engine reads the other operands of most composites, and an excerpt drops them.
        Op::Composite(composite) if !composite.has_own_rule() => vec![Some(axis)],
        _ => operand_axes(&node.op, &from, &node.result, axis)?,
    };
    let of_operand = |(shape, at): (&&[usize], Option<usize>)| {
        let Some(at) = at else { return Some(None) };
        let scaled = |x: usize| {
            (x * shape[at])
                .is_multiple_of(node.shape()[axis])
                .then(|| x * shape[at] / node.shape()[axis])
        };
        Some(Some((at, scaled(start)?..scaled(end)?)))
    };
    from.iter().zip(axes).map(of_operand).collect()
}

struct ExcerptBuilder<'a> {
    whole: &'a Excerpt,
    nodes: ProgramBuilder,
    /// For each node of `whole`, its new index and whether it is narrowed.
    moved_to: Vec<(usize, bool)>,
    inputs: Vec<HostTensor>,
    originals: Vec<usize>,
}

impl ExcerptBuilder<'_> {
    /// Adds the part `own` of node `id`, computed from these parts of its operands.
    fn add(
        &mut self,
        id: usize,
        own: Option<Part>,
        parts: &[Option<Part>],
    ) -> Result<(usize, bool)> {
        let node = &self.whole.program.nodes[id];
        let reads = node.operands.iter().zip(parts);
        let operands =
            reads.map(|(&at, part)| self.read(at, part.as_ref())).collect::<Result<Vec<_>>>()?;
        let op = match (&node.op, &own) {
            (&Op::Input(position), _) => {
                let whole = &self.whole.inputs[position];
                let part = own.clone().map(|(axis, range)| raw::narrow(whole, axis, range));
                self.inputs.push(part.unwrap_or(whole.clone()));
                Op::Input(self.inputs.len() - 1)
            }
            (Op::Composite(Composite::Attention(form)), Some((2, queries))) => {
                Op::Composite(Composite::Attention(form.starting_at(queries.start)))
            }
            (Op::Composite(_), _) if operands.len() < node.operands.len() => Op::Reshape,
            (op, _) => op.clone(),
        };
        Ok((self.push(id, op, operands, own.as_ref())?, own.is_some()))
    }

    /// The new node that holds `part` of node `id`.
    fn read(&mut self, id: usize, part: Option<&Part>) -> Result<usize> {
        match (self.moved_to[id], part) {
            ((whole, false), Some(&(axis, Range { start, .. }))) => {
                self.push(id, Op::Narrow { axis, start }, vec![whole], part)
            }
            ((new, _), _) => Ok(new),
        }
    }

    fn push(
        &mut self,
        id: usize,
        op: Op,
        operands: Vec<usize>,
        part: Option<&Part>,
    ) -> Result<usize> {
        let node = &self.whole.program.nodes[id];
        let mut shape = node.shape().to_vec();
        part.inspect(|(axis, range)| shape[*axis] = range.len());
        self.nodes.imported_from = node.imported_from.clone();
        let new = self.nodes.push(op, operands, (shape, node.dtype()), node.location)?;
        node.name().inspect(|name| self.nodes.name(new, name));
        self.originals.push(self.whole.originals[id]);
        Ok(new)
    }
}

/// A measure of the time that a run of the program takes.
fn work(program: &Program) -> usize {
    let of_node =
        |node: &Node| shape::count(node.shape()) * (PRODUCTS_PER_STEP + products(program, node));
    program.nodes.iter().map(of_node).sum()
}
