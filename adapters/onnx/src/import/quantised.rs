//! Imports quantisation, dequantisation, and quantised matmuls and convolutions.
//!
//! A code is a stored quantised value, which stands for `(code - zero point) * scale`. Unless
//! noted, a `[usize; 2]` parameter holds the input indices of a tensor of codes and of its zero
//! point.

use super::call::{OnnxNode, along, float, one, several, upcast};
use super::windows::convolved;
use super::{ImportFn, ImportResult};
use crate::tensor;
use tensor_parity::{DType, Error, Expr};

pub(super) fn find(name: &str) -> Option<ImportFn> {
    Some(match name {
        "QuantizeLinear" => quantize,
        "DequantizeLinear" => dequantize,
        "DynamicQuantizeLinear" => quantize_by_range,
        "MatMulInteger" => {
            |call| one(without_added_axes(call, as_int32(product(call, [0, 2], [1, 3])?), [0, 1])?)
        }
        "ConvInteger" => |call| one(as_int32(convolution(call, [0, 2], [1, 3])?)),
        "QLinearMatMul" => |call| {
            let scale = for_rows(upcast(call.x(1)?)) * upcast(call.x(4)?);
            let codes = requantize(call, product(call, [0, 2], [3, 5])?, scale)?;
            one(without_added_axes(call, codes, [0, 3])?)
        },
        "QLinearConv" => |call| {
            let sums = convolution(call, [0, 2], [3, 5])?;
            let by_channel = |x| along(x, 1, sums.shape().len());
            let sums =
                call.optional(8)?.map_or(sums, |bias| sums + by_channel(bias.to_dtype(DType::F64)));
            one(requantize(call, sums, by_channel(call.x(1)? * call.x(4)?))?)
        },
        _ => return None,
    })
}

