//! `scatter_add` and `index_add`: add elements at positions given by indices.

use super::{GatheredElements, Scatter, distance, offsets, reachable_offsets};
use crate::ops::lines::sum_errors;
use crate::ops::prelude::*;
use crate::rounding::jumps::with_jumps;
use std::collections::BTreeMap;

#[derive(Clone, Copy)]
pub(crate) struct ScatterAdd {
    pub axis: usize,
}

impl ScatterAdd {
    fn scatter(self) -> Scatter {
        Scatter { axis: self.axis }
    }
}

impl Expr {
    /// Like [`scatter`](Self::scatter), but adds the elements of `src` instead of overwriting. A
    /// kernel may accumulate these sums in the tensor's dtype, as atomic additions do.
    #[track_caller]
    pub fn scatter_add(self, ids: Self, src: Self, axis: isize) -> Self {
        let (x, axis) = (self.to_number(), self.axis("scatter_add", axis));
        x.scattered(ids, src.to_dtype(x.dtype()), axis, true).to_dtype(self.dtype())
    }

    /// A copy of this tensor with slice `i` of `src` along `axis` added to slice `ids[i]`, like
    /// PyTorch's `index_add`. `ids` has one axis.
    #[track_caller]
    pub fn index_add(self, ids: Self, src: Self, axis: isize) -> Self {
        let (shape, at) = (self.shape(), self.axis("index_add", axis));
        let (of_ids, of_src) = (ids.shape(), src.shape());
        assert!(
            of_ids.len() == 1 && of_src == shape::with_size(&shape, at, of_ids[0]),
            "index_add: indices of shape {of_ids:?} and a source of shape {of_src:?} do not fit axis {at} of shape {shape:?}"
        );
        let (ids, src) = (ids.to_indices(), src.to_dtype(self.dtype()));
        let along_axis = shape::with_size(&vec![1; shape.len()], at, of_ids[0]);
        let spread = ids.reshape(along_axis).broadcast_as(of_src);
        self.scatter_add(spread, src, axis).result_of(Composite::IndexAdd(at), &[self, ids, src])
    }
}

impl Operation for ScatterAdd {
    fn info(&self) -> OpInfo {
        OpInfo { name: "scatter_add", class: OpClass::Combination, singularity: Singularity::Jump }
    }

    fn result_type(&self, typing: &TypeCheck<'_>) -> Result<TensorType> {
        self.scatter().result_type(typing)?.float_or_i64().cloned()
    }

    fn dependencies(&self, _: &TensorType) -> Box<dyn Dependencies + '_> {
        Box::new(self.scatter())
    }

    fn eager(&self, call: &EagerStep<'_>) -> Result<HostTensor> {
        let ids = call.operands[1];
        let offsets = offsets(&ids.to_f64_vec(), ids.shape(), &call.out.shape, self.axis)?;
        computed!(call, |x| added(x[0].0, &offsets, x[2].0))
    }

    fn rounding(&self, step: &ExactStep<'_>, operands: Vec<Arc<Estimate>>) -> Result<Estimate> {
        let ([x, ids, src], to) = (array(operands), &step.out.shape);
        let offsets = offsets(&ids.value, &ids.shape, to, self.axis)?;
        let out = sums(&x, &offsets, &src, step.precision);
        if ids.is_exact() {
            return Ok(out);
        }
        let mut jumps = vec![0.0; out.value.len()];
        for (term, offset) in reachable_offsets(&ids, &offsets, to, self.axis) {
            jumps[offset] = distance(&src, term, 0.0).hypot(jumps[offset]);
        }
        Ok(with_jumps(out, jumps, step.precision))
    }

    fn lower_bound(&self, operands: &[Arc<Estimate>], _: &TensorType) -> Option<f64> {
        operands[2].nonneg_bound().and(operands[0].nonneg_bound())
    }

    fn lower(&self, g: &mut PrimitiveGraph, operands: &[usize], _: &TensorType) -> Result<usize> {
        Ok(self.scatter().in_primitives(g, operands, true))
    }

    fn gradient(&self, step: &GradientStep<'_>) -> Option<Expr> {
        let (ids, dy) = (step.operands[1], step.dy);
        Some(if step.slot == 2 { dy.gather(ids, self.axis as isize) } else { dy })
    }

    fn sums(&self, shapes: &[&[usize]]) -> Option<Sums> {
        Some(Sums::OfElements(1 + shapes[2][self.axis]))
    }
}

/// `x` with each `terms[i]` added at the row-major position `offsets[i]`.
fn added<T: Real>(x: &[T], offsets: &[usize], terms: &[T]) -> Vec<T> {
    let mut sums = x.to_vec();
    offsets.iter().zip(terms).for_each(|(&offset, &term)| sums[offset] = sums[offset] + term);
    sums
}

/// The exact values and the rounding errors of a `scatter_add` whose indices have no error. Element
/// `i` of `src` is added at the row-major position `offsets[i]` of `x`. A kernel may keep each sum
/// in the tensor's dtype, as atomic additions do.
fn sums(x: &Estimate, offsets: &[usize], src: &Estimate, precision: &NodePrecision) -> Estimate {
    let mut terms: Vec<usize> = (0..offsets.len()).collect();
    terms.sort_by_key(|&term| offsets[term]);
    // Sums with the same number of terms are computed together, as the rows of one matrix. For each
    // such number, this holds the positions of the sums in the result, and the positions of their
    // terms in `x` followed by `src`.
    let mut rows = BTreeMap::<usize, (Vec<usize>, Vec<usize>)>::new();
    for group in terms.chunk_by(|&a, &b| offsets[a] == offsets[b]) {
        let (targets, picks) = rows.entry(1 + group.len()).or_default();
        targets.push(offsets[group[0]]);
        picks.push(offsets[group[0]]);
        picks.extend(group.iter().map(|term| x.value.len() + term));
    }
    let mut precision = precision.summing_in_store();
    let mut parts = vec![];
    for (&len, (offsets, picks)) in &rows {
        precision = precision.earlier();
        let terms =
            Estimate::rearranged(&[x, src], &GatheredElements(picks), &[offsets.len(), len], 0.0);
        parts.push(sum_errors(Arc::new(terms), 1, &precision));
    }
    let offsets: Vec<usize> = rows.into_values().flat_map(|(offsets, _)| offsets).collect();
    let operands = Vec::from_iter([x].into_iter().chain(&parts));
    Estimate::rearranged(&operands, &Overwrite(&offsets), &x.shape, 0.0)
}

/// Copies the first operand, and overwrites these row-major positions with the elements of the
/// other operands, in order.
struct Overwrite<'a>(&'a [usize]);

impl Rearrangement for Overwrite<'_> {
    fn apply<T: Copy>(&self, operands: &[Shaped<'_, T>], _: &[usize], _: T) -> Vec<T> {
        let mut out = operands[0].0.to_vec();
        let elements = operands[1..].iter().flat_map(|operand| operand.0);
        self.0.iter().zip(elements).for_each(|(&offset, &element)| out[offset] = element);
        out
    }
}
