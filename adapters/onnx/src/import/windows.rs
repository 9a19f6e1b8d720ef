//! Imports convolution and pooling, with any number of spatial axes.

use super::call::{OnnxNode, along, float, one, upcast};
use super::{ImportFn, ImportResult};
use crate::tensor::sizes;
use tensor_parity::{Conv, Error, Expr, Pool};

pub(super) fn find(name: &str) -> Option<ImportFn> {
    Some(match name {
        "Conv" => |call| one(convolved(call, call.x(0)?, call.x(1)?, call.optional(2)?)?),
        "ConvTranspose" => conv_transpose,
        "MaxPool" => max_pool,
        "AveragePool" => average_pool,
        "GlobalMaxPool" => |call| global(call.x(0)?, Expr::max),
        "GlobalAveragePool" => |call| global(call.x(0)?, Expr::mean),
        _ => return None,
    })
}

/// How a convolution or pooling window slides along one spatial axis.
#[derive(Clone, Copy)]
struct WindowAxis {
    /// The input's size along the axis, without padding.
    len: usize,
    /// The number of taps: the input elements that one window reads along the axis.
    size: usize,
    stride: usize,
    dilation: usize,
    /// The padding before the input; `after` is the padding after it.
    before: usize,
    after: usize,
    /// The number of window positions, which is the output's size. With `ceil_mode`, the last
    /// window may reach beyond the padding.
    places: usize,
}

impl WindowAxis {
    /// Reads the node's window attributes for each spatial axis of `x`, that is from axis 2 on.
    fn all(call: &OnnxNode<'_>, x: Expr, kernel: Vec<usize>) -> Result<Vec<Self>, Error> {
        let (shape, rank) = (x.shape(), kernel.len());
        ensure!(shape.len() == rank + 2, "a window of {kernel:?} does not fit shape {shape:?}");
        let list = |name, len, default| list(call, name, len, default);
        let (strides, dilations) = (list("strides", rank, 1)?, list("dilations", rank, 1)?);
        let (pads, auto_pad) = (list("pads", 2 * rank, 0)?, call.text("auto_pad", "NOTSET"));
        let rounds_up = call.flag("ceil_mode") && auto_pad == "NOTSET";
        let slide = |axis: usize| {
            let (len, size) = (shape[axis + 2], kernel[axis]);
            let (stride, dilation) = (strides[axis], dilations[axis]);
            let reach = size.saturating_sub(1).saturating_mul(dilation).saturating_add(1);
            let same = (len.saturating_sub(1) / stride * stride + reach).saturating_sub(len);
            let (before, after) = match &auto_pad[..] {
                "NOTSET" => (pads[axis], pads[rank + axis]),
                "VALID" => (0, 0),
                "SAME_UPPER" => (same / 2, same.div_ceil(2)),
                "SAME_LOWER" => (same.div_ceil(2), same / 2),
                other => bail!("`auto_pad = {other}` is not supported"),
            };
            let slack = if rounds_up { stride - 1 } else { 0 };
            let Some(room) = (before + len + after + slack).checked_sub(reach) else {
                bail!("a window of {kernel:?} does not fit shape {shape:?}");
            };
            // `ceil_mode` drops a last window that would start beyond the end of the input.
            let starts_outside = rounds_up && room / stride * stride >= before + len;
            let places = room / stride + usize::from(!starts_outside);
            Ok(Self { len, size, stride, dilation, before, after, places })
        };
        (0..rank).map(slide).collect()
    }

    /// The indices into the padded input that window number `place` reads.
    fn taps(self, place: usize) -> impl Iterator<Item = usize> {
        (0..self.size).map(move |tap| place * self.stride + tap * self.dilation)
    }

    /// Unfolds `axis` of `x` into two axes: the window's position (`places`) and the element within
    /// the window (`size`). `fill` is the padding value.
    fn windows(self, call: &OnnxNode<'_>, x: Expr, axis: usize, fill: f64) -> Expr {
        let padded = x.pad(axis as isize, self.before, self.after + self.stride, fill);
        let mut shape = x.shape();
        shape.splice(axis..=axis, [self.places, self.size]);
        call.take(padded, axis, (0..self.places).flat_map(|place| self.taps(place))).reshape(shape)
    }

