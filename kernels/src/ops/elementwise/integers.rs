//! Integer operations that work on bits: the bitwise functions, and the sums and products of 8-bit
//! and 32-bit integers, which wrap around.

use super::arithmetic::{add, multiply};
use super::zip;
use crate::named::named;
use crate::ops::prelude::*;
use crate::ops::typing::broadcast;
use crate::rounding::REACH;
use crate::rounding::local::OperandPoint;

named! {
    /// An elementwise bit operation on two integers. A shift by a negative amount, or by the width
    /// of the type or more, shifts out every bit.
    Bitwise {
        And "bitand" "`a & b`",
        Or "bitor" "`a | b`",
        Xor "bitxor" "`a ^ b`",
        Shl "shl" "`a << b`",
        Shr "shr" "`a >> b`, which keeps the sign of a signed type.",
    }
}

/// A bit operation, or arithmetic that wraps around on overflow.
#[derive(Clone, Copy)]
pub(crate) enum IntegerOperation {
    Bitwise(Bitwise),
    Add,
    Sub,
    Mul,
}

impl IntegerOperation {
    /// The wrapping form of `function`, or `None` if it cannot wrap around in `dtype`.
    pub(super) fn wrapping(function: Binary, dtype: DType) -> Option<Self> {
        let operation = match function {
            Binary::Add => Self::Add,
            Binary::Sub => Self::Sub,
            Binary::Mul => Self::Mul,
            Binary::Div | Binary::Pow | Binary::Maximum | Binary::Minimum => return None,
        };
        dtype::wraps(dtype).then_some(operation)
    }

    /// Applies the operation to two integers of `dtype`, which are held in `f64`.
    fn eval(self, a: f64, b: f64, dtype: DType) -> f64 {
        let (a, b, bits) = (a as i128, b as i128, dtype::facts(dtype).bits as i128);
        let whole = match self {
            Self::Add => a + b,
            Self::Sub => a - b,
            Self::Mul => a * b,
            Self::Bitwise(Bitwise::And) => a & b,
            Self::Bitwise(Bitwise::Or) => a | b,
            Self::Bitwise(Bitwise::Xor) => a ^ b,
            Self::Bitwise(Bitwise::Shl) if (0..bits).contains(&b) => a << b,
            Self::Bitwise(Bitwise::Shl) => 0,
            Self::Bitwise(Bitwise::Shr) => a >> if (0..bits).contains(&b) { b } else { bits },
        };
        match dtype::wraps(dtype) {
            true => float::round((whole as u32).into(), dtype),
            false => whole as f64,
        }
    }

    /// The exact value and the error of one element. An operand's error is propagated only through
    /// arithmetic that stays within the range of `dtype`. After a bit operation or a possible
    /// wrap-around, an operand with an error lets the result have any value.
    fn local_error(self, [a, b]: [OperandPoint; 2], dtype: DType) -> LocalError<2> {
        let value = self.eval(a.value, b.value, dtype);
        let plain = match self {
            _ if a.variance + b.variance == 0.0 => return LocalError::new(value, [0.0; 2]),
            Self::Add => add([a, b], 1.0),
            Self::Sub => add([a, b], -1.0),
            Self::Mul => multiply([a, b]),
            Self::Bitwise(_) => return LocalError::unbounded(value),
        };
        let variance = plain.slopes[0].powi(2) * a.variance + plain.slopes[1].powi(2) * b.variance;
        let reach = (REACH * (variance + plain.variance).sqrt()).ceil();
        let fits = |x: f64| float::round(x, dtype) == x;
        let stays_in_range = fits(plain.value - reach) && fits(plain.value + reach);
        if stays_in_range { plain } else { LocalError::unbounded(value) }
    }
}

impl Operation for IntegerOperation {
    fn info(&self) -> OpInfo {
        let name = match self {
            Self::Bitwise(function) => function.name(),
            Self::Add => Binary::Add.name(),
            Self::Sub => Binary::Sub.name(),
            Self::Mul => Binary::Mul.name(),
        };
        OpInfo { name, class: OpClass::Elementwise, singularity: Singularity::Jump }
    }

    fn result_type(&self, typing: &TypeCheck<'_>) -> Result<TensorType> {
        let [a, b] = typing.exactly()?;
        same_dtype(&[a, b])?;
        ensure!(dtype::is_integer(a.dtype), "it takes integers, not {}", a.dtype);
        Ok(a.with_shape(broadcast(&[a, b])?))
    }

    fn dependencies(&self, _: &TensorType) -> Box<dyn Dependencies + '_> {
        Box::new(ReadsAligned)
    }

    fn eager(&self, call: &EagerStep<'_>) -> Result<HostTensor> {
        call.compute(|x| zip([x[0], x[1]], &call.out.shape, |a, b| self.eval(a, b, call.out.dtype)))
    }

    fn rounding(&self, step: &ExactStep<'_>, operands: Vec<Arc<Estimate>>) -> Result<Estimate> {
        let (function, dtype) = (*self, step.out.dtype);
        Ok(map(array(operands), step.precision, move |x, _| function.local_error(x, dtype)))
    }

    fn lower(&self, g: &mut PrimitiveGraph, operands: &[usize], to: &TensorType) -> Result<usize> {
        let max_shift = dtype::facts(to.dtype).bits.min(63) as f64;
        // A shift amount that is out of range becomes `max_shift`, which shifts out every bit.
        // Returns the shifted value and the amount that was used.
        let shift = |g: &mut PrimitiveGraph, function| {
            let is_negative = g.map_with(ScalarFunction::Lt, operands[1], 0.0);
            let most = g.constant(max_shift, operands[1]);
            let amount = g.map(ScalarFunction::Select, &[is_negative, most, operands[1]]);
            let amount = g.map(ScalarFunction::Min, &[amount, most]);
            (g.map(function, &[operands[0], amount]), amount)
        };
        let whole = match self {
            Self::Add => g.map(ScalarFunction::Add, operands),
            Self::Sub => g.map(ScalarFunction::Sub, operands),
            Self::Mul => g.map(ScalarFunction::LowProduct, operands),
            Self::Bitwise(Bitwise::And) => return Ok(g.map(ScalarFunction::And, operands)),
            Self::Bitwise(Bitwise::Or) => return Ok(g.map(ScalarFunction::Or, operands)),
            Self::Bitwise(Bitwise::Xor) => return Ok(g.map(ScalarFunction::Xor, operands)),
            Self::Bitwise(Bitwise::Shr) => return Ok(shift(g, ScalarFunction::Shr).0),
            Self::Bitwise(Bitwise::Shl) => {
                let (shifted, amount) = shift(g, ScalarFunction::Shl);
                let is_kept = g.map_with(ScalarFunction::Lt, amount, max_shift);
                let zero = g.constant(0.0, shifted);
                g.map(ScalarFunction::Select, &[is_kept, shifted, zero])
            }
        };
        Ok(g.wrapped(whole, to.dtype))
    }
}
