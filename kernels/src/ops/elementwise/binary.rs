//! Functions of two elements.

use super::arithmetic::{add, add_to_sum, divide, extreme, is_power_of_two, multiply, power};
use super::{IntegerOperation, zip};
use crate::named::named;
use crate::ops::operation::{EagerStep, ExactStep, OpInfo, Operation, array, computed};
use crate::ops::reads::{Dependencies, ReadsAligned};
use crate::ops::typing::{TypeCheck, broadcast, same_dtype};
use crate::ops::{OpClass, Singularity, TensorType, Unary};
use crate::primitives::{PrimitiveGraph, PrimitiveKind, ScalarFunction};
use crate::rounding::estimate::Deviation;
use crate::rounding::local::{LocalError, StoreRounding};
use crate::rounding::samples::BroadcastMap;
use crate::rounding::samples::pointwise::pointwise;
use crate::rounding::{Estimate, NodePrecision};
use crate::tensor::movement::Shaped;
use crate::tensor::real::Real;
use crate::tensor::{dtype, shape};
use crate::{HostTensor, Result};
use std::sync::Arc;

named! {
    /// A function of two elements.
    Binary {
        Add "add" "`a + b`",
        Sub "sub" "`a - b`",
        Mul "mul" "`a * b`",
        Div "div" "`a / b`",
        Maximum "maximum" "The larger one, or NaN if either is.",
        Minimum "minimum" "The smaller one, or NaN if either is.",
        Pow "powf" "`a` to the power `b`, as in C.",
    }
}

impl Operation for Binary {
    fn about(&self) -> OpInfo {
        let edge = match self {
            Self::Div | Self::Pow => Singularity::Pole,
            Self::Add | Self::Sub | Self::Mul | Self::Maximum | Self::Minimum => {
                Singularity::Smooth
            }
        };
        OpInfo { name: self.name(), class: OpClass::Elementwise, edge }
    }

    fn result(&self, typing: &TypeCheck<'_>) -> Result<TensorType> {
        let [a, b] = typing.exactly()?;
        same_dtype(&[a, b])?;
        let a = match self {
            Self::Div | Self::Pow => a.float()?,
            Self::Add | Self::Sub | Self::Mul => a.number()?,
            Self::Maximum | Self::Minimum => a,
        };
        Ok(a.with_shape(broadcast(&[a, b])?))
    }

    fn reads(&self, _: &TensorType) -> Box<dyn Dependencies + '_> {
        Box::new(ReadsAligned)
    }

    fn value(&self, call: &EagerStep<'_>) -> Result<HostTensor> {
        if let Some(wrapping) = IntegerOperation::wrapping(*self, call.to.dtype) {
            return wrapping.value(call);
        }
        computed!(call, |x| self.of_each([x[0], x[1]], &call.to.shape))
    }

    fn rounding(&self, step: &ExactStep<'_>, operands: Vec<Arc<Estimate>>) -> Result<Estimate> {
        match IntegerOperation::wrapping(*self, step.to.dtype) {
            Some(wrapping) => wrapping.rounding(step, operands),
            None if *self == Self::Sub && step.setting.meets_itself => {
                Ok(difference_within(array(operands), &step.to.shape, step.precision))
            }
            None => Ok(self.errors(array(operands), step.precision)),
        }
    }

    fn floor(&self, operands: &[Arc<Estimate>], to: &TensorType) -> Option<f64> {
        let (a, b) = (&operands[0], &operands[1]);
        let floors = [a.traits.floor, b.traits.floor].into_iter();
        match self {
            _ if dtype::wraps(to.dtype) => None,
            Self::Add => floors.sum(),
            Self::Sub => None,
            Self::Mul if Arc::ptr_eq(a, b) => Some(0.0),
            Self::Mul | Self::Div => a.positive_floor().and(b.positive_floor()).and(Some(0.0)),
            Self::Maximum => floors.flatten().reduce(f64::max),
            Self::Minimum => Some(a.traits.floor?.min(b.traits.floor?)),
            Self::Pow => b.value.iter().all(|power| power % 2.0 == 0.0).then_some(0.0),
        }
    }

    fn lower(&self, g: &mut PrimitiveGraph, operands: &[usize], to: &TensorType) -> Result<usize> {
        if let Some(wrapping) = IntegerOperation::wrapping(*self, to.dtype) {
            return wrapping.lower(g, operands, to);
        }
        Ok(match self {
            Self::Add => g.map(ScalarFunction::Add, operands),
            Self::Sub => g.map(ScalarFunction::Sub, operands),
            Self::Mul => {
                let product = g.map(ScalarFunction::Mul, operands);
                g.without_negative_zero(product, to.dtype)
            }
            Self::Div => g.map(ScalarFunction::Div, operands),
            Self::Maximum => g.map(ScalarFunction::Max, operands),
            Self::Minimum => g.map(ScalarFunction::Min, operands),
            Self::Pow => match g.nodes[operands[1]].kind {
                PrimitiveKind::Constant(power @ (2.0 | 3.0)) => {
                    let x = g.broadcast(operands[0], &to.shape);
                    (1..power as usize)
                        .fold(x, |product, _| g.map(ScalarFunction::Mul, &[product, x]))
                }
                _ => g.map(ScalarFunction::Pow, operands),
            },
        })
    }
}

