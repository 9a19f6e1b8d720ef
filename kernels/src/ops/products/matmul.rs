//! `matmul`: the batched matrix product.

use super::{blocks, dense, errors, integers};
use crate::ops::fault::SummationOrder;
use crate::ops::prelude::*;
use crate::primitives::{MatmulPrecision, Pass};
use crate::tensor::float::FloatFormat;

pub(crate) struct Matmul;

impl Expr {
    /// The matrix product over the last two axes. The leading axes broadcast. A vector counts as a
    /// row on the left and as a column on the right.
    ///
    /// Integers give integers, which wrap around in their dtype. So convert `i8` codes to `i32`
    /// first.
    #[track_caller]
    pub fn matmul(self, other: Self) -> Self {
        let (a, b) = (self.shape(), other.shape());
        if a.len() >= 2 && b.len() >= 2 {
            if let Some(product) = integers::product(&Op::Matmul, self, other, None) {
                return product;
            }
            let operands = floats([Some(self), Some(other)]);
            return operands[0].apply(Op::Matmul, &operands[1..]);
        }
        // Check the shapes here, so that the message has the caller's shapes and not the unsqueezed
        // ones.
        assert!(
            !a.is_empty() && a.last() == b.get(b.len().saturating_sub(2)),
            "matmul: shapes {a:?} and {b:?} do not agree on the axis to sum over"
        );
        match b.len() {
            1 => self.matmul(other.unsqueeze(1)).squeeze(-1),
            _ => self.unsqueeze(0).matmul(other).squeeze(-2),
        }
    }
}

impl Operation for Matmul {
    fn info(&self) -> OpInfo {
        OpInfo { name: "matmul", class: OpClass::Combination, singularity: Singularity::Smooth }
    }

    fn result_type(&self, typing: &TypeCheck<'_>) -> Result<TensorType> {
        let [left, right] = typing.exactly()?;
        let (a, b) = (&left.shape, &right.shape);
        ensure!(a.len() >= 2 && b.len() >= 2, "shapes {a:?} and {b:?} are not both matrices");
        let ((a_batch, m, depth), (b_batch, k, n)) = (shape::matrices(a), shape::matrices(b));
        ensure!(depth == k, "shapes {a:?} and {b:?} do not agree on the axis to sum over");
        let Some(batch) = shape::broadcast(a_batch, b_batch) else {
            bail!("the leading axes of shapes {a:?} and {b:?} do not broadcast");
        };
        same_dtype(&[left, right])?;
        Ok(left.float()?.with_shape([&batch[..], &[m, n]].concat()))
    }

    fn dependencies(&self, _: &TensorType) -> Box<dyn Dependencies + '_> {
        Box::new(Self)
    }

    fn eager(&self, call: &EagerStep<'_>) -> Result<HostTensor> {
        computed!(call, |x| dense::matmul(x[0], x[1]))
    }

    fn rounding(&self, step: &ExactStep<'_>, operands: Vec<Arc<Estimate>>) -> Result<Estimate> {
        Ok(errors::matmul(array(operands), step.precision))
    }

    fn lower(&self, g: &mut PrimitiveGraph, operands: &[usize], to: &TensorType) -> Result<usize> {
        Ok(in_primitives(g, [operands[0], operands[1]], to))
    }

    fn gradient(&self, step: &GradientStep<'_>) -> Option<Expr> {
        let GradientStep { slot, operands, x, dy, .. } = *step;
        let shape = x.shape();
        let rows =
            |x: Expr| x.reshape([shape::count(&x.shape()[..x.shape().len() - 1]), x.dim(-1)]);
        Some(match (slot, shape::count(shape::matrices(&shape).0)) {
            (0, _) => dy.matmul(operands[1].transpose(-1, -2)).summed_to(&shape),
            // A weight that the whole batch shares gets its gradient from one product.
            (_, 1) => rows(operands[0]).transpose(0, 1).matmul(rows(dy)).reshape(&shape),
            _ => operands[0].transpose(-1, -2).matmul(dy).summed_to(&shape),
        })
    }

    fn sums(&self, shapes: &[&[usize]]) -> Option<Sums> {
        Some(Sums::OfProducts(*shapes[0].last()?))
    }

    fn faults(&self, site: FaultSite<'_>) -> Vec<Fault> {
        site.sum_faults(site.operand(0).shape().len() - 1, site.tf32_faults())
    }

    fn with_fault(&self, step: &FaultyStep<'_>) -> Option<Vec<f64>> {
        let (a, b) = (step.operands[0], step.operands[1]);
        let ((_, m, k), (_, _, n)) = (shape::matrices(a.1), shape::matrices(b.1));
        match step.fault {
            _ if k == 0 => None,
            Fault::Dropped(part) => {
                let mut kept = a.0.to_vec();
                kept.chunks_mut(k).for_each(|row| row[part.range(k)].fill(0.0));
                Some(dense::matmul((&kept, a.1), b))
            }
            Fault::NarrowSums(dtype, order, rounds_terms) => {
                let (pairs, format) = (dense::batch_pairs(a.1, b.1), FloatFormat::of(dtype));
                let product = |(i, j): (usize, usize)| {
                    let (a, b) = (&a.0[i * m * k..][..m * k], &b.0[j * k * n..][..k * n]);
                    rounded_product(a, b, k, (order, format, rounds_terms))
                };
                Some(pairs.into_iter().flat_map(product).collect())
            }
            _ => None,
        }
    }
}

