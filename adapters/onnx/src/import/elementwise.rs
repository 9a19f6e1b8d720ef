//! Imports elementwise operators: arithmetic, comparisons, logic and casts.

use super::call::{OnnxNode, float, one, upcast};
use super::scope::ImportedValue;
use super::{ImportFn, ImportResult};
use crate::tensor;
use tensor_parity::{DType, Error, Expr, HostTensor, Operand};

pub(super) fn find(name: &str) -> Option<ImportFn> {
    Some(match name {
        "Abs" => |call| one(call.x(0)?.abs()),
        "Ceil" => |call| one(call.x(0)?.ceil()),
        "Cos" => |call| one(call.x(0)?.cos()),
        "Erf" => |call| one(float(call.x(0)?).erf().to_dtype(call.x(0)?.dtype())),
        "Exp" => |call| one(call.x(0)?.exp()),
        "Floor" => |call| one(call.x(0)?.floor()),
        "Log" => |call| one(call.x(0)?.log()),
        "Neg" => |call| one(-call.x(0)?),
        "Reciprocal" => |call| one(call.x(0)?.recip()),
        "Relu" => |call| one(call.x(0)?.relu()),
        "Round" => |call| one(call.x(0)?.round()),
        "Sigmoid" => |call| one(call.x(0)?.sigmoid()),
        "Sin" => |call| one(call.x(0)?.sin()),
        "Sqrt" => |call| one(call.x(0)?.sqrt()),
        "Tanh" => |call| one(call.x(0)?.tanh()),
        "Sign" => |call| {
            let x = call.x(0)?;
            one(x.gt(0.0).where_cond(1.0, x.lt(0.0).where_cond(-1.0, x)))
        },
        "Clip" => clip,

        "Add" => |call| arithmetic(call, |a, b| a + b, |a, b| a + b),
        "Sub" => |call| arithmetic(call, |a, b| a - b, |a, b| a - b),
        "Mul" => |call| arithmetic(call, |a, b| a * b, |a, b| a * b),
        "Div" => |call| arithmetic(call, |a, b| (float(a) / b).to_dtype(a.dtype()), |a, b| a / b),
        "Pow" => pow,
        "Max" => |call| one(fold(call, Expr::maximum)?),
        "Min" => |call| one(fold(call, Expr::minimum)?),
        "Sum" => |call| one(fold(call, |a, b| a + b)?),
        "Mean" => |call| {
            let mean = upcast(fold(call, |a, b| upcast(a) + upcast(b))?) / call.all()?.len() as f64;
            one(mean.to_dtype(call.x(0)?.dtype()))
        },
        "Mod" => modulo,

        "Equal" => |call| one(call.x(0)?.eq(call.operand(1)?)),
        "Less" => |call| one(call.x(0)?.lt(call.operand(1)?)),
        "LessOrEqual" => |call| one(call.x(0)?.le(call.operand(1)?)),
        "Greater" => |call| one(call.x(0)?.gt(call.operand(1)?)),
        "GreaterOrEqual" => |call| one(call.x(0)?.ge(call.operand(1)?)),
        "IsNaN" => |call| one(call.x(0)?.ne(call.x(0)?)),
        "IsInf" => |call| {
            let x = float(call.x(0)?);
            // Nothing equals NaN, so comparing with it turns off the detection of this sign's
            // infinity.
            let is = |attribute, infinity| {
                x.eq(if call.int(attribute, 1) == 0 { f64::NAN } else { infinity })
            };
            one(is("detect_positive", f64::INFINITY) | is("detect_negative", f64::NEG_INFINITY))
        },
        "BitwiseAnd" => |call| one(fold(call, |a, b| a & b)?),
        "BitwiseOr" => |call| one(fold(call, |a, b| a | b)?),
        "BitwiseXor" => |call| one(fold(call, |a, b| a ^ b)?),
        "BitwiseNot" => |call| one(!call.x(0)?),
        "BitShift" => |call| match &call.text("direction", "")[..] {
            "LEFT" => one(fold(call, |a, b| a << b)?),
            "RIGHT" => one(fold(call, |a, b| a >> b)?),
            other => bail!("the direction `{other}` is not supported"),
        },
        "Not" => |call| one(call.x(0)?.eq(0.0)),
        "And" => |call| one(fold(call, Expr::minimum)?),
        "Or" => |call| one(fold(call, Expr::maximum)?),
        "Xor" => |call| one(fold(call, Expr::ne)?),
        "Where" => |call| match call.scalar(2)? {
            Some(scalar) => one(call.x(0)?.where_cond(call.x(1)?, scalar)),
            None => one(call.x(0)?.where_cond(call.operand(1)?, call.x(2)?)),
        },

        "Cast" => |call| cast(call, tensor::dtype(call.int("to", 0) as i32)?),
        "CastLike" => |call| {
            ensure!(!call.is_nibbles(1), "a cast to 4 bits is not supported");
            cast(call, call.value(1)?.dtype())
        },
        "Identity" => |call| Ok(vec![call.value(0)?]),
        "Dropout" => dropout,
        _ => return None,
    })
}