impl Binary {
    #[inline(always)]
    pub(crate) fn of<T: Real>(self, a: T, b: T) -> T {
        match self {
            Self::Add => a + b,
            Self::Sub => a - b,
            Self::Mul => a * b,
            Self::Div => a / b,
            Self::Maximum => a.larger(b),
            Self::Minimum => a.smaller(b),
            Self::Pow => a.pow(b),
        }
    }

    pub(crate) fn of_each<T: Real>(self, operands: [Shaped<'_, T>; 2], to: &[usize]) -> Vec<T> {
        zip(operands, to, |a, b| self.of(a, b))
    }

    /// The length of the sums that the result still is. By the distributive law a factor or an addend that many sums share
    /// may be folded into their terms and their starting values, as a batch norm is into a convolution.
    fn folded_terms(self, a: &Estimate, b: &Estimate) -> usize {
        match self {
            Self::Add | Self::Sub | Self::Mul | Self::Div if b.value.len() < a.value.len() => {
                a.traits.terms
            }
            Self::Add | Self::Sub | Self::Mul if a.value.len() < b.value.len() => b.traits.terms,
            _ => 0,
        }
    }

    pub(crate) fn errors(self, [a, b]: [Arc<Estimate>; 2], precision: &NodePrecision) -> Estimate {
        let (floors, terms) = ([a.lowest(), b.lowest()], self.folded_terms(&a, &b));
        let mut result = match self {
            Self::Add => sum([a, b], 1.0, precision),
            Self::Sub => sum([a, b], -1.0, precision),
            Self::Mul => product([a, b], precision),
            Self::Div => {
                pointwise!([a, b], precision, |x, precision| divide(x, floors[1], precision))
            }
            Self::Maximum | Self::Minimum => pointwise!([a, b], precision, |x, _| extreme(self, x)),
            Self::Pow => {
                pointwise!([a, b], precision, |x, precision| power(x, floors[0], precision))
            }
        };
        result.traits.terms = terms;
        result
    }
}

/// `a + sign * b`.
fn sum([a, b]: [Arc<Estimate>; 2], sign: f64, precision: &NodePrecision) -> Estimate {
    // Only a bias or another input is at hand before the sum that it is added to.
    let can_start = |x: &Estimate, sum: &Estimate| x.is_exact() || x.value.len() < sum.value.len();
    let terms = [(&a, &b), (&b, &a)]
        .map(|(sum, x)| if can_start(x, sum) { sum.traits.terms as f64 } else { 0.0 });
    let scalar = LongScalar::among([&a, &b]);
    if terms == [0.0; 2] || !precision.dtype.is_float() {
        return pointwise!([a, b], precision, |x, _| scalar.store(add(x, sign)));
    }
    pointwise!([a, b], precision, |x, precision| scalar
        .store(add_to_sum(x, sign, terms, precision)))
}

/// `a - b` for two views of one tensor. An element less its own copy is 0, but for the rounding of a product that FMA
/// leaves out on one side.
fn difference_within(
    [a, b]: [Arc<Estimate>; 2],
    to: &[usize],
    precision: &NodePrecision,
) -> Estimate {
    if a.is_exact() {
        return sum([a, b], -1.0, precision);
    }
    let places = [&a, &b].map(|x| BroadcastMap::new(&x.shape, to));
    let is_copy =
        |flat: usize| f64::from(a.at(places[0].at(flat)).is_copy_of(b.at(places[1].at(flat))));
    let copies = Arc::new(Estimate::exact(to, (0..shape::count(to)).map(is_copy).collect()));
    pointwise!([a, b, copies], precision, |[a, b, is_copy], precision| {
        let LocalError { value, addend, store, .. } = add([a, b], -1.0);
        let is_rounded = (a.variance > 0.0) & precision.dtype.is_float();
        match is_copy.value == 1.0 {
            true => LocalError::new(value, [0.0; 3]).plus(if is_rounded {
                precision.noise(a.value)
            } else {
                0.0
            }),
            false => LocalError { addend, store, ..LocalError::new(value, [1.0, -1.0, 0.0]) },
        }
    })
}

fn product([a, b]: [Arc<Estimate>; 2], precision: &NodePrecision) -> Estimate {
    if Arc::ptr_eq(&a, &b) {
        drop(b);
        Unary::Sqr.errors(a, precision)
    } else if only_scales(&a, &b, precision) {
        scaled(b, a.value[0])
    } else if only_scales(&b, &a, precision) {
        scaled(a, b.value[0])
    } else {
        let scalar = LongScalar::among([&a, &b]);
        pointwise!([a, b], precision, |x, _| scalar.store(multiply(x)))
    }
}

/// Whether an operand is a scalar that may have more digits than the dtype. Then even `1 * s` and `0 + s` round.
#[derive(Clone, Copy)]
struct LongScalar(bool);

impl LongScalar {
    fn among(operands: [&Estimate; 2]) -> Self {
        Self(operands.iter().any(|x| x.shape.is_empty() && !x.is_exact()))
    }

