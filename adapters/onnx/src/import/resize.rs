//! Imports `Resize` and `Upsample`, one axis at a time.
//!
//! Each output position maps to a coordinate in the input. An engine computes that coordinate with
//! rounding errors, mostly because it has rounded the scale to f32. The graph models those errors,
//! so that the budget allows for them.

use super::call::{OnnxNode, along, one, positions, upcast};
use super::shapes::checked_len;
use super::{ImportFn, ImportResult};
use crate::proto::AttributeType;
use tensor_parity::{DType, Error, Expr, HostTensor};

pub(super) fn find(name: &str) -> Option<ImportFn> {
    matches!(name, "Resize" | "Upsample").then_some(resize)
}

/// The number of ways to compute an input coordinate that [`ResizedAxis::formulas`] tries.
const FORMULAS: usize = 8;

/// To undo its rounding errors, ONNX Runtime treats a coordinate within this distance of the
/// midpoint of two inputs as exactly halfway.
const TIE_MARGIN: f64 = 1e-6;

/// An axis that is resized from `from` to `to` elements.
#[derive(Clone, Copy)]
struct ResizedAxis {
    axis: usize,
    from: usize,
    to: usize,
    /// The scale as `[numerator, denominator]`. It stays a fraction because rounding it could make
    /// an output read the neighbouring input element.
    scale: [f64; 2],
    /// The start and end of ONNX's region of interest (`roi`), as fractions of the axis.
    part: [f64; 2],
}

fn resize(call: &OnnxNode<'_>) -> ImportResult {
    let x = call.x(0)?;
    let mode = call.text("mode", "nearest");
    let is_old = call.opset() < 11;
    let rounding = call.text("nearest_mode", if is_old { "floor" } else { "round_prefer_floor" });
    let default_mapping = if is_old { "asymmetric" } else { "half_pixel" };
    let mapping = call.text("coordinate_transformation_mode", default_mapping);
    call.ignore(&["antialias", "cubic_coeff_a", "exclude_outside", "extrapolation_value"]);
    let mut y = if mode == "nearest" { x } else { upcast(x) };
    // For each cropped axis, a mask of the outputs whose coordinate lies inside the input.
    let mut inside = vec![];
    for resized in resized_axes(call, &x.shape())? {
        let source = resized.source(&mapping)?;
        if (0..resized.to).all(|at| source.apply(at) == at as f64) && resized.to == resized.from {
            continue;
        }
        y = match &mode[..] {
            "nearest" => resized.nearest(call, y, source, &rounding)?,
            "linear" | "cubic" => resized.interpolated(call, y, source, mode == "cubic")?,
            other => bail!("the mode `{other}` is not supported"),
        };
        if mapping == "tf_crop_and_resize" {
            let bounds = 0.0..=resized.from as f64 - 1.0;
            let flags = (0..resized.to).map(|at| bounds.contains(&source.apply(at))).collect();
            let mask = call.scope.helper(HostTensor::from_vec(flags, [resized.to]));
            inside.push(along(mask, resized.axis, x.shape().len()));
        }
    }
    for mask in inside {
        y = mask.where_cond(y, call.float("extrapolation_value", 0.0));
    }
    let dtype = x.dtype();
    ensure!(y.dtype().is_float() == dtype.is_float(), "interpolating {dtype} is not supported");
    one(y.to_dtype(dtype))
}

