//! Elements added at the positions that indices give.

use super::{GatheredElements, Scatter, jump_to, places};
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
    /// As [`scatter`](Self::scatter), and the elements are added to what is there. A kernel may keep those sums
    /// in the dtype, as atomic additions do.
    #[track_caller]
    pub fn scatter_add(self, ids: Self, src: Self, axis: isize) -> Self {
        let (x, axis) = (self.to_number(), self.axis("scatter_add", axis));
        x.scattered(ids, src.to_dtype(x.dtype()), axis, true).to_dtype(self.dtype())
    }

    /// This tensor with each slice of `src` along the axis added to the one at its position in `ids`.
    #[track_caller]
    pub fn index_add(self, ids: Self, src: Self, axis: isize) -> Self {
        let (own, at, of_ids, of_src) =
            (self.shape(), self.axis("index_add", axis), ids.shape(), src.shape());
        assert!(
            of_ids.len() == 1 && of_src == shape::with_size(&own, at, of_ids[0]),
            "index_add: indices of shape {of_ids:?} and a source of shape {of_src:?} do not fit axis {at} of shape {own:?}"
        );
        let (ids, src) = (ids.to_indices(), src.to_dtype(self.dtype()));
        let spread =
            ids.reshape(shape::with_size(&vec![1; own.len()], at, of_ids[0])).broadcast_as(of_src);
        self.scatter_add(spread, src, axis).spells(Composite::IndexAdd(at), &[self, ids, src])
    }
}

impl Operation for ScatterAdd {
    fn about(&self) -> OpInfo {
        OpInfo { name: "scatter_add", class: OpClass::Combination, edge: Singularity::Jump }
    }

    fn result(&self, typing: &TypeCheck<'_>) -> Result<TensorType> {
        self.scatter().result(typing)?.unwrapped().cloned()
    }

    fn reads(&self, _: &TensorType) -> Box<dyn Dependencies + '_> {
        Box::new(self.scatter())
    }

    fn value(&self, call: &EagerStep<'_>) -> Result<HostTensor> {
        let ids = call.operands[1];
        let places = places(&ids.to_f64_vec(), ids.shape(), &call.to.shape, self.axis)?;
        computed!(call, |x| added(x[0].0, &places, x[2].0))
    }

    fn rounding(&self, step: &ExactStep<'_>, operands: Vec<Arc<Estimate>>) -> Result<Estimate> {
        let ([x, ids, src], to) = (array(operands), &step.to.shape);
        let places = places(&ids.value, &ids.shape, to, self.axis)?;
        let out = sums(&x, &places, &src, step.precision);
        if ids.is_exact() {
            return Ok(out);
        }
        let mut jumps = vec![0.0; out.value.len()];
        for (term, place) in self.scatter().strays(&ids, &places, to) {
            jumps[place] = jump_to(&src, term, 0.0).hypot(jumps[place]);
        }
        Ok(with_jumps(out, jumps, step.precision))
    }

    fn floor(&self, operands: &[Arc<Estimate>], _: &TensorType) -> Option<f64> {
        operands[2].nonneg_bound().and(operands[0].nonneg_bound())
    }

    /// Each position sums its own terms, so that their order is fixed.
    fn lower(&self, g: &mut PrimitiveGraph, operands: &[usize], to: &TensorType) -> Result<usize> {
        let (&[x, ids, src], axis) = (operands, self.axis) else {
            unreachable!("it has three operands")
        };
        if g.nodes[ids].shape[axis] == 0 {
            return Ok(x);
        }
        let writes = self.scatter().writes(g, ids, &to.shape);
        let (writes, terms) =
            (g.convert(writes, g.working(x)), g.repeated(src, axis, to.shape[axis]));
        let zero = g.constant(0.0, terms);
        let own = g.map(ScalarFunction::Select, &[writes, terms, zero]);
        let sum = g.reduce(ScalarFunction::Add, own, axis + 1);
        let sum = g.reshape(sum, &to.shape);
        Ok(g.map(ScalarFunction::Add, &[x, sum]))
    }

    fn gradient(
        &self,
        &GradientStep { slot, operands, dy, .. }: &GradientStep<'_>,
    ) -> Option<Expr> {
        Some(if slot == 2 { dy.gather(operands[1], self.axis as isize) } else { dy })
    }

    fn sums(&self, shapes: &[&[usize]]) -> Option<Sums> {
        Some(Sums::OfElements(1 + shapes[2][self.axis]))
    }
}

fn added<T: Real>(x: &[T], places: &[usize], terms: &[T]) -> Vec<T> {
    let mut sums = x.to_vec();
    places.iter().zip(terms).for_each(|(&place, &term)| sums[place] = sums[place] + term);
    sums
}

/// Each element is the sum of its own line of terms. Atomic additions keep that sum in the dtype.
fn sums(x: &Estimate, places: &[usize], src: &Estimate, precision: &NodePrecision) -> Estimate {
    let mut terms: Vec<usize> = (0..places.len()).collect();
    terms.sort_by_key(|&term| places[term]);
    // By their length, the places of the lines and their terms.
    let mut lines = BTreeMap::<usize, (Vec<usize>, Vec<usize>)>::new();
    for own in terms.chunk_by(|&a, &b| places[a] == places[b]) {
        let (all_places, picks) = lines.entry(1 + own.len()).or_default();
        all_places.push(places[own[0]]);
        picks.push(places[own[0]]);
        picks.extend(own.iter().map(|term| x.value.len() + term));
    }
    let mut precision = precision.summing_in_store();
    let mut parts = vec![];
    for (&len, (places, picks)) in &lines {
        precision = precision.earlier();
        let terms =
            Estimate::rearranged(&[x, src], &GatheredElements(picks), &[places.len(), len], 0.0);
        parts.push(sum_errors(Arc::new(terms), 1, &precision));
    }
    let places: Vec<usize> = lines.into_values().flat_map(|(places, _)| places).collect();
    Estimate::rearranged(
        &Vec::from_iter([x].into_iter().chain(&parts)),
        &Overwrite(&places),
        &x.shape,
        0.0,
    )
}

/// The first operand, with the elements of the others at these places.
struct Overwrite<'a>(&'a [usize]);

impl Rearrangement for Overwrite<'_> {
    fn apply<T: Copy>(&self, operands: &[Shaped<'_, T>], _: &[usize], _: T) -> Vec<T> {
        let mut out = operands[0].0.to_vec();
        let elements = operands[1..].iter().flat_map(|operand| operand.0);
        self.0.iter().zip(elements).for_each(|(&place, &element)| out[place] = element);
        out
    }
}
