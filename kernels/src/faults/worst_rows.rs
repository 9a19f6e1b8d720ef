//! A cheap first test of whether a simulated bug (a fault) explains a kernel's wrong output. It
//! recomputes only those rows of a large output that have the largest errors.

use super::{FaultInjector, Residual, WeightedOutput, plant};
use crate::HostTensor;
use crate::graph::Node;
use crate::ops::fault::Fault;
use crate::ops::{self, Op, OpClass};
use crate::tensor::{movement, raw, shape};
use std::collections::HashMap;

/// The number of output elements, rounded up to whole rows, on which a suspected bug is tried
/// first.
const ELEMENTS: usize = 1 << 15;
/// Trying a suspected bug on a few rows first only pays off if the output has at least this many
/// times as many rows.
const WORTHWHILE: usize = 8;

/// The rows of a kernel's output that are furthest from the f64 reference. A suspected bug is
/// simulated on these rows first, which is cheaper than on the whole output.
pub struct WorstRows {
    rows: Vec<usize>,
    observed: WeightedOutput,
    /// How far these rows are from the f64 reference. A simulated bug has to come closer to explain
    /// them.
    pub baseline: Residual,
}

impl WorstRows {
    /// Finds the rows of the kernel's output `observed` that are furthest from the f64 reference
    /// `exact`. A row has `width` elements. Returns `None` if the output is too small for a test on
    /// a few rows to save time.
    pub fn find(observed: &WeightedOutput, exact: &[f64], width: usize) -> Option<Self> {
        let (height, count) = (exact.len().checked_div(width)?, ELEMENTS.div_ceil(width));
        if height < WORTHWHILE * count {
            return None;
        }
        let residual =
            |row: usize| observed.residual_from(row * width, &exact[row * width..][..width]);
        let mut rows = Vec::from_iter((0..height).map(|row| (residual(row), row)));
        rows.sort_by(|(a, _), (b, _)| {
            b.classes.cmp(&a.classes).then(b.squares.total_cmp(&a.squares))
        });
        let rows: Vec<usize> = rows[..count].iter().map(|&(_, row)| row).collect();
        let select = |all: &[f64]| movement::select(all, &[height, width], 0, &rows);
        let observed = observed.part(&select);
        Some(Self { baseline: observed.residual(&select(exact)), observed, rows })
    }

    /// How far these rows of the kernel's output are from those of node `output`, with `fault`
    /// injected at the nodes `sites`. `None` if the rows cannot be computed alone, because they
    /// depend on other rows that the fault changes.
    pub fn residual(
        &self,
        rerun: &FaultInjector<'_>,
        fault: Fault,
        sites: &[usize],
        output: usize,
    ) -> Option<Residual> {
        let (nodes, as_eager) = (rerun.program.nodes(), fault.changes_rounding());
        let row_axes = leading(nodes[output].shape());
        let faultless = rerun.all_faultless(as_eager).ok()?;
        let mut changed: HashMap<usize, HostTensor> = HashMap::new();
        let affected = rerun.affected(sites, output);
        for (id, node) in nodes[..=output].iter().enumerate().filter(|&(id, _)| affected[id]) {
            if leading(node.shape()) != row_axes || !is_row_wise(node, fault) {
                return None;
            }
            // The part of an operand that the selected rows need. A matmul's right operand is
            // needed whole, so it has to be a single matrix that the fault leaves unchanged.
            let operand = |(slot, id): (usize, &usize)| {
                let (whole, is_weight) = (&faultless[*id], *node.op() == Op::Matmul && slot == 1);
                match (changed.get(id), leading(whole.shape())) {
                    (None, [_]) if is_weight => Some(whole.clone()),
                    _ if is_weight => None,
                    (Some(rows), _) => Some(rows.clone()),
                    (None, axes) if axes == row_axes => Some(self.rows_of(whole)),
                    (None, axes) => (shape::count(axes) == 1).then(|| whole.clone()),
                }
            };
            let operands: Vec<_> =
                node.operands().iter().enumerate().map(operand).collect::<Option<_>>()?;
            let operands = &Vec::from_iter(&operands);
            let node = &node.with_shape(self.shape(node.shape()));
            let rounds = rerun.rounds(id, as_eager);
            let result = match sites.binary_search(&id) {
                Ok(_) => plant::faulty(fault, rerun.program, node, operands, rerun.inputs),
                Err(_) => plant::faultless(node, operands, rerun.inputs, rounds),
            };
            changed.insert(id, result.ok()?);
        }
        Some(self.observed.residual(&changed.get(&output)?.to_f64_vec()))
    }

    /// The shape of a tensor of shape `whole` when it is cut down to the selected rows. It keeps
    /// its number of axes.
    fn shape(&self, whole: &[usize]) -> Vec<usize> {
        [&vec![1; whole.len() - 2][..], &[self.rows.len(), whole[whole.len() - 1]]].concat()
    }

    fn rows_of(&self, whole: &HostTensor) -> HostTensor {
        let to = self.shape(whole.shape());
        let matrix = raw::reshape(whole, &[shape::count(leading(whole.shape())), to[to.len() - 1]]);
        raw::reshape(&raw::take_slices(&matrix, &self.rows), &to)
    }
}

/// All axes but the last.
fn leading(shape: &[usize]) -> &[usize] {
    &shape[..shape.len().saturating_sub(1)]
}

/// Whether each row of a node's result depends only on the same row of its operands, even with the
/// fault. A matmul qualifies, since the caller supplies all of its right operand.
fn is_row_wise(node: &Node, fault: Fault) -> bool {
    match *node.op() {
        _ if matches!(fault, Fault::MaskEdge(..)) => false,
        Op::Composite(_) => false,
        Op::Matmul | Op::Norm { .. } => true,
        Op::Softmax { axis, .. } | Op::Reduce { axis, .. } => axis + 1 == node.shape().len(),
        ref op => matches!(ops::class(op), OpClass::Elementwise | OpClass::Conversion),
    }
}