/// Reads the scale, output size and region of interest of each axis that the node resizes.
fn resized_axes(call: &OnnxNode<'_>, shape: &[usize]) -> Result<Vec<ResizedAxis>, Error> {
    let list = |position| {
        Ok::<_, Error>(if call.has(position) { call.known(position)?.to_f64_vec() } else { vec![] })
    };
    let axes =
        positions(&call.ints("axes").unwrap_or((0..shape.len() as i64).collect()), shape.len())?;
    let (part, scales, sizes) = match call.attribute("scales", AttributeType::Floats) {
        Some(scales) => (vec![], scales.floats.iter().map(|&scale| scale.into()).collect(), vec![]),
        None if call.opset() < 11 => (vec![], list(1)?, vec![]),
        None => (list(1)?, list(2)?, list(3)?),
    };
    ensure!(
        scales.len() + sizes.len() == axes.len() && (scales.is_empty() || sizes.is_empty()),
        "it needs a scale or a size for each of axes {axes:?}"
    );
    let ratios = sizes.iter().zip(&axes).map(|(&size, &axis)| [size, shape[axis] as f64]);
    let by_value = |a: &[f64; 2], b: &[f64; 2]| (a[0] / a[1]).total_cmp(&(b[0] / b[1]));
    let common = match &call.text("keep_aspect_ratio_policy", "stretch")[..] {
        "stretch" => None,
        "not_larger" => ratios.min_by(by_value),
        "not_smaller" => ratios.max_by(by_value),
        other => bail!("the policy `{other}` is not supported"),
    };
    let resized = |(at, &axis): (usize, &usize)| {
        let from = shape[axis] as f64;
        let has_part = part.len() == 2 * axes.len();
        let part = if has_part { [part[at], part[axes.len() + at]] } else { [0.0, 1.0] };
        let (scale, to) = match (common, sizes.get(at)) {
            (Some(scale), _) => (scale, (from * scale[0] / scale[1]).round()),
            (None, Some(&size)) => ([size, from], size),
            // Engines compute the output size in f32.
            (None, None) => ([scales[at], 1.0], f64::from((from * scales[at]) as f32).floor()),
        };
        ensure!(from > 0.0 && scale[0] > 0.0, "an axis of {from} cannot be resized to {to}");
        Ok(ResizedAxis { axis, from: shape[axis], to: checked_len(&[to as usize])?, scale, part })
    };
    axes.iter().enumerate().map(resized).collect()
}

/// The map from an output position to its coordinate in the input:
/// `(position + before) * times / over + after`.
#[derive(Clone, Copy)]
struct SourceCoordinate {
    before: f64,
    times: f64,
    over: f64,
    after: f64,
    /// True for `half_pixel_symmetric`, where `after` has a term that centres the output. An engine
    /// computes that term from the rounded scale, so it has an error too.
    is_centred: bool,
}

impl SourceCoordinate {
    fn apply(self, position: usize) -> f64 {
        (position as f64 + self.before) * self.times / self.over + self.after
    }
}

impl ResizedAxis {
    /// The coordinate map for a value of the attribute `coordinate_transformation_mode`.
    fn source(self, mapping: &str) -> Result<SourceCoordinate, Error> {
        let ([over, times], from, [start, end]) = (self.scale, self.from as f64, self.part);
        let (wide, last) = (from * over / times, from - 1.0);
        let centres = SourceCoordinate { before: 0.5, times, over, after: -0.5, is_centred: false };
        let fixed =
            |after| SourceCoordinate { before: 0.0, times: 0.0, over: 1.0, after, ..centres };
        Ok(match mapping {
            "pytorch_half_pixel" | "align_corners" if self.to == 1 => fixed(0.0),
            "half_pixel" | "pytorch_half_pixel" => centres,
            "half_pixel_symmetric" => {
                let after = from / 2.0 * (1.0 - self.to as f64 / wide) - 0.5;
                SourceCoordinate { after, is_centred: true, ..centres }
            }
            "tf_half_pixel_for_nn" => SourceCoordinate { after: 0.0, ..centres },
            "asymmetric" => SourceCoordinate { times, over, ..fixed(0.0) },
            "align_corners" => {
                SourceCoordinate { times: last, over: self.to as f64 - 1.0, ..fixed(0.0) }
            }
            "tf_crop_and_resize" if self.to == 1 => fixed((start + end) / 2.0 * last),
            "tf_crop_and_resize" => {
                let times = (end - start) * last;
                SourceCoordinate { times, over: wide - 1.0, ..fixed(start * last) }
            }
            other => bail!("the mapping `{other}` is not supported"),
        })
    }

    /// Converts a whole-numbered coordinate to an index, clamped to the input's bounds.
    fn clamped(self, place: f64) -> usize {
        (place as usize).min(self.from - 1)
    }

    /// True if the scale and the step between input coordinates are both powers of two, so that a
    /// coordinate is exact however an engine computes it. With `align_corners` or a crop, the step
    /// is not the scale's reciprocal.
    fn has_exact_scale(self, source: SourceCoordinate) -> bool {
        let factors = [self.scale[0] / self.scale[1], source.times / source.over];
        factors.iter().all(|&factor| factor.log2().round().exp2() == factor)
    }

