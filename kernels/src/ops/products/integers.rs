//! Matrix products and convolutions of integers, which give integers as in PyTorch. They are
//! decomposed into operations on `f64`, where sums of whole numbers are exact up to 2^53.

use crate::ops::prelude::*;
use crate::tensor::float::MAX_INTEGER;

/// A 32-bit integer is split into two signed digits of this base. A product of two digits is at
/// most 2^30, so millions of them can be summed exactly.
const BASE: f64 = 65536.0;

/// Applies the matmul or convolution `op` to two factors and an optional bias. Returns `None`
/// unless they promote to an integer dtype.
#[track_caller]
pub(crate) fn product(op: &Op, a: Expr, b: Expr, bias: Option<Expr>) -> Option<Expr> {
    let factor_dtype = dtype::promote(a.dtype(), b.dtype());
    let dtype = bias.map_or(factor_dtype, |bias| dtype::promote(factor_dtype, bias.dtype()));
    if !dtype::is_integer(dtype) {
        return None;
    }
    if dtype::facts(dtype).bits != 32 {
        let sums = sums_of_products(op, a, b, bias);
        let whole = sums.to_dtype(DType::I64);
        if dtype::wraps(dtype) {
            return Some(whole.to_dtype(dtype));
        }
        // The conversion saturates at 2^53. Doubling a saturated sum takes it beyond that limit, so
        // that it is reported like an overflow in any other `i64` arithmetic.
        return Some(whole + whole.masked(sums.abs().gt(MAX_INTEGER)));
    }
    // The product of the two high digits is a multiple of 2^32, so wrapping around drops it.
    let ([a_high, a_low], [b_high, b_low]) = (digits(a), digits(b));
    let low = sums_of_products(op, a_low, b_low, bias).to_dtype(DType::I64);
    let middle =
        sums_of_products(op, a_high, b_low, None) + sums_of_products(op, a_low, b_high, None);
    let middle = middle.to_dtype(DType::I64).to_dtype(DType::I32).to_dtype(DType::I64);
    Some((low + middle * BASE).to_dtype(dtype))
}

/// Applies `op` in `f64`, and rounds the result to whole numbers.
///
/// The budget gives every sum of floats a small error, which this rounding removes. A conversion
/// alone would truncate, and so accept a result that is too small by one.
#[track_caller]
fn sums_of_products(op: &Op, a: Expr, b: Expr, bias: Option<Expr>) -> Expr {
    let mut others = vec![b.to_dtype(DType::F64)];
    if let Some(bias) = bias {
        others.push(bias.to_dtype(DType::F64));
    }
    a.to_dtype(DType::F64).apply(op.clone(), &others).round()
}

/// Splits `x` into `[high, low]`, so that `high * BASE + low` equals the low 32 bits of `x`, read
/// as an `i32`.
#[track_caller]
fn digits(x: Expr) -> [Expr; 2] {
    let x = x.to_dtype(DType::I32).to_dtype(DType::F64);
    let high = (x / BASE).round();
    [high, x - high * BASE]
}