impl Dependencies for Matmul {
    fn sources(&self, element: &OutputElement<'_>) -> Vec<OperandElement> {
        let (depth, rank) = (shape::matrices(element.operands[0].shape()).2, element.shape.len());
        element.line(0, rank - 1, depth).chain(element.line(1, rank - 2, depth)).collect()
    }

    fn mixed_axes(&self, slot: usize, rank: usize) -> MixedAxes<'_> {
        let summed = rank - 1 - slot;
        MixedAxes::Axes(summed..summed + 1)
    }

    fn batch_axis(&self, batch: &BatchedOperands<'_>) -> Option<usize> {
        let ((a, b), rank) = ((batch.operands[0].0, batch.operands[1].0), batch.out_shape.len());
        match (batch.operands[0].1, batch.operands[1].1) {
            (Some(rows), None) if rows == a.len() - 2 => Some(rank - 2),
            (None, Some(columns)) if columns == b.len() - 1 => Some(rank - 1),
            _ => batch.aligned().filter(|&axis| axis + 2 < rank),
        }
    }
}

/// Lowers the product of the primitives `a` and `b`, whose result has the type `to`.
pub(crate) fn in_primitives(g: &mut PrimitiveGraph, [a, b]: [usize; 2], to: &TensorType) -> usize {
    let (to, dtype) = (&to.shape[..], to.dtype);
    let (batch, m, n) = shape::matrices(to);
    let (a_shape, b_shape, working) = (g.shape(a), g.shape(b), g.working(a));
    let (_, _, k) = shape::matrices(&a_shape);
    if a_shape.contains(&0) || b_shape.contains(&0) {
        return g.push(PrimitiveKind::Constant(0.0), &[], to, working);
    }
    let precision = if dtype::is_low_precision(dtype) {
        MatmulPrecision::Half
    } else if dtype == DType::F32 && g.passes.has(Pass::Tf32) {
        MatmulPrecision::Tf32
    } else {
        MatmulPrecision::Full
    };
    if precision == MatmulPrecision::Full
        && g.passes.is_for_cpu
        && let Some(product) = blocks::lower(g, [a, b], to)
    {
        return product;
    }
    let kind = PrimitiveKind::Matmul(precision);
    if shape::count(&b_shape) == k * n {
        // The whole batch shares one right matrix, so the left matrices can be stacked into one.
        let rows = shape::count(batch) * m;
        let operands = [g.reshape(a, &[rows, k]), g.reshape(b, &[k, n])];
        let product = g.push(kind, &operands, &[rows, n], working);
        return g.reshape(product, to);
    }
    let operands =
        [g.broadcast(a, &[batch, &[m, k]].concat()), g.broadcast(b, &[batch, &[k, n]].concat())];
    g.push(kind, &operands, to, working)
}

/// The product of two matrices as a kernel with a 16-bit accumulator computes it: in `order`, with
/// every addition rounded to `format`. With `rounds_terms`, each product is rounded too.
fn rounded_product(
    a: &[f64],
    b: &[f64],
    depth: usize,
    (order, format, rounds_terms): (SummationOrder, FloatFormat, bool),
) -> Vec<f64> {
    const COLUMNS: usize = 8;
    let n = b.len() / depth;
    let (mut out, mut terms) = (vec![0.0; a.len() / depth * n], vec![]);
    for first in (0..n).step_by(COLUMNS) {
        let count = COLUMNS.min(n - first);
        let columns = |row: &[f64]| std::array::from_fn(|at| row[first + at.min(count - 1)]);
        let panel: Vec<[f64; COLUMNS]> = b.chunks(n).map(columns).collect();
        for (row, out) in a.chunks(depth).zip(out.chunks_mut(n)) {
            terms.clear();
            terms.extend(row.iter().zip(&panel).map(|(x, ys)| ys.map(|y| x * y)));
            if rounds_terms {
                terms.as_flattened_mut().iter_mut().for_each(|term| *term = format.nearest(*term));
            }
            out[first..][..count].copy_from_slice(&order.totals(&terms, format)[..count]);
        }
    }
    out
}