    /// The options of the graph's own 2D pooling operation, if it can express these windows.
    fn pool(slides: &[Self]) -> Option<Pool> {
        let is_plain = |slide: &Self| {
            let Self { len, size, stride, dilation, before, after, places } = *slide;
            let fitting = (before + len + after).checked_sub(size).map(|room| room / stride + 1);
            dilation == 1 && before == after && before <= size / 2 && fitting == Some(places)
        };
        let both = <[Self; 2]>::try_from(slides).ok().filter(|both| both.iter().all(is_plain))?;
        let pool = Pool::new(both.map(|slide| slide.size)).stride(both.map(|slide| slide.stride));
        Some(pool.padding(both.map(|slide| slide.before)))
    }
}

/// The kernel's spatial sizes, from `weight`. The attribute `kernel_shape` must agree.
fn kernel(call: &OnnxNode<'_>, weight: Expr) -> Result<Vec<usize>, Error> {
    let kernel: Vec<usize> = weight.shape().into_iter().skip(2).collect();
    if let Some(stated) = call.ints("kernel_shape") {
        let agrees = sizes(&stated)? == kernel;
        ensure!(agrees, "its kernel_shape is {stated:?}, but its weight's {kernel:?}");
    }
    Ok(kernel)
}

fn groups(call: &OnnxNode<'_>) -> usize {
    call.int("group", 1).try_into().unwrap_or(0)
}

pub(super) fn convolved(
    call: &OnnxNode<'_>,
    x: Expr,
    weight: Expr,
    bias: Option<Expr>,
) -> Result<Expr, Error> {
    convolve_nd(call, x, weight, bias, &WindowAxis::all(call, x, kernel(call, weight)?)?)
}

/// Convolves over any number of spatial axes with `conv2d`, the graph's only convolution.
fn convolve_nd(
    call: &OnnxNode<'_>,
    mut x: Expr,
    weight: Expr,
    bias: Option<Expr>,
    slides: &[WindowAxis],
) -> Result<Expr, Error> {
    let [first, rest @ ..] = slides else { bail!("its window has no axis") };
    if rest.len() > 1 {
        // Remove the first spatial axis: unfold it, and merge the elements of a window into the
        // channels and the window positions into the batch.
        let (shape, kernel) = (x.shape(), weight.shape());
        let order = Vec::from_iter([0, 2, 1].into_iter().chain(3..=shape.len() as isize));
        let planes = [&[shape[0] * first.places, shape[1] * first.size], &shape[3..]].concat();
        let x = first.windows(call, x, 2, 0.0).permute(&order).reshape(planes);
        let weight = weight.reshape([&[kernel[0], kernel[1] * kernel[2]], &kernel[3..]].concat());
        let y = convolve_nd(call, x, weight, bias, rest)?;
        let unmerged = [&[shape[0], first.places], &y.shape()[1..]].concat();
        return Ok(y.reshape(unmerged).transpose(1, 2));
    }
    // `conv2d` pads both ends alike, so any excess at one end is padded here.
    for (axis, slide) in (2..).zip(slides).filter(|(_, slide)| slide.before != slide.after) {
        let shared = slide.before.min(slide.after);
        x = x.pad(axis, slide.before - shared, slide.after - shared, 0.0);
    }
    let pair =
        |get: fn(&WindowAxis) -> usize, neutral| [get(first), rest.first().map_or(neutral, get)];
    let options = Conv::new()
        .stride(pair(|slide| slide.stride, 1))
        .dilation(pair(|slide| slide.dilation, 1))
        .padding(pair(|slide| slide.before.min(slide.after), 0))
        .groups(groups(call));
    Ok(match rest {
        [] => x.unsqueeze(-1).conv2d(weight.unsqueeze(-1), bias, options).squeeze(-1),
        _ => x.conv2d(weight, bias, options),
    })
}

