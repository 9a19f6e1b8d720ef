//! `where_cond`: one of two elements, as a mask says.

use crate::ops::indexing::GatheredElements;
use crate::ops::prelude::*;
use crate::ops::typing::broadcast;
use crate::rounding::TieBranch;
use crate::rounding::samples::BroadcastMap;
use crate::rounding::samples::pointwise::map;
use crate::tensor::movement;

pub(crate) struct Select;

impl Expr {
    /// `a` where this mask is set, and `b` elsewhere.
    #[track_caller]
    pub fn where_cond(self, a: impl Into<Operand>, b: impl Into<Operand>) -> Self {
        let operands = [a.into(), b.into()];
        let dtype = self.common_dtype(operands);
        self.apply(Op::Where, &[self.rounded(operands[0], dtype), self.rounded(operands[1], dtype)])
    }

    /// This tensor where the mask is set, and zeros of its dtype elsewhere.
    #[track_caller]
    pub(crate) fn masked(self, mask: Self) -> Self {
        mask.apply(Op::Where, &[self, self.tensor(0.0.into(), self.dtype())])
    }
}

impl Operation for Select {
    fn about(&self) -> OpInfo {
        OpInfo { name: "where_cond", class: OpClass::Elementwise, edge: Singularity::Jump }
    }

    fn result(&self, typing: &TypeCheck<'_>) -> Result<TensorType> {
        let [mask, a, b] = typing.exactly()?;
        ensure!(
            mask.dtype == DType::Bool,
            "the mask is {}, not bool; `ne(0.0)` makes one",
            mask.dtype
        );
        same_dtype(&[a, b])?;
        Ok(a.with_shape(broadcast(&[mask, a, b])?))
    }

    fn reads(&self, _: &TensorType) -> Box<dyn Dependencies + '_> {
        Box::new(Self)
    }

    fn value(&self, call: &EagerStep<'_>) -> Result<HostTensor> {
        computed!(call, |x| select([x[0], x[1], x[2]], &call.to.shape))
    }

    fn rounding(&self, step: &ExactStep<'_>, operands: Vec<Arc<Estimate>>) -> Result<Estimate> {
        let (operands, to) = (array::<3>(operands), &step.to.shape);
        let [mask, a, b] = operands.each_ref().map(|x| (x, BroadcastMap::new(&x.shape, to)));
        if mask.0.is_exact() && !(a.0.is_exact() && b.0.is_exact()) {
            let pick = |flat: usize| match mask.0.value[mask.1.at(flat)] != 0.0 {
                true => a.1.at(flat),
                false => a.0.value.len() + b.1.at(flat),
            };
            let picks: Vec<usize> = (0..shape::count(to)).map(pick).collect();
            return Ok(Estimate::rearranged(&[a.0, b.0], &GatheredElements(&picks), to, 0.0));
        }
        let mut alternatives = vec![];
        let doubtful = if mask.0.is_exact() { 0 } else { shape::count(to) };
        for flat in (0..doubtful).filter(|&flat| mask.0.deviation(mask.1.at(flat)) != 0.0) {
            let sides = if mask.0.value[mask.1.at(flat)] != 0.0 { [&a, &b] } else { [&b, &a] };
            alternatives.extend(sides.map(|(x, places)| {
                let at = places.at(flat);
                TieBranch { flat, value: x.value[at], deviation: x.deviation(at) }
            }));
        }
        let out = map(operands, step.precision, |[mask, a, b], _| {
            let value = if mask.value != 0.0 { a.value } else { b.value };
            match a.value - b.value {
                _ if mask.variance == 0.0 => {
                    LocalError::new(value, [0.0, mask.value, 1.0 - mask.value])
                }
                jump if jump.is_finite() && mask.variance.is_finite() => {
                    let other = if mask.value != 0.0 { b } else { a };
                    LocalError::new(value, [jump, mask.value, 1.0 - mask.value])
                        .plus(other.variance)
                }
                _ => LocalError::unbounded(value),
            }
        });
        Ok(Estimate { alternatives, ..out })
    }

    fn floor(&self, _: &[Arc<Estimate>], _: &TensorType) -> Option<f64> {
        None
    }

    fn lower(&self, g: &mut PrimitiveGraph, operands: &[usize], to: &TensorType) -> Result<usize> {
        let mask = g.convert(operands[0], dtype::working(to.dtype));
        Ok(g.map(ScalarFunction::Select, &[mask, operands[1], operands[2]]))
    }

    fn gradient(
        &self,
        &GradientStep { slot, operands, x, dy, .. }: &GradientStep<'_>,
    ) -> Option<Expr> {
        Some(dy.masked(if slot == 1 { operands[0] } else { !operands[0] }).summed_to(&x.shape()))
    }
}

impl Dependencies for Select {
    fn sources(&self, element: &OutputElement<'_>) -> Vec<OperandElement> {
        let mask = element.at(0, &element.index);
        vec![element.at(if element.value(mask) != 0.0 { 1 } else { 2 }, &element.index), mask]
    }

    fn mixing(&self, _: usize, _: usize) -> MixedAxes<'_> {
        MixedAxes::NONE
    }

    fn batch_axis(&self, batch: &BatchedOperands<'_>) -> Option<usize> {
        batch.aligned()
    }
}

fn select<T: Real>(operands: [Shaped<'_, T>; 3], to: &[usize]) -> Vec<T> {
    let [mask, a, b] = operands.map(|(values, from)| movement::expand(values, from, to));
    (0..mask.len()).map(|i| if mask[i] != T::ZERO { a[i] } else { b[i] }).collect()
}
