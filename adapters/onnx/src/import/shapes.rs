//! Imports the operators that create constants or only move elements.

use super::call::{OnnxNode, known, one, position, positions};
use super::scope::ImportedValue;
use super::{ImportFn, ImportResult};
use crate::proto::AttributeType;
use crate::tensor::{self, sizes};
use tensor_parity::{Error, Expr, HostTensor};

/// The most elements that an operator may create from sizes in the file. A corrupt size then gives
/// an error instead of exhausting memory.
const MAX_MADE: usize = 1 << 28;

pub(super) fn find(name: &str) -> Option<ImportFn> {
    Some(match name {
        "Constant" => constant,
        "ConstantOfShape" => constant_of_shape,
        "Range" => range,
        "Shape" => shape,
        "Reshape" => reshape,
        "Flatten" => flatten,
        "Squeeze" => squeeze,
        "Unsqueeze" => unsqueeze,
        "Transpose" => |call| {
            let x = call.x(0)?;
            let order = call.ints("perm").unwrap_or((0..x.shape().len() as i64).rev().collect());
            one(x.permute(Vec::from_iter(order.into_iter().map(|axis| axis as isize))))
        },
        "Expand" => expand,
        "Concat" => |call| one(Expr::cat(&call.all()?, call.int("axis", 1) as isize)),
        "Split" => split,
        "Slice" => slice,
        "Size" => |call| {
            let len: usize = call.value(0)?.shape().iter().product();
            known(HostTensor::from_vec(vec![len as i64], []))
        },
        "Tile" => tile,
        "EyeLike" => eye_like,
        "DepthToSpace" => |call| shuffle(call, true),
        "SpaceToDepth" => |call| shuffle(call, false),
        "Pad" => pad,
        "Trilu" => trilu,
        _ => return None,
    })
}

/// The number of elements in `shape`. Fails above [`MAX_MADE`], so that a corrupt size in the file
/// does not exhaust memory.
pub(super) fn checked_len(shape: &[usize]) -> Result<usize, Error> {
    let count = shape.iter().try_fold(1usize, |count, &size| count.checked_mul(size));
    let count = count.filter(|&count| count <= MAX_MADE);
    count.ok_or_else(|| Error::new(format!("shape {shape:?} has over {MAX_MADE} elements")))
}

fn constant(call: &OnnxNode<'_>) -> ImportResult {
    let forms = [
        ("value", AttributeType::Tensor),
        ("value_float", AttributeType::Float),
        ("value_floats", AttributeType::Floats),
        ("value_int", AttributeType::Int),
        ("value_ints", AttributeType::Ints),
    ];
    let Some(value) = forms.into_iter().find_map(|(name, kind)| call.attribute(name, kind)) else {
        call.refuse_unread_attributes()?;
        bail!("it has no value");
    };
    known(match (&value.name[..], &value.t) {
        ("value_float", _) => HostTensor::from_vec(vec![value.f.unwrap_or(0.0)], []),
        ("value_floats", _) => HostTensor::from_vec(value.floats.clone(), [value.floats.len()]),
        ("value_int", _) => HostTensor::from_vec(vec![value.i.unwrap_or(0)], []),
        ("value_ints", _) => HostTensor::from_vec(value.ints.clone(), [value.ints.len()]),
        (_, Some(stored)) => call.scope.model.tensor(stored)?,
        (_, None) => bail!("it has no value"),
    })
}

fn constant_of_shape(call: &OnnxNode<'_>) -> ImportResult {
    let shape = sizes(&call.required(0, "shape")?)?;
    let stored = call.attribute("value", AttributeType::Tensor).and_then(|value| value.t.as_ref());
    let value = match stored {
        Some(stored) => call.scope.model.tensor(stored)?,
        None => HostTensor::from_vec(vec![0f32], [1]),
    };
    let values = value.to_f64_vec().repeat(checked_len(&shape)?);
    known(HostTensor::from_f64(values, shape, value.dtype()))
}

fn range(call: &OnnxNode<'_>) -> ImportResult {
    call.ignore(&["stash_type"]);
    let (start, limit, step) = (call.number(0)?, call.number(1)?, call.number(2)?);
    let len = checked_len(&[((limit - start) / step).ceil() as usize])?;
    let dtype = call.value(0)?.dtype();
    if len > 0 && dtype.is_float() && (start.fract() != 0.0 || step.fract() != 0.0) {
        // An engine may compute `start + i * step` or keep adding `step`. The rounding-error budget
        // of a cumulative sum allows for both.
        let start = call.x(0)?.reshape([1]);
        let steps = call.x(2)?.reshape([1]).broadcast_as([len - 1]);
        return one(Expr::cat(&[start, steps], 0).cumsum(0));
    }
    let values = (0..len).map(|i| start + i as f64 * step).collect();
    known(HostTensor::from_f64(values, [len], dtype))
}

/// Adds `len` to a negative position, and clamps the result to `low..=high`.
fn clamped(position: i64, len: usize, low: i64, high: i64) -> i64 {
    let position = if position < 0 { position.saturating_add(len as i64) } else { position };
    position.min(high).max(low)
}