    /// The input coordinates of all output positions, with the rounding errors that an engine may
    /// have.
    fn coordinates(self, call: &OnnxNode<'_>, source: SourceCoordinate, dtype: DType) -> Expr {
        let positions = call.scope.g.arange(self.to).to_dtype(dtype);
        let scaled = (positions + source.before) * source.times / source.over;
        if self.has_exact_scale(source) {
            return scaled + source.after;
        }
        let ones = rounded_ones(call, 2, dtype);
        let places = scaled * ones.narrow(0, 0, 1) + source.after;
        match source.is_centred {
            true => places + (1.0 - ones.narrow(0, 1, 1)) * (self.from as f64 / 2.0),
            false => places,
        }
    }

    /// The input coordinate of one output position: first in f64, then by each formula that an
    /// engine may use in f32.
    ///
    /// An engine may divide by the scale, multiply by the scale's reciprocal or by the ratio of the
    /// sizes, or divide last. It may use an FMA, or compute in f64 from the f32 scale and round at
    /// the end.
    fn formulas(self, source: SourceCoordinate, position: usize) -> [f64; FORMULAS] {
        let (start, from) = ((position as f64 + source.before) as f32, self.from as f32);
        let (times, over) = (source.times as f32, source.over as f32);
        let (scale, ratio) = (over / times, times / over);
        let wide_after = match source.is_centred {
            true => f64::from(from / 2.0 * (1.0 - self.to as f32 / (from * scale))) - 0.5,
            false => source.after,
        };
        let (after, wide) = (wide_after as f32, f64::from(start) / f64::from(scale) + wide_after);
        [
            source.apply(position),
            (start / scale + after).into(),
            (start * scale.recip() + after).into(),
            (start * ratio + after).into(),
            (start * times / over + after).into(),
            start.mul_add(scale.recip(), after).into(),
            start.mul_add(ratio, after).into(),
            (wide as f32).into(),
        ]
    }

    /// Resizes this axis of `x` in the mode `nearest`. `rounding` is the attribute `nearest_mode`.
    fn nearest(
        self,
        call: &OnnxNode<'_>,
        x: Expr,
        source: SourceCoordinate,
        rounding: &str,
    ) -> Result<Expr, Error> {
        let round: fn(f64, f64) -> f64 = match rounding {
            "round_prefer_floor" => |place, margin| (place - 0.5 - margin).ceil(),
            "round_prefer_ceil" => |place, margin| (place + 0.5 + margin).floor(),
            "floor" => |place, _| place.floor(),
            "ceil" => |place, _| place.ceil(),
            other => bail!("the rounding `{other}` is not supported"),
        };
        let places = Vec::from_iter((0..self.to).map(|at| self.formulas(source, at)));
        let mut choices: Vec<Vec<usize>> = vec![];
        for margin in [0.0, TIE_MARGIN] {
            for formula in 0..FORMULAS {
                let rounded = places.iter().map(|place| round(place[formula], margin));
                let ids = Vec::from_iter(rounded.map(|place| self.clamped(place)));
                if !choices.contains(&ids) {
                    choices.push(ids);
                }
            }
        }
        if let [ids] = &choices[..] {
            return Ok(call.take(x, self.axis, ids.iter().copied()));
        }
        // The formulas for the coordinate disagree on some index, and a correct engine may follow
        // any of them. So choose by an argmax over values that are equal within rounding: the judge
        // then tries each choice, and accepts any that fits. An engine uses one formula for the
        // whole axis, so one argmax is enough. The f64 and eager references take the first choice.
        let chosen = rounded_ones(call, choices.len(), DType::F32).argmax_keepdim(0);
        let table =
            call.scope.integers(&Vec::from_iter(choices.iter().flatten().map(|&id| id as i64)));
        let ids = table.reshape([choices.len(), self.to]).index_select(chosen, 0).squeeze(0);
        Ok(x.index_select(ids, self.axis as isize))
    }

