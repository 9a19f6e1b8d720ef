//! Resizing, one axis after another.

use super::Operator;
use super::call::{Call, along, one, positions, wide};
use super::scope::Value;
use super::shapes::made;
use crate::proto::Kind;
use tensor_parity::{Error, Expr, HostTensor};

pub(super) fn find(name: &str) -> Option<Operator> {
    matches!(name, "Resize" | "Upsample").then_some(resize)
}

/// An axis of `from` positions that becomes one of `to`.
#[derive(Clone, Copy)]
struct Stretch {
    axis: usize,
    from: usize,
    to: usize,
    /// A fraction, so that a ratio of sizes puts no position on the wrong side of a tie.
    scale: [f64; 2],
    /// The part of the axis that is resized, in shares of it.
    part: [f64; 2],
}

fn resize(call: &Call<'_>) -> Result<Vec<Value>, Error> {
    let x = call.x(0)?;
    let (mode, rounding) = (
        call.text("mode", "nearest"),
        call.text("nearest_mode", if call.opset() < 11 { "floor" } else { "round_prefer_floor" }),
    );
    let mapping = call.text(
        "coordinate_transformation_mode",
        if call.opset() < 11 { "asymmetric" } else { "half_pixel" },
    );
    call.ignore(&["antialias", "cubic_coeff_a", "exclude_outside", "extrapolation_value"]);
    let mut y = if mode == "nearest" { x } else { wide(x) };
    let mut inside = vec![];
    for stretch in stretches(call, &x.shape())? {
        let source = stretch.source(&mapping)?;
        if (0..stretch.to).all(|at| source.of(at) == at as f64) && stretch.to == stretch.from {
            continue;
        }
        y = match &mode[..] {
            "nearest" => stretch.nearest(call, y, source, &rounding)?,
            "linear" | "cubic" => stretch.interpolated(call, y, source, mode == "cubic")?,
            other => bail!("the mode `{other}` is not supported"),
        };
        if mapping == "tf_crop_and_resize" {
            let flags = (0..stretch.to)
                .map(|at| (0.0..=stretch.from as f64 - 1.0).contains(&source.of(at)));
            inside.push(along(
                call.scope.helper(HostTensor::from_vec(flags.collect(), [stretch.to])),
                stretch.axis,
                x.shape().len(),
            ));
        }
    }
    y = inside
        .into_iter()
        .fold(y, |y, inside| inside.where_cond(y, call.float("extrapolation_value", 0.0)));
    ensure!(
        y.dtype().is_float() == x.dtype().is_float(),
        "interpolating {} is not supported",
        x.dtype()
    );
    one(y.to_dtype(x.dtype()))
}