fn shape(call: &OnnxNode<'_>) -> ImportResult {
    let shape = call.value(0)?.shape();
    let end = |name, default| clamped(call.int(name, default), shape.len(), 0, shape.len() as i64);
    let sizes: Vec<i64> =
        (end("start", 0)..end("end", i64::MAX)).map(|axis| shape[axis as usize] as i64).collect();
    known(HostTensor::from_vec(sizes.clone(), [sizes.len()]))
}

fn reshape(call: &OnnxNode<'_>) -> ImportResult {
    let (x, mut to, keeps_zero) = (call.x(0)?, call.required(1, "shape")?, call.flag("allowzero"));
    for (size, from) in to.iter_mut().zip(x.shape()) {
        *size = if *size == 0 && !keeps_zero { from as i64 } else { *size };
    }
    if let Some(open) = to.iter().position(|&size| size == -1) {
        to[open] = 1;
        let (count, others) = (x.shape().iter().product::<usize>(), sizes(&to)?);
        let others = others.iter().fold(1usize, |count, &size| count.saturating_mul(size));
        to[open] = count.checked_div(others).unwrap_or(0) as i64;
    }
    one(x.reshape(sizes(&to)?))
}

fn flatten(call: &OnnxNode<'_>) -> ImportResult {
    let (x, axis) = (call.x(0)?, call.int("axis", 1));
    let shape = x.shape();
    let axis = position(axis, shape.len() + usize::from(axis >= 0))?;
    one(x.reshape([shape[..axis].iter().product(), shape[axis..].iter().product::<usize>()]))
}

fn squeeze(call: &OnnxNode<'_>) -> ImportResult {
    let x = call.x(0)?;
    let shape = x.shape();
    let axes = call.integers(1, "axes")?.map(|axes| positions(&axes, shape.len())).transpose()?;
    let stays = |axis: &usize| axes.as_ref().map_or(shape[*axis] != 1, |axes| !axes.contains(axis));
    one(x.reshape(Vec::from_iter((0..shape.len()).filter(stays).map(|axis| shape[axis]))))
}

fn unsqueeze(call: &OnnxNode<'_>) -> ImportResult {
    let (x, axes) = (call.x(0)?, call.required(1, "axes")?);
    let mut axes = positions(&axes, x.shape().len() + axes.len())?;
    axes.sort_unstable();
    one(axes.into_iter().fold(x, |x, axis| x.unsqueeze(axis as isize)))
}

/// Imports `Expand`, which broadcasts both ways: a size of 1 in the target shape keeps the input's.
fn expand(call: &OnnxNode<'_>) -> ImportResult {
    let (x, wanted) = (call.x(0)?, sizes(&call.required(1, "shape")?)?);
    let mut to = [vec![1; x.shape().len().saturating_sub(wanted.len())], wanted].concat();
    for (size, from) in to.iter_mut().rev().zip(x.shape().into_iter().rev()) {
        *size = if *size == 1 { from } else { *size };
    }
    one(x.broadcast_as(to))
}

fn split(call: &OnnxNode<'_>) -> ImportResult {
    let (x, axis, parts) = (call.x(0)?, call.int("axis", 0) as isize, call.output_count());
    let (len, mut start) = (x.dim(axis), 0);
    let lens = match call.integers(1, "split")? {
        Some(lens) => sizes(&lens)?,
        None => {
            let each = len.div_ceil(parts.max(1));
            (0..parts).map(|part| each.min(len.saturating_sub(part * each))).collect()
        }
    };
    ensure!(
        lens.len() == parts
            && call.int("num_outputs", parts as i64) == parts as i64
            && lens.iter().try_fold(0usize, |sum, &len| sum.checked_add(len)) == Some(len),
        "it does not split {len} positions into its {parts} outputs"
    );
    let part = |len| {
        let part = x.narrow(axis, start, len);
        start += len;
        ImportedValue::Traced(part)
    };
    Ok(lens.into_iter().map(part).collect())
}

fn slice(call: &OnnxNode<'_>) -> ImportResult {
    let mut x = call.x(0)?;
    let (starts, ends) = (call.required(1, "starts")?, call.required(2, "ends")?);
    let axes = call.integers(3, "axes")?.unwrap_or((0..starts.len() as i64).collect());
    let steps = call.integers(4, "steps")?.unwrap_or(vec![1; starts.len()]);
    ensure!(
        [&ends, &axes, &steps].iter().all(|list| list.len() == starts.len()) && !steps.contains(&0),
        "starts {starts:?}, ends {ends:?}, axes {axes:?} and steps {steps:?} do not fit"
    );
    for (i, axis) in positions(&axes, x.shape().len())?.into_iter().enumerate() {
        let (len, step) = (x.shape()[axis], steps[i].unsigned_abs() as usize);
        let last = len as i64 - 1;
        x = if steps[i] > 0 {
            let [start, end] =
                [starts[i], ends[i]].map(|at| clamped(at, len, 0, last + 1) as usize);
            call.take(x, axis, (start..end).step_by(step))
        } else {
            let start = clamped(starts[i], len, 0, last).min(last);
            let end = clamped(ends[i], len, -1, last);
            call.take(x, axis, ((end + 1) as usize..(start + 1) as usize).rev().step_by(step))
        };
    }
    one(x)
}