    /// Resizes this axis of `x` by linear or cubic interpolation. Each output is a weighted sum of
    /// the inputs around its coordinate, which are its taps.
    fn interpolated(
        self,
        call: &OnnxNode<'_>,
        x: Expr,
        source: SourceCoordinate,
        is_cubic: bool,
    ) -> Result<Expr, Error> {
        let scale =
            if call.flag("antialias") { (self.scale[0] / self.scale[1]).min(1.0) } else { 1.0 };
        // The number of input elements (taps) that an output reads on each side of its coordinate.
        let radius = if is_cubic { 2.0 } else { 1.0 } / scale;
        let reach = checked_len(&[radius.ceil() as usize, 2, self.to])? / (2 * self.to).max(1);
        // If rounding moves a coordinate across a whole number, the next input beyond the window
        // gets a tiny weight, so that input is read too. The cubic kernel does not need it, since
        // its slope is zero at the edge of the window.
        let has_outer_tap = !is_cubic && !self.has_exact_scale(source);
        let tap_count = 2 * reach + usize::from(has_outer_tap);
        let taps_of = |at| {
            let (place, reach) = (source.apply(at), reach as f64);
            let first = place.floor() + 1.0 - reach;
            let outer = if place - place.floor() < 0.5 { first - 1.0 } else { first + 2.0 * reach };
            let inner = (0..2 * reach as usize).map(move |tap| first + tap as f64);
            inner.chain(has_outer_tap.then_some(outer))
        };
        let places: Vec<f64> = (0..self.to).flat_map(taps_of).collect();
        let taps = HostTensor::from_f64(places.clone(), [self.to, tap_count], x.dtype());
        let taps = call.scope.helper(taps);
        let wanted = self.coordinates(call, source, x.dtype());
        let distance = (wanted.unsqueeze(1) - taps).abs() * scale;
        let mut weights = match is_cubic {
            true => cubic(distance, call.float("cubic_coeff_a", -0.75)),
            false => (1.0 - distance).relu(),
        };
        if call.flag("exclude_outside") {
            weights = (taps.ge(0.0) & taps.lt(self.from as f64)).where_cond(weights, 0.0);
        }
        if call.flag("exclude_outside") || scale < 1.0 {
            weights = weights / weights.sum_keepdim(1);
        }
        // An engine may multiply the weights of all axes together before it sums, so the error
        // budget has to allow for a rounding even of an exact weight.
        weights = weights * rounded_ones(call, 1, x.dtype());
        let (mut shape, tap_axis) = (x.shape(), self.axis + 1);
        shape.splice(self.axis..=self.axis, [self.to, tap_count]);
        let ids = places.into_iter().map(|place| self.clamped(place));
        let mut neighbours = call.take(x, self.axis, ids).reshape(&shape);
        if has_outer_tap {
            // The extra input beyond the window has the exact weight 0. Zero an Inf or NaN there,
            // or the output would be NaN.
            let is_inner = call.positions_along(neighbours, tap_axis).lt((2 * reach) as f64);
            neighbours =
                (is_inner | neighbours.abs().lt(f64::INFINITY)).where_cond(neighbours, 0.0);
        }
        Ok((neighbours * along(weights, tap_axis, shape.len())).sum(tap_axis as isize))
    }
}

/// `count` values that are exactly 1, but to each of which the error budget gives the error of a
/// few roundings. Multiplying by one widens the tolerance without changing the reference result.
fn rounded_ones(call: &OnnxNode<'_>, count: usize, dtype: DType) -> Expr {
    // Dividing a power of two by 3 rounds, and multiplying by 3 rounds back. The powers differ so
    // that their errors are independent: the error budget may give equal values equal errors.
    let powers = (0..count).map(|exponent| f64::from(1 << exponent)).collect();
    let powers = call.scope.helper(HostTensor::from_f64(powers, [count], dtype));
    powers / 3.0 * 3.0 / powers
}

/// Keys' cubic convolution kernel. Its two pieces are clamped and added. Selecting one by a
/// comparison would make the judge try both branches wherever the distance is within rounding of 1.
fn cubic(distance: Expr, a: f64) -> Expr {
    let (near, far) = (distance.minimum(1.0), distance.clamp(1.0, 2.0));
    (near * (a + 2.0) - (a + 3.0)) * near * near
        + 1.0
        + (((far * a - 5.0 * a) * far + 8.0 * a) * far - 4.0 * a)
}
