//! Imports the operators that take or produce indices: gathers, scatters, `OneHot` and `NonZero`.

use super::call::{OnnxNode, along, known, one, position, wrap_index};
use super::shapes::checked_len;
use super::{ImportFn, ImportResult};
use tensor_parity::{DType, Error, Expr, HostTensor};

pub(super) fn find(name: &str) -> Option<ImportFn> {
    Some(match name {
        "Gather" => |call| {
            let (x, ids, axis) = (call.x(0)?, call.x(1)?, call.int("axis", 0) as isize);
            let selected = x.index_select(wrap_index(ids, x.dim(axis)), axis);
            one(if ids.shape().is_empty() { selected.squeeze(axis) } else { selected })
        },
        "GatherElements" => |call| {
            let (x, axis) = (call.x(0)?, call.int("axis", 0) as isize);
            one(x.gather(wrap_index(call.x(1)?, x.dim(axis)), axis))
        },
        "GatherND" => gather_slices,
        "Scatter" | "ScatterElements" => |call| {
            let (x, axis) = (call.x(0)?, call.int("axis", 0) as isize);
            one(scatter(call, x, wrap_index(call.x(1)?, x.dim(axis)), call.x(2)?, axis)?)
        },
        "ScatterND" => scatter_slices,
        "OneHot" => one_hot,
        "NonZero" => non_zero,
        _ => return None,
    })
}

/// Converts each tuple along the last axis of `coordinates` to a row-major index into a tensor of
/// shape `sizes`.
fn flat(coordinates: Expr, sizes: &[usize]) -> Expr {
    let (len, mut flat) = (sizes.iter().product::<usize>(), None);
    for (at, &size) in sizes.iter().enumerate() {
        let index = wrap_index(coordinates.narrow(-1, at, 1).squeeze(-1), size);
        // An out-of-bounds coordinate must give an out-of-bounds index, and not that of another
        // element.
        let index = (index.lt(0.0) | index.ge(size as f64)).where_cond(len as f64, index);
        flat = Some(flat.map_or(index, |flat: Expr| flat * size as f64 + index));
    }
    flat.expect("there is a coordinate")
}

/// Imports `GatherND` as a gather on `x` reshaped to `[batch items, indexed slices, width]`.
fn gather_slices(call: &OnnxNode<'_>) -> ImportResult {
    let (x, coordinates) = (call.x(0)?, call.x(1)?);
    let (shape, batch) = (x.shape(), position(call.int("batch_dims", 0), x.shape().len())?);
    let sizes = shape.get(batch..batch + coordinates.dim(-1));
    let Some(sizes) = sizes.filter(|sizes| !sizes.is_empty()) else {
        bail!("coordinates of shape {:?} do not fit shape {shape:?}", coordinates.shape());
    };
    let (ids, rest) = (flat(coordinates, sizes), &shape[batch + sizes.len()..]);
    let [items, len, width] =
        [&shape[..batch], sizes, rest].map(|sizes| sizes.iter().product::<usize>());
    let each = ids.shape()[batch..].iter().product();
    let in_rows = ids.reshape([items, each, 1]).broadcast_as([items, each, width]);
    one(x.reshape([items, len, width]).gather(in_rows, 1).reshape([&ids.shape(), rest].concat()))
}

fn scatter(call: &OnnxNode<'_>, x: Expr, ids: Expr, src: Expr, axis: isize) -> Result<Expr, Error> {
    match &call.text("reduction", "none")[..] {
        "none" => Ok(x.scatter(ids, src, axis)),
        "add" => Ok(x.scatter_add(ids, src, axis)),
        other => bail!("the reduction `{other}` is not supported"),
    }
}

/// Imports `ScatterND` as a scatter on `x` reshaped to `[indexed slices, width]`.
fn scatter_slices(call: &OnnxNode<'_>) -> ImportResult {
    let (x, coordinates) = (call.x(0)?, call.x(1)?);
    let shape = x.shape();
    let Some((sizes @ [_, ..], rest)) = shape.split_at_checked(coordinates.dim(-1)) else {
        bail!("coordinates of shape {:?} do not fit shape {shape:?}", coordinates.shape());
    };
    let ids = flat(coordinates, sizes);
    let [len, count, width] =
        [sizes, &ids.shape(), rest].map(|sizes| sizes.iter().product::<usize>());
    let in_rows = ids.reshape([count, 1]).broadcast_as([count, width]);
    let (x, src) = (x.reshape([len, width]), call.x(2)?.reshape([count, width]));
    one(scatter(call, x, in_rows, src, 0)?.reshape(shape))
}

fn one_hot(call: &OnnxNode<'_>) -> ImportResult {
    let (ids, depth, values) = (call.x(0)?, checked_len(&[call.number(1)? as usize])?, call.x(2)?);
    let rank = ids.shape().len() + 1;
    let axis = position(call.int("axis", -1), rank)?;
    let ids = wrap_index(ids, depth).unsqueeze(axis as isize);
    let is_set = ids.eq(along(call.scope.g.arange(depth), axis, rank));
    one(is_set.where_cond(values.narrow(0, 1, 1), values.narrow(0, 0, 1)))
}

/// Imports `NonZero`. The output's shape depends on the input's values, so those must be known at
/// import time.
fn non_zero(call: &OnnxNode<'_>) -> ImportResult {
    let x = call.known(0)?;
    let is_set: Vec<bool> = x.to_dtype(DType::Bool).to_vec();
    let set = Vec::from_iter((0..is_set.len()).filter(|&flat| is_set[flat]));
    let coordinates = x.shape().iter().enumerate().flat_map(|(axis, size)| {
        let stride: usize = x.shape()[axis + 1..].iter().product();
        set.iter().map(move |flat| (flat / stride % size) as i64)
    });
    known(HostTensor::from_vec(coordinates.collect(), [x.shape().len(), set.len()]))
}