/// Imports `ConvTranspose` as a convolution with the flipped weight, on an input that has
/// `stride - 1` zeros inserted between its elements.
fn conv_transpose(call: &OnnxNode<'_>) -> ImportResult {
    let (mut x, mut weight) = (call.x(0)?, call.x(1)?);
    let (kernel, groups) = (kernel(call, weight)?, groups(call).max(1));
    let auto_pad = call.text("auto_pad", "NOTSET");
    let rank = kernel.len();
    let (strides, dilations) = (list(call, "strides", rank, 1)?, list(call, "dilations", rank, 1)?);
    let (pads, extra) = (list(call, "pads", 2 * rank, 0)?, list(call, "output_padding", rank, 0)?);
    let (stated, mut slides) = (call.ints("output_shape"), vec![]);
    for (at, &size) in kernel.iter().enumerate() {
        let (axis, stride, dilation) = (at + 2, strides[at], dilations[at]);
        let (len, reach) = (x.dim(axis as isize), size.saturating_sub(1) * dilation);
        let full = (len.saturating_sub(1) * stride + reach + 1 + extra[at]) as i64;
        let wanted = stated.as_ref().and_then(|shape| shape.iter().rev().nth(rank - 1 - at));
        let same = auto_pad.starts_with("SAME").then_some((len * stride) as i64);
        let round_up = i64::from(auto_pad != "SAME_UPPER");
        // The number of outputs to drop at the start, and the number to keep.
        let (cut, places) = match wanted.copied().or(same) {
            Some(places) => (((full - places).max(0) + round_up) / 2, places),
            None => (pads[at] as i64, full - (pads[at] + pads[rank + at]) as i64),
        };
        let (cut, places) = (cut as usize, sizes(&[places])?[0]);
        let mut shape = x.shape();
        shape[axis] *= stride;
        let gaps = axis as isize + 1;
        let spread = x.unsqueeze(gaps).pad(gaps, 0, stride - 1, 0.0).reshape(shape);
        let after = (cut + places).saturating_sub(len * stride);
        x = spread.pad(axis as isize, reach, after, 0.0).narrow(axis as isize, cut, places + reach);
        weight = call.flip(weight, axis);
        let len = places + reach;
        slides.push(WindowAxis { len, size, stride: 1, dilation, before: 0, after: 0, places });
    }
    let (inputs, outputs) = (weight.dim(0) / groups, weight.dim(1));
    let grouped = weight.reshape([&[groups, inputs, outputs][..], &kernel].concat());
    let swapped =
        grouped.transpose(1, 2).reshape([&[groups * outputs, inputs][..], &kernel].concat());
    one(convolve_nd(call, x, swapped, call.optional(2)?, &slides)?)
}

/// Reads the attribute `name`, which lists `len` sizes such as strides. `default` fills an absent
/// list, and is also the least valid value.
fn list(call: &OnnxNode<'_>, name: &str, len: usize, default: usize) -> Result<Vec<usize>, Error> {
    let list = call.ints(name).map_or(Ok(vec![default; len]), |list| sizes(&list))?;
    let fits = |&value: &usize| (default..1 << 31).contains(&value);
    ensure!(list.len() == len && list.iter().all(fits), "its {name} {list:?} are invalid");
    Ok(list)
}

fn pool_axes(call: &OnnxNode<'_>, x: Expr) -> Result<Vec<WindowAxis>, Error> {
    WindowAxis::all(call, x, sizes(&call.ints("kernel_shape").unwrap_or_default())?)
}

fn max_pool(call: &OnnxNode<'_>) -> ImportResult {
    call.ignore(&["storage_order"]);
    let x = call.x(0)?;
    let slides = pool_axes(call, x)?;
    if let Some(pool) = WindowAxis::pool(&slides) {
        return one(x.max_pool2d(pool).to_dtype(x.dtype()));
    }
    let pool_axis = |x, (axis, slide): (usize, &WindowAxis)| {
        slide.windows(call, x, axis, f64::NEG_INFINITY).max(axis as isize + 1)
    };
    one((2..).zip(&slides).fold(float(x), pool_axis).to_dtype(x.dtype()))
}

fn average_pool(call: &OnnxNode<'_>) -> ImportResult {
    let (x, counts_padding) = (call.x(0)?, call.flag("count_include_pad"));
    let slides = pool_axes(call, x)?;
    let has_whole_windows = counts_padding || slides.iter().all(|slide| slide.before == 0);
    if let Some(pool) = WindowAxis::pool(&slides).filter(|_| has_whole_windows) {
        return one(x.avg_pool2d(pool));
    }
    let pool_axis = |x: Expr, (axis, slide): (usize, &WindowAxis)| {
        // ONNX's own tests count the part of a `ceil_mode` window beyond the padding as padding
        // too.
        let counted = match counts_padding {
            true => 0..usize::MAX,
            false => slide.before..slide.before + slide.len,
        };
        let count = |place| slide.taps(place).filter(|tap| counted.contains(tap)).count() as i64;
        let counts = call.scope.integers(&Vec::from_iter((0..slide.places).map(count)));
        let counts = along(counts, axis, x.shape().len());
        slide.windows(call, x, axis, 0.0).sum(axis as isize + 1) / counts
    };
    one((2..).zip(&slides).fold(upcast(x), pool_axis).to_dtype(x.dtype()))
}

/// Reduces over all spatial axes, which stay with size 1.
fn global(x: Expr, reduce: fn(Expr, isize) -> Expr) -> ImportResult {
    one(along(reduce(x.flatten(2), -1), 1, x.shape().len()))
}
