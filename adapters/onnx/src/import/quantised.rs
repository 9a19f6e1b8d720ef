//! Quantising and dequantising, and products of codes.

use super::Operator;
use super::call::{Call, along, one, several, wide};
use super::scope::Value;
use super::windows::convolved;
use crate::tensor;
use tensor_parity::{DType, Error, Expr};

pub(super) fn find(name: &str) -> Option<Operator> {
    Some(match name {
        "QuantizeLinear" => quantize,
        "DequantizeLinear" => dequantize,
        "DynamicQuantizeLinear" => quantize_by_range,
        "MatMulInteger" => |call| one(product(call, [0, 2], [1, 3])?.to_dtype(DType::I64)),
        "ConvInteger" => |call| one(convolution(call, [0, 2], [1, 3])?.to_dtype(DType::I64)),
        "QLinearMatMul" => |call| {
            let scale = for_rows(wide(call.x(1)?)) * wide(call.x(4)?);
            requantize(call, product(call, [0, 2], [3, 5])?, scale)
        },
        "QLinearConv" => |call| {
            let sums = convolution(call, [0, 2], [3, 5])?;
            let by_channel = |x| along(x, 1, sums.shape().len());
            let sums =
                call.optional(8)?.map_or(sums, |bias| sums + by_channel(bias.to_dtype(DType::F64)));
            requantize(call, sums, by_channel(call.x(1)? * call.x(4)?))
        },
        _ => return None,
    })
}

/// The scale and the zero point, in shapes that broadcast to that of `x`.
fn grid(call: &Call<'_>, x: Expr) -> Result<(Expr, Option<Expr>), Error> {
    let (axis, block) = (call.axis(1, x), call.int("block_size", 0));
    let spread = |values: Expr| {
        if values.shape().iter().product::<usize>() == 1 {
            return Ok(values.reshape([]));
        }
        let axis = axis.clone()?;
        Ok::<_, Error>(match usize::try_from(block) {
            Ok(0) | Err(_) => along(values, axis, x.shape().len()),
            Ok(block) => call.take(values, axis, (0..x.shape()[axis]).map(|at| at / block)),
        })
    };
    Ok((spread(call.x(1)?)?, call.optional(2)?.map(spread).transpose()?))
}

/// What `output_dtype` says, if anything.
fn output_dtype(call: &Call<'_>) -> Result<Option<DType>, Error> {
    Some(call.int("output_dtype", 0) as i32)
        .filter(|&code| code != 0)
        .map(tensor::dtype)
        .transpose()
}

fn quantize(call: &Call<'_>) -> Result<Vec<Value>, Error> {
    call.ignore(&["precision"]);
    let x = call.x(0)?;
    let (scale, zero) = grid(call, x)?;
    let dtype = output_dtype(call)?.or(zero.map(Expr::dtype)).unwrap_or(DType::U8);
    ensure!(
        !call.has(2) || !call.scope.model.is_nibbles(call.name(2)),
        "quantising to 4 bits is not supported"
    );
    ensure!(call.int("saturate", 1) == 1 || !dtype.is_float(), "`saturate = 0` is not supported");
    one(zero.map_or_else(|| x.quantize(scale, 0.0, dtype), |zero| x.quantize(scale, zero, dtype)))
}

fn dequantize(call: &Call<'_>) -> Result<Vec<Value>, Error> {
    let codes = call.x(0)?;
    let (scale, zero) = grid(call, codes)?;
    let scale = scale.to_dtype(output_dtype(call)?.unwrap_or(scale.dtype()));
    one(zero.map_or_else(|| codes.dequantize(scale, 0.0), |zero| codes.dequantize(scale, zero)))
}

fn quantize_by_range(call: &Call<'_>) -> Result<Vec<Value>, Error> {
    let (x, steps) = (call.x(0)?, f64::from(u8::MAX));
    let least = x.flatten(0).min(0).minimum(0.0);
    let range = x.flatten(0).max(0).maximum(0.0) - least;
    let scale = range.eq(0.0).where_cond(1.0, range / steps);
    let zero = (-least).quantize(scale, 0.0, DType::U8);
    several([x.quantize(scale, zero, DType::U8), scale, zero])
}

/// A line with a value for each row of a matrix, as a column.
fn for_rows(x: Expr) -> Expr {
    if x.shape().len() == 1 { x.unsqueeze(1) } else { x }
}

/// Codes less their zero point, in a type whose sums of them are exact.
fn centred(
    call: &Call<'_>,
    [codes, zero]: [usize; 2],
    spread: impl Fn(Expr) -> Expr,
) -> Result<Expr, Error> {
    let codes = call.x(codes)?.to_dtype(DType::F64);
    Ok(call.optional(zero)?.map_or(codes, |zero| codes - spread(zero.to_dtype(DType::F64))))
}

fn product(call: &Call<'_>, a: [usize; 2], b: [usize; 2]) -> Result<Expr, Error> {
    Ok(centred(call, a, for_rows)?.matmul(centred(call, b, |zero| zero)?))
}

fn convolution(call: &Call<'_>, x: [usize; 2], weight: [usize; 2]) -> Result<Expr, Error> {
    let rank = call.x(0)?.shape().len();
    convolved(
        call,
        centred(call, x, |zero| zero)?,
        centred(call, weight, |zero| along(zero, 0, rank))?,
        None,
    )
}

fn requantize(call: &Call<'_>, sums: Expr, scale: Expr) -> Result<Vec<Value>, Error> {
    let zero = call.x(7)?;
    one((sums.to_dtype(DType::F32) * scale).quantize(call.x(6)?, zero, zero.dtype()))
}