    #[inline(always)]
    fn store(self, local: LocalError<2>) -> LocalError<2> {
        let rounds = self.0 & (local.store != StoreRounding::FromExact) & (local.value != 0.0);
        if rounds { local.stored() } else { local }
    }
}

/// Whether `factor` is one positive power of two that takes none of `x` out of the normal range. Then
/// nothing is rounded, and the samples stay as they are.
fn only_scales(factor: &Estimate, x: &Estimate, precision: &NodePrecision) -> bool {
    if !(factor.shape.is_empty() && precision.dtype.is_float()) {
        return false;
    }
    let factor = factor.point(0);
    let (least, most) =
        (2.0 * precision.store.format.min_normal / factor.value, f64::MAX / factor.value);
    let strays = |value: &&f64| (value.abs() < least) | (value.abs() > most);
    is_power_of_two(factor) && factor.value > 0.0 && x.value.iter().filter(strays).count() == 0
}

fn scaled(x: Arc<Estimate>, factor: f64) -> Estimate {
    let mut x = Estimate::owned(x);
    x.alternatives.clear();
    x.value.iter_mut().for_each(|value| *value *= factor);
    x.deviation
        .iter_mut()
        .for_each(|deviation| *deviation = Deviation::new(deviation.get() * factor));
    x
}