/// Imports a binary operator. `of_scalar` applies if the left input is a scalar constant, and
/// `of_tensor` otherwise.
fn arithmetic(
    call: &OnnxNode<'_>,
    of_tensor: fn(Expr, Operand) -> Expr,
    of_scalar: fn(f64, Expr) -> Expr,
) -> ImportResult {
    call.refuse_mixed_types()?;
    ensure!(!call.has(2), "it has more than two inputs");
    match call.scalar(0)? {
        Some(scalar) => one(of_scalar(scalar, call.x(1)?)),
        None => one(of_tensor(call.x(0)?, call.operand(1)?)),
    }
}

/// Combines all inputs of the node from left to right.
fn fold(call: &OnnxNode<'_>, combine: fn(Expr, Expr) -> Expr) -> Result<Expr, Error> {
    Ok(call.all()?.into_iter().reduce(combine).expect("`all` gives at least one"))
}

fn modulo(call: &OnnxNode<'_>) -> ImportResult {
    let (a, b) = (call.x(0)?, call.x(1)?);
    ensure!(!a.dtype().is_float(), "the remainder of {} is not supported", a.dtype());
    let quotient = if call.flag("fmod") { float(a) / b } else { (float(a) / b).floor() };
    one(a - quotient.to_dtype(a.dtype()) * b)
}

/// Imports `Pow`. The exponent's type may differ from the base's, and the result has the base's.
fn pow(call: &OnnxNode<'_>) -> ImportResult {
    let x = call.x(0)?;
    let power = match call.scalar(1)? {
        Some(exponent) => float(x).powf(exponent),
        None if call.x(1)?.dtype() == x.dtype() => float(x).powf(call.x(1)?),
        None => x.to_dtype(DType::F64).powf(call.x(1)?.to_dtype(DType::F64)),
    };
    one(power.to_dtype(x.dtype()))
}

fn clip(call: &OnnxNode<'_>) -> ImportResult {
    // Before opset 11 the bounds are attributes, with finite defaults.
    let bound = |position, name, default| match call.opset() {
        11.. => call.has(position).then(|| call.operand(position)).transpose(),
        _ => Ok(Some(call.float(name, default).into())),
    };
    let x = call.x(0)?;
    let x = bound(1, "min", f32::MIN)?.map_or(x, |low| x.maximum(low));
    one(bound(2, "max", f32::MAX)?.map_or(x, |high| x.minimum(high)))
}

fn cast(call: &OnnxNode<'_>, to: DType) -> ImportResult {
    call.ignore(&["round_mode"]);
    let saturates = call.int("saturate", 1) != 0;
    match (call.value(0)?, tensor::limits(to)) {
        (same, _) if same.dtype() == to => Ok(vec![same]),
        (_, Some([least, most])) if saturates && tensor::is_fp8(to) => {
            one(float(call.x(0)?).clamp(least, most).to_dtype(to))
        }
        _ => one(call.x(0)?.to_dtype(to)),
    }
}

/// Imports `Dropout` in inference mode, where it returns its input and a mask of ones.
fn dropout(call: &OnnxNode<'_>) -> ImportResult {
    call.ignore(&["ratio", "seed"]);
    let is_inference = call.is_test() && (!call.has(2) || call.number(2)? == 0.0);
    ensure!(is_inference, "`training_mode` is not supported");
    let x = call.value(0)?;
    // Before opset 10 the mask has the input's type.
    let dtype = if call.opset() < 10 { x.dtype() } else { DType::Bool };
    let kept = vec![1.0; x.shape().iter().product()];
    let mask = ImportedValue::Constant(HostTensor::from_f64(kept, x.shape(), dtype));
    Ok(vec![x, mask])
}