/// The node's scale and zero point, per tensor, per axis or per block, shaped to broadcast against
/// `x`.
fn scale_and_zero(call: &OnnxNode<'_>, x: Expr) -> Result<(Expr, Option<Expr>), Error> {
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

/// The ONNX element type in `attribute`, if that is set.
fn type_code(call: &OnnxNode<'_>, attribute: &str) -> Option<i32> {
    Some(call.int(attribute, 0) as i32).filter(|&code| code != 0)
}

fn quantize(call: &OnnxNode<'_>) -> ImportResult {
    let x = call.x(0)?;
    let (scale, zero) = scale_and_zero(call, x)?;
    let code = type_code(call, "output_dtype");
    let dtype =
        code.map(tensor::held_as).transpose()?.or(zero.map(Expr::dtype)).unwrap_or(DType::U8);
    ensure!(call.int("saturate", 1) == 1 || !dtype.is_float(), "`saturate = 0` is not supported");
    let is_nibbles = call.is_nibbles(2) || code.is_some_and(tensor::is_nibbles);
    let [least, most] = match tensor::limits(dtype) {
        _ if is_nibbles && dtype == DType::I8 => [-8.0, 7.0],
        _ if is_nibbles => [0.0, 15.0],
        Some(limits) => limits,
        None => bail!("quantising to {dtype} is not supported"),
    };

    // The division is done in the type of the scale, unless `precision` names another.
    let precision = type_code(call, "precision").map_or(Ok(scale.dtype()), tensor::dtype)?;
    let steps = upcast(float(x.to_dtype(precision)) / float(scale.to_dtype(precision)));
    let steps = if dtype.is_float() { steps } else { steps.round() };
    let codes = zero.map_or(steps, |zero| steps + zero.to_dtype(steps.dtype()));
    one(codes.clamp(least, most).to_dtype(dtype))
}

fn dequantize(call: &OnnxNode<'_>) -> ImportResult {
    let codes = call.x(0)?;
    let (scale, zero) = scale_and_zero(call, codes)?;
    let scale =
        scale.to_dtype(type_code(call, "output_dtype").map_or(Ok(scale.dtype()), tensor::dtype)?);
    one(zero.map_or_else(|| codes.dequantize(scale, 0.0), |zero| codes.dequantize(scale, zero)))
}

/// Imports `DynamicQuantizeLinear`, which maps the input's range, extended to include 0, to `u8`.
fn quantize_by_range(call: &OnnxNode<'_>) -> ImportResult {
    let (x, steps) = (call.x(0)?, f64::from(u8::MAX));
    let least = x.flatten(0).min(0).minimum(0.0);
    let range = x.flatten(0).max(0).maximum(0.0) - least;
    let scale = range.eq(0.0).where_cond(1.0, range / steps);
    let zero = (-least).quantize(scale, 0.0, DType::U8);
    several([x.quantize(scale, zero, DType::U8), scale, zero])
}

/// Turns a vector with one value for each matrix row into a column, so that it broadcasts.
fn for_rows(x: Expr) -> Expr {
    if x.shape().len() == 1 { x.unsqueeze(1) } else { x }
}

/// The quantised values in input number `codes` minus their zero point in input number `zero`. The
/// result is f64, where sums of products of such integers are exact. `spread` shapes the zero point
/// to broadcast against the values.
fn centred(
    call: &OnnxNode<'_>,
    [codes, zero]: [usize; 2],
    spread: impl Fn(Expr) -> Expr,
) -> Result<Expr, Error> {
    let codes = call.x(codes)?.to_dtype(DType::F64);
    Ok(call.optional(zero)?.map_or(codes, |zero| codes - spread(zero.to_dtype(DType::F64))))
}

/// Converts integer dot products that were computed in f64 to `i32`, wrapping on overflow. They are
/// rounded first: the error budget gives every float sum a small error, so plain truncation would
/// accept a result that is off by one.
fn as_int32(sums: Expr) -> Expr {
    sums.round().to_dtype(DType::I64).to_dtype(DType::I32)
}

/// The matrix product of two quantised tensors, minus their zero points. `a` and `b` each hold the
/// input indices of a tensor and of its zero point.
///
/// A vector counts as a row on the left and as a column on the right. The result keeps that added
/// axis, so that per-row and per-column scales broadcast against it.
fn product(call: &OnnxNode<'_>, a: [usize; 2], b: [usize; 2]) -> Result<Expr, Error> {
    let (a, b) = (centred(call, a, for_rows)?, centred(call, b, |zero| zero)?);
    let matrix = |x: Expr, axis| if x.shape().len() == 1 { x.unsqueeze(axis) } else { x };
    Ok(matrix(a, 0).matmul(matrix(b, 1)))
}

/// Removes from the matrix product `y` the axis of size 1 that [`product`] adds for a factor that
/// is a vector, as NumPy's `matmul` does. `a` and `b` are the input indices of the two factors.
fn without_added_axes(call: &OnnxNode<'_>, y: Expr, [a, b]: [usize; 2]) -> Result<Expr, Error> {
    let y = if call.value(a)?.shape().len() == 1 { y.squeeze(-2) } else { y };
    Ok(if call.value(b)?.shape().len() == 1 { y.squeeze(-1) } else { y })
}

fn convolution(call: &OnnxNode<'_>, x: [usize; 2], weight: [usize; 2]) -> Result<Expr, Error> {
    let rank = call.x(0)?.shape().len();
    let x = centred(call, x, |zero| zero)?;
    convolved(call, x, centred(call, weight, |zero| along(zero, 0, rank))?, None)
}

/// Multiplies integer sums by `scale`, and quantises them with the output's scale and zero point,
/// which are inputs 6 and 7.
fn requantize(call: &OnnxNode<'_>, sums: Expr, scale: Expr) -> Result<Expr, Error> {
    let zero = call.x(7)?;
    Ok((sums.to_dtype(DType::F32) * scale).quantize(call.x(6)?, zero, zero.dtype()))
}