fn pad(call: &OnnxNode<'_>) -> ImportResult {
    let (mut x, pads) = (call.x(0)?, call.required(1, "pads")?);
    let mode = call.text("mode", "constant");
    let value = if call.has(2) { call.number(2)? } else { call.float("value", 0.0) };
    let rank = x.shape().len();
    let axes = positions(&call.integers(3, "axes")?.unwrap_or((0..rank as i64).collect()), rank)?;
    ensure!(pads.len() == 2 * axes.len(), "pads {pads:?} do not fit axes {axes:?}");
    for (i, &axis) in axes.iter().enumerate() {
        let (sides, len) = ([pads[i], pads[axes.len() + i]], x.shape()[axis] as i64);
        let padded = len.saturating_add(sides[0]).saturating_add(sides[1]);
        let Ok(padded) = usize::try_from(padded) else {
            bail!("pads {pads:?} remove more than shape {:?} has", x.shape());
        };
        // A negative pad removes elements, and the padding at the other end must not copy those.
        let first = (-sides[0]).max(0);
        let kept = len.saturating_add(sides[1].min(0)).saturating_sub(first);
        let source: fn(i64, i64) -> i64 = match &mode[..] {
            _ if sides == [0, 0] => continue,
            "constant" => {
                let [before, after] = sides.map(|side| side.max(0) as usize);
                x = x.pad(axis as isize, before, after, value);
                x = if kept < len { x.narrow(axis as isize, first as usize, padded) } else { x };
                continue;
            }
            _ if kept <= 0 => bail!("the axis has no elements to pad with"),
            "edge" => |at, len| at.clamp(0, len - 1),
            "wrap" => i64::rem_euclid,
            "reflect" => {
                |at, len| len - 1 - (at.rem_euclid((2 * len - 2).max(1)) - (len - 1)).abs()
            }
            other => bail!("the mode `{other}` is not supported"),
        };
        let position = |at| (first + source(at - sides[0].max(0), kept)) as usize;
        x = call.take(x, axis, (0..checked_len(&[padded])? as i64).map(position));
    }
    one(x)
}

fn trilu(call: &OnnxNode<'_>) -> ImportResult {
    let (x, diagonal) = (call.x(0)?, if call.has(1) { call.number(1)? } else { 0.0 });
    let diagonal = diagonal as isize;
    one(if call.int("upper", 1) == 0 { x.tril(diagonal) } else { x.triu(diagonal) })
}

fn tile(call: &OnnxNode<'_>) -> ImportResult {
    let (x, repeats) = (call.x(0)?, sizes(&call.required(1, "repeats")?)?);
    let shape = x.shape();
    ensure!(repeats.len() == shape.len(), "repeats {repeats:?} do not fit shape {shape:?}");
    let repeat = |x: Expr, (axis, &times): (usize, &usize)| {
        let (mut repeated, mut joined) = (x.shape(), x.shape());
        repeated.insert(axis, times);
        joined[axis] = joined[axis].saturating_mul(times);
        x.unsqueeze(axis as isize).broadcast_as(repeated).reshape(joined)
    };
    one(repeats.iter().enumerate().filter(|(_, times)| **times != 1).fold(x, repeat))
}

fn eye_like(call: &OnnxNode<'_>) -> ImportResult {
    let (like, diagonal) = (call.value(0)?, call.int("k", 0));
    let [rows, columns] = like.shape()[..] else { bail!("its input is not a matrix") };
    let dtype = tensor::dtype(call.int("dtype", tensor::code(like.dtype())?.into()) as i32)?;
    let is_set =
        |flat: usize| f64::from((flat % columns) as i64 - (flat / columns) as i64 == diagonal);
    known(HostTensor::from_f64((0..rows * columns).map(is_set).collect(), [rows, columns], dtype))
}

/// Imports `DepthToSpace` if `to_space`, and otherwise `SpaceToDepth`. Both move square blocks of
/// pixels between the image and its channels.
fn shuffle(call: &OnnxNode<'_>, to_space: bool) -> ImportResult {
    let (x, side) = (call.x(0)?, sizes(&[call.int("blocksize", 1).max(1)])?[0]);
    let [n, c, h, w] = x.shape()[..] else { bail!("its input must have four axes") };
    let (square, is_by_channel) = (side.saturating_mul(side), call.text("mode", "DCR") == "CRD");
    if to_space {
        let blocks = match is_by_channel {
            true => x.reshape([n, c / square, side, side, h, w]).permute([0, 1, 4, 2, 5, 3]),
            false => x.reshape([n, side, side, c / square, h, w]).permute([0, 3, 4, 1, 5, 2]),
        };
        return one(blocks.reshape([n, c / square, h * side, w * side]));
    }
    let order = if is_by_channel { [0, 1, 3, 5, 2, 4] } else { [0, 3, 5, 1, 2, 4] };
    let blocks = x.reshape([n, c, h / side, side, w / side, side]).permute(order);
    one(blocks.reshape([n, c * square, h / side, w / side]))
}
