//! Convolution and pooling.

use super::Operator;
use super::call::{Call, one, wide};
use super::scope::Value;
use crate::tensor::sizes;
use tensor_parity::{Conv, Error, Expr, Pool};

pub(super) fn find(name: &str) -> Option<Operator> {
    Some(match name {
        "Conv" => conv,
        "MaxPool" => max_pool,
        "AveragePool" => average_pool,
        "GlobalMaxPool" => |call| global(call.x(0)?, Expr::max),
        "GlobalAveragePool" => |call| global(call.x(0)?, Expr::mean),
        _ => return None,
    })
}

/// How a window slides along one axis.
#[derive(Clone, Copy)]
struct Slide {
    len: usize,
    size: usize,
    stride: usize,
    dilation: usize,
    before: usize,
    after: usize,
    /// How many places the window has. With `ceil_mode`, the last may reach beyond the padding.
    places: usize,
}

impl Slide {
    /// A slide for each axis of `x` after its batch and its channels.
    fn all(call: &Call<'_>, x: Expr, kernel: Vec<usize>) -> Result<Vec<Self>, Error> {
        let (shape, rank) = (x.shape(), kernel.len());
        ensure!(shape.len() == rank + 2, "a window of {kernel:?} does not fit shape {shape:?}");
        let list = |name, len, default| {
            let list = call.ints(name).map_or(Ok(vec![default; len]), |list| sizes(&list))?;
            let fits = |&value: &usize| (default..1 << 31).contains(&value);
            ensure!(list.len() == len && list.iter().all(fits), "its {name} are {list:?}");
            Ok(list)
        };
        let (strides, dilations) = (list("strides", rank, 1)?, list("dilations", rank, 1)?);
        let (pads, auto_pad) = (list("pads", 2 * rank, 0)?, call.text("auto_pad", "NOTSET"));
        let rounds_up = call.flag("ceil_mode") && auto_pad == "NOTSET";
        let slide = |axis: usize| {
            let (len, size, stride, dilation) =
                (shape[axis + 2], kernel[axis], strides[axis], dilations[axis]);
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
            let starts_outside = rounds_up && room / stride * stride >= before + len;
            let places = room / stride + usize::from(!starts_outside);
            Ok(Self { len, size, stride, dilation, before, after, places })
        };
        (0..rank).map(slide).collect()
    }

    /// The positions under the window at one place, counted from the start of the padding.
    fn taps(self, place: usize) -> impl Iterator<Item = usize> {
        (0..self.size).map(move |tap| place * self.stride + tap * self.dilation)
    }

    /// `x` with its `axis` split in two: the window's places, and its taps.
    fn windows(self, call: &Call<'_>, x: Expr, axis: usize, fill: f64) -> Expr {
        let padded = x.pad(axis as isize, self.before, self.after + self.stride, fill);
        let mut shape = x.shape();
        shape.splice(axis..=axis, [self.places, self.size]);
        call.take(padded, axis, (0..self.places).flat_map(|place| self.taps(place))).reshape(shape)
    }

    /// The same pooling as one of our operations, if it is one.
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

fn conv(call: &Call<'_>) -> Result<Vec<Value>, Error> {
    let (mut x, weight, bias) = (call.x(0)?, call.x(1)?, call.optional(2)?);
    let kernel: Vec<usize> = weight.shape().into_iter().skip(2).collect();
    if let Some(stated) = call.ints("kernel_shape") {
        ensure!(
            sizes(&stated)? == kernel,
            "its kernel_shape is {stated:?}, but its weight's {kernel:?}"
        );
    }
    let slides = Slide::all(call, x, kernel)?;
    for (axis, slide) in (2..).zip(&slides).filter(|(_, slide)| slide.before != slide.after) {
        let shared = slide.before.min(slide.after);
        x = x.pad(axis, slide.before - shared, slide.after - shared, 0.0);
    }
    let sides =
        |of: fn(&Slide) -> usize, neutral| [of(&slides[0]), slides.get(1).map_or(neutral, of)];
    ensure!(
        matches!(slides.len(), 1 | 2),
        "a convolution over {} axes is not supported",
        slides.len()
    );
    let options = Conv::new()
        .stride(sides(|slide| slide.stride, 1))
        .dilation(sides(|slide| slide.dilation, 1))
        .padding(sides(|slide| slide.before.min(slide.after), 0))
        .groups(call.int("group", 1).try_into().unwrap_or(0));
    one(match slides.len() {
        1 => x.unsqueeze(-1).conv2d(weight.unsqueeze(-1), bias, options).squeeze(-1),
        _ => x.conv2d(weight, bias, options),
    })
}

fn pool_slides(call: &Call<'_>, x: Expr) -> Result<Vec<Slide>, Error> {
    Slide::all(call, x, sizes(&call.ints("kernel_shape").unwrap_or_default())?)
}

fn max_pool(call: &Call<'_>) -> Result<Vec<Value>, Error> {
    call.ignore(&["storage_order"]);
    let x = call.x(0)?;
    let slides = pool_slides(call, x)?;
    let along = |x, (axis, slide): (usize, &Slide)| {
        slide.windows(call, x, axis, f64::NEG_INFINITY).max(axis as isize + 1)
    };
    one(Slide::pool(&slides)
        .map_or_else(|| (2..).zip(&slides).fold(x, along), |pool| x.max_pool2d(pool)))
}

fn average_pool(call: &Call<'_>) -> Result<Vec<Value>, Error> {
    let (x, counts_padding) = (call.x(0)?, call.flag("count_include_pad"));
    let slides = pool_slides(call, x)?;
    let has_whole_windows = counts_padding || slides.iter().all(|slide| slide.before == 0);
    if let Some(pool) = Slide::pool(&slides).filter(|_| has_whole_windows) {
        return one(x.avg_pool2d(pool));
    }
    let along = |x: Expr, (axis, slide): (usize, &Slide)| {
        // By ONNX's own tests, what `ceil_mode` adds beyond the padding counts as padding.
        let counted = match counts_padding {
            true => 0..usize::MAX,
            false => slide.before..slide.before + slide.len,
        };
        let count = |place| slide.taps(place).filter(|tap| counted.contains(tap)).count() as i64;
        let counts = call.scope.integers(&Vec::from_iter((0..slide.places).map(count)));
        let counts = (axis + 1..x.shape().len()).fold(counts, |counts, _| counts.unsqueeze(-1));
        slide.windows(call, x, axis, 0.0).sum(axis as isize + 1) / counts
    };
    one((2..).zip(&slides).fold(wide(x), along).to_dtype(x.dtype()))
}

fn global(x: Expr, of_line: fn(Expr, isize) -> Expr) -> Result<Vec<Value>, Error> {
    let y = of_line(x.flatten(2), -1);
    one((2..x.shape().len()).fold(y, |y, _| y.unsqueeze(-1)))
}
