//! `where_cond`: picks each element from one of two tensors, according to a mask.

use crate::ops::prelude::*;
use crate::ops::typing::broadcast;
use crate::rounding::TieBranch;
use crate::rounding::samples::BroadcastMap;

pub(crate) struct Select;

impl Expr {
    /// Gives `a` where this mask is true, and `b` elsewhere, like PyTorch's `where`.
    #[track_caller]
    pub fn where_cond(self, a: impl Into<Operand>, b: impl Into<Operand>) -> Self {
        let operands = [a.into(), b.into()];
        let dtype = self.common_dtype(operands);
        self.apply(Op::Where, &[self.rounded(operands[0], dtype), self.rounded(operands[1], dtype)])
    }

    /// This tensor where `mask` is true, and zero elsewhere.
    #[track_caller]
    pub(crate) fn masked(self, mask: Self) -> Self {
        mask.apply(Op::Where, &[self, self.tensor(0.0.into(), self.dtype())])
    }
}

impl Operation for Select {
    fn info(&self) -> OpInfo {
        OpInfo { name: "where_cond", class: OpClass::Elementwise, singularity: Singularity::Jump }
    }

    fn result_type(&self, typing: &TypeCheck<'_>) -> Result<TensorType> {
        let [mask, a, b] = typing.exactly()?;
        let dtype = mask.dtype;
        ensure!(dtype == DType::Bool, "the mask is {dtype}, not bool; `ne(0.0)` makes one");
        same_dtype(&[a, b])?;
        Ok(a.with_shape(broadcast(&[mask, a, b])?))
    }

    fn dependencies(&self, _: &TensorType) -> Box<dyn Dependencies + '_> {
        Box::new(Self)
    }

    fn eager(&self, call: &EagerStep<'_>) -> Result<HostTensor> {
        let to = &call.out.shape;
        computed!(call, |x| {
            Selected(&flags(&movement::expand(x[0].0, x[0].1, to))).apply(&x[1..], to, Real::ZERO)
        })
    }

    fn rounding(&self, step: &ExactStep<'_>, operands: Vec<Arc<Estimate>>) -> Result<Estimate> {
        let (operands, to) = (array::<3>(operands), &step.out.shape);
        let [mask, a, b] = &operands;
        let [in_mask, in_a, in_b] = operands.each_ref().map(|x| BroadcastMap::new(&x.shape, to));
        let is_set = |flat: usize| mask.value[in_mask.at(flat)] != 0.0;
        if mask.is_exact() && !(a.is_exact() && b.is_exact()) {
            let mask = movement::expand(&mask.value, &mask.shape, to);
            return Ok(Estimate::rearranged(&[a, b], &Selected(&flags(&mask)), to, 0.0));
        }
        // Where the mask has an error, rounding may have flipped it, so a correct kernel may pick
        // either operand. Both are listed, starting with the one that the f64 reference picks.
        let mut alternatives = vec![];
        let to_check = if mask.is_exact() { 0 } else { shape::count(to) };
        for flat in (0..to_check).filter(|&flat| mask.deviation(in_mask.at(flat)) != 0.0) {
            let (a, b) = ((a, in_a.at(flat)), (b, in_b.at(flat)));
            for (x, at) in if is_set(flat) { [a, b] } else { [b, a] } {
                alternatives.push(TieBranch {
                    flat,
                    value: x.value[at],
                    deviation: x.deviation(at),
                });
            }
        }
        let out = map(operands, step.precision, |[mask, a, b], _| {
            let (chosen, other) = if mask.value != 0.0 { (a, b) } else { (b, a) };
            let jump = a.value - b.value;
            if mask.variance == 0.0 {
                LocalError::new(chosen.value, [0.0, mask.value, 1.0 - mask.value])
            } else if jump.is_finite() && mask.variance.is_finite() {
                LocalError::new(chosen.value, [jump, mask.value, 1.0 - mask.value])
                    .plus(other.variance)
            } else {
                LocalError::unbounded(chosen.value)
            }
        });
        Ok(Estimate { alternatives, ..out })
    }

    fn lower(&self, g: &mut PrimitiveGraph, operands: &[usize], to: &TensorType) -> Result<usize> {
        let mask = g.convert(operands[0], dtype::working(to.dtype));
        Ok(g.map(ScalarFunction::Select, &[mask, operands[1], operands[2]]))
    }

    fn gradient(&self, step: &GradientStep<'_>) -> Option<Expr> {
        let &GradientStep { slot, operands, x, dy, .. } = step;
        Some(dy.masked(if slot == 1 { operands[0] } else { !operands[0] }).summed_to(&x.shape()))
    }
}

impl Dependencies for Select {
    fn sources(&self, element: &OutputElement<'_>) -> Vec<OperandElement> {
        let mask = element.at(0, &element.index);
        vec![element.at(if element.value(mask) != 0.0 { 1 } else { 2 }, &element.index), mask]
    }

    fn mixed_axes(&self, _: usize, _: usize) -> MixedAxes<'_> {
        MixedAxes::NONE
    }

    fn batch_axis(&self, batch: &BatchedOperands<'_>) -> Option<usize> {
        batch.aligned()
    }
}

fn flags<T: Real>(mask: &[T]) -> Vec<bool> {
    mask.iter().map(|&x| x != T::ZERO).collect()
}

/// Takes each element from the first operand where its flag is set, and else from the second.
struct Selected<'a>(&'a [bool]);

impl Rearrangement for Selected<'_> {
    fn apply<T: Copy>(&self, operands: &[Shaped<'_, T>], to: &[usize], _: T) -> Vec<T> {
        let [a, b] = [0, 1].map(|slot| movement::expand(operands[slot].0, operands[slot].1, to));
        let each = self.0.iter().zip(&*a).zip(&*b);
        each.map(|((&flag, &a), &b)| std::hint::select_unpredictable(flag, a, b)).collect()
    }
}