fn stretches(call: &Call<'_>, shape: &[usize]) -> Result<Vec<Stretch>, Error> {
    let list = |position| {
        Ok::<_, Error>(if call.has(position) { call.known(position)?.to_f64_vec() } else { vec![] })
    };
    let axes =
        positions(&call.ints("axes").unwrap_or((0..shape.len() as i64).collect()), shape.len())?;
    let (part, scales, sizes) = match call.attribute("scales", Kind::Floats) {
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
    let stretch = |(at, &axis): (usize, &usize)| {
        let from = shape[axis] as f64;
        let part = if part.len() == 2 * axes.len() {
            [part[at], part[axes.len() + at]]
        } else {
            [0.0, 1.0]
        };
        let (scale, to) = match (common, sizes.get(at)) {
            (Some(scale), _) => (scale, (from * scale[0] / scale[1]).round()),
            (None, Some(&size)) => ([size, from], size),
            // Engines multiply in f32.
            (None, None) => ([scales[at], 1.0], f64::from((from * scales[at]) as f32).floor()),
        };
        ensure!(from > 0.0 && scale[0] > 0.0, "an axis of {from} cannot be resized to {to}");
        Ok(Stretch { axis, from: shape[axis], to: made(&[to as usize])?, scale, part })
    };
    axes.iter().enumerate().map(stretch).collect()
}

/// The place in the input of a position in the output: `(position + before) * times / over + after`.
#[derive(Clone, Copy)]
struct Source {
    before: f64,
    times: f64,
    over: f64,
    after: f64,
}

impl Source {
    fn of(self, position: usize) -> f64 {
        (position as f64 + self.before) * self.times / self.over + self.after
    }
}

impl Stretch {
    fn source(self, mapping: &str) -> Result<Source, Error> {
        let ([over, times], from, [start, end]) = (self.scale, self.from as f64, self.part);
        let (wide, last) = (from * over / times, from - 1.0);
        let centres = Source { before: 0.5, times, over, after: -0.5 };
        let fixed = |after| Source { before: 0.0, times: 0.0, over: 1.0, after };
        Ok(match mapping {
            "pytorch_half_pixel" | "align_corners" if self.to == 1 => fixed(0.0),
            "half_pixel" | "pytorch_half_pixel" => centres,
            "half_pixel_symmetric" => {
                Source { after: from / 2.0 * (1.0 - self.to as f64 / wide) - 0.5, ..centres }
            }
            "tf_half_pixel_for_nn" => Source { after: 0.0, ..centres },
            "asymmetric" => Source { times, over, ..fixed(0.0) },
            "align_corners" => Source { times: last, over: self.to as f64 - 1.0, ..fixed(0.0) },
            "tf_crop_and_resize" if self.to == 1 => fixed((start + end) / 2.0 * last),
            "tf_crop_and_resize" => {
                Source { times: (end - start) * last, over: wide - 1.0, ..fixed(start * last) }
            }
            other => bail!("the mapping `{other}` is not supported"),
        })
    }

    fn held(self, place: f64) -> usize {
        (place as usize).min(self.from - 1)
    }

    fn nearest(
        self,
        call: &Call<'_>,
        x: Expr,
        source: Source,
        rounding: &str,
    ) -> Result<Expr, Error> {
        let round: fn(f64) -> f64 = match rounding {
            "round_prefer_floor" => |place| (place - 0.5).ceil(),
            "round_prefer_ceil" => |place| (place + 0.5).floor(),
            "floor" => f64::floor,
            "ceil" => f64::ceil,
            other => bail!("the rounding `{other}` is not supported"),
        };
        Ok(call.take(x, self.axis, (0..self.to).map(|at| self.held(round(source.of(at))))))
    }

    /// The weights are computed in the graph, so that the budget knows how an engine rounds the places.
    fn interpolated(
        self,
        call: &Call<'_>,
        x: Expr,
        source: Source,
        is_cubic: bool,
    ) -> Result<Expr, Error> {
        let scale =
            if call.flag("antialias") { (self.scale[0] / self.scale[1]).min(1.0) } else { 1.0 };
        let reach =
            made(&[(if is_cubic { 2.0 } else { 1.0 } / scale).ceil() as usize, 2, self.to])?
                / (2 * self.to).max(1);
        let of_one = |at| {
            (0..2 * reach).map(move |tap| source.of(at).floor() + 1.0 + tap as f64 - reach as f64)
        };
        let places: Vec<f64> = (0..self.to).flat_map(of_one).collect();
        let taps = call.scope.helper(HostTensor::from_f64(
            places.clone(),
            [self.to, 2 * reach],
            x.dtype(),
        ));
        let wanted = (call.scope.g.arange(self.to).to_dtype(x.dtype()) + source.before)
            * source.times
            / source.over
            + source.after;
        let distance = (wanted.unsqueeze(1) - taps).abs() * scale;
        let mut weights = if is_cubic {
            cubic(distance, call.float("cubic_coeff_a", -0.75))
        } else {
            (1.0 - distance).relu()
        };
        if call.flag("exclude_outside") {
            weights = (taps.ge(0.0) & taps.lt(self.from as f64)).where_cond(weights, 0.0);
        }
        if call.flag("exclude_outside") || scale < 1.0 {
            weights = weights / weights.sum_keepdim(1);
        }
        let mut shape = x.shape();
        shape.splice(self.axis..=self.axis, [self.to, 2 * reach]);
        let neighbours = call.take(x, self.axis, places.into_iter().map(|place| self.held(place)));
        Ok((neighbours.reshape(&shape) * along(weights, self.axis + 1, shape.len()))
            .sum(self.axis as isize + 1))
    }
}

/// Keys' kernel. Its two pieces are added where each holds, so that it has no jump to be judged as a tie.
fn cubic(distance: Expr, a: f64) -> Expr {
    let (near, far) = (distance.minimum(1.0), distance.clamp(1.0, 2.0));
    (near * (a + 2.0) - (a + 3.0)) * near * near
        + 1.0
        + (((far * a - 5.0 * a) * far + 8.0 * a) * far - 4.0 * a)
}
