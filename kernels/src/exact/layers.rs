//! The error of softmax and of the norms, in which a whole line shares a denominator.

use super::blocks::PIECE;
use super::centered::Centered;
use super::estimate::{Estimate, Field, combine};
use super::lines::{Line, Lines};
use super::precision::Precision;
use super::reduce::checked;
use super::smooth::PROBE;
use super::summation::Profile;
use crate::graph::Binary;
use crate::real::Real;
use crate::{movement, pages, threads};
use libm::{exp, log, log1p};

/// The result for one element of a line.
#[derive(Default)]
struct Element {
    value: f64,
    /// How much of the element's own incoming error arrives.
    slope: f64,
    inherited: f64,
    /// What the operation adds, besides rounding its result.
    own: f64,
    /// The deviation of the part that the whole line shares, inherited or not.
    common: f64,
}

/// Applies `rule` to each line along `axis`. It appends the elements' results to its last argument.
fn by_line(
    x: &Estimate,
    axis: usize,
    precision: &Precision,
    rule: impl Fn(Line<'_>, &Lines<'_>, &mut Vec<Element>) + Sync,
) -> Estimate {
    let (lines, count) = (Lines::new(x, axis), x.value.len());
    let followed = if precision.summed { count } else { 0 };
    let mut arrays = [count, count, followed, followed].map(pages::zeros);
    let of_piece = |first: usize, [value, variance, slopes, common]: [&mut [f64]; 4]| {
        let (mut elements, mut shares) = (Vec::with_capacity(lines.len), [0.0; 3]);
        for start in (0..value.len()).step_by(lines.len) {
            let line = lines.get((first + start) / lines.len);
            elements.clear();
            rule(line, &lines, &mut elements);
            let is_open = line.is_open();
            for (at, element) in (start..).zip(&elements) {
                let total =
                    element.inherited + element.own + precision.store.variance(element.value);
                (value[at], variance[at]) = (element.value, checked(element.value, total, is_open));
                if precision.summed {
                    (slopes[at], common[at]) = (element.slope, element.common);
                }
                let parts = [element.inherited, element.common * element.common, variance[at]];
                let weight = 1.0 / variance[at];
                if parts.iter().all(|part| (part * weight).is_finite()) {
                    shares = std::array::from_fn(|i| shares[i] + (parts[i] * weight).min(1.0));
                }
            }
        }
        shares
    };
    let piece = PIECE.next_multiple_of(lines.len.max(1));
    let shares = threads::in_pieces(precision.threads, &mut arrays, piece, of_piece);
    let [inherited, shared, whole] =
        [0, 1, 2].map(|i| shares.iter().map(|piece| piece[i]).sum::<f64>());
    let in_order = |lines: Vec<f64>| {
        if lines.is_empty() { lines } else { movement::from_lines(lines, &x.shape, axis) }
    };
    let [value, variance, slopes, common] = arrays.map(in_order);
    let mut out = Estimate::new(&x.shape, value, variance);
    out.spread =
        (x.spread * inherited + shared / (lines.count.max(1) as f64).sqrt()) / whole.max(1.0);
    out.spread = out.spread.min(1.0);
    if precision.summed {
        for (field, incoming) in out.fields_mut().into_iter().zip(x.fields()) {
            let deviation = incoming.deviation.iter().zip(&slopes).map(|(x, slope)| x * slope);
            *field = Field { axes: incoming.axes, deviation: deviation.collect() };
        }
        out.shared.merge(Field::along(axis, common));
    }
    out
}

/// `y = (x - mean) * r` with `r = 1 / sqrt(mean square + eps)`. To first order an error `e` in `x`
/// gives `r * (e - mean(e) - y * mean(y * e))`.
pub(super) fn normalize(x: &Estimate, centered: bool, eps: f64, precision: &Precision) -> Estimate {
    by_line(x, x.shape.len() - 1, precision, |line, lines, elements| {
        let stats = Centered::of(line.value, centered, &lines.partners, precision);
        let (n, c) = (lines.len as f64, f64::from(centered));
        let r = 1.0 / (stats.squares / n + eps).sqrt();
        let y_of = |x: f64| (x - stats.center) * r;
        if r == 0.0 {
            // An infinite element makes all the others exactly zero.
            let exactly = |&x: &f64| Element { value: y_of(x), ..Element::default() };
            return elements.extend(line.value.iter().map(exactly));
        }
        let moments = line.value.iter().zip(line.variance).fold([0.0; 3], |[a, b, c], (&x, v)| {
            [a + v, b + y_of(x) * v, c + y_of(x) * y_of(x) * v]
        });
        let [of_mean, mixed, of_scale] = moments.map(|moment| r * r * moment / (n * n));
        // Noise adds to the mean square. In a short line it can turn the whole line around.
        let inflation = of_mean * (n - c) * (0.5 + 2.0 / n);
        let offset = stats.center_variance * r * r;
        let factor = stats.squares_variance * (r * r / (2.0 * n)).powi(2)
            + (precision.inner().constant_error(eps) * r * r / 2.0).powi(2)
            + precision.noise(3.0);
        let [of_center, of_size] =
            [c * of_mean + offset, of_scale + inflation * inflation + factor].map(f64::sqrt);
        elements.extend(line.value.iter().enumerate().map(|(i, &x)| {
            let y = y_of(x);
            let others = c * (of_mean + 2.0 * y * mixed) + y * y * of_scale;
            let direct = r * r * line.variance(i) * (1.0 - (c + y * y) * (2.0 / n));
            Element {
                value: y,
                slope: r,
                inherited: (direct + others).max(0.0) + (y * inflation).powi(2),
                own: offset + y * y * factor + precision.noise(y),
                common: combine(of_center, y * of_size),
            }
        }));
    })
}

/// Element `i` is `sigmoid(x_i - logsumexp(the others))`, so its error is that of this one logit.
pub(super) fn softmax(x: &Estimate, axis: usize, is_log: bool, precision: &Precision) -> Estimate {
    let of_logit = |logit: f64| match is_log {
        true => logit.min(0.0) - log1p(exp(-logit.abs())),
        false => 1.0 / (1.0 + exp(-logit)),
    };
    by_line(x, axis, precision, |line, lines, elements| {
        let all = Exponentials::of(line, None);
        let profile = Profile::of(&all.terms, &lines.partners, &precision.accumulator);
        let top = line.value.iter().position(|&x| x == all.max);
        let rest =
            || all.terms.iter().enumerate().filter(|&(i, _)| Some(i) != top).map(|x| x.1).sum();
        let log_sum = if is_log && all.sum < 2.0 { log1p(rest()) } else { log(all.sum) };
        // The relative error of the denominator. Online softmax rescales it as it goes.
        let mut summing =
            profile.variance(&precision.accumulator) / (all.sum * all.sum) + precision.noise(4.0);
        if is_log {
            // The sum and its logarithm may be stored narrow, and `max + log_sum` taken first.
            summing +=
                precision.store.relative * (1.0 + log_sum * log_sum) + precision.noise(all.max);
        }
        let pulled = all.weighted_variance / (all.sum * all.sum);
        for (i, (&x, &term)) in line.value.iter().zip(&all.terms).enumerate() {
            let (shift, p) = (x - all.max, term / all.sum);
            let value = if is_log { shift - log_sum } else { p };
            let slope = if is_log { 1.0 } else { p };
            let variance = line.variance(i);
            let mut inherited = slope * slope * (variance * (1.0 - 2.0 * p) + pulled).max(0.0);
            if variance + pulled > 1e-4 && shift.is_finite() {
                let (logit, rest) = if Some(i) == top {
                    let others = Exponentials::of(line, top);
                    (
                        x - others.max - log(others.sum),
                        others.weighted_variance / others.sum.powi(2),
                    )
                } else {
                    let others = all.sum - term;
                    (
                        shift - log(others),
                        (all.weighted_variance - all.pulls.get(i).unwrap_or(&0.0)) / others.powi(2),
                    )
                };
                let deviation = (variance + rest.max(0.0)).sqrt();
                let moved = |by: f64| (of_logit(logit + by * deviation) - value) / by;
                let moves = [1.0, -1.0, PROBE, -PROBE].map(|by| moved(by).powi(2));
                inherited = moves.into_iter().fold(inherited, f64::max);
            }
            // The subtraction rounds, and so does the product with log2(e).
            let exponent = if shift.is_finite() { precision.noise(3.0 - 2.0 * shift) } else { 0.0 };
            elements.push(Element {
                value,
                slope,
                inherited,
                own: slope * slope * (summing + exponent),
                common: slope * (summing + pulled * (1.0 - p)).sqrt(),
            });
        }
    })
}

/// The exponentials of a line less its maximum.
struct Exponentials {
    max: f64,
    terms: Vec<f64>,
    sum: f64,
    /// The variance that the sum inherits from each term, and from all.
    pulls: Vec<f64>,
    weighted_variance: f64,
}

impl Exponentials {
    fn of(line: Line<'_>, without: Option<usize>) -> Self {
        let kept = |(i, &x): (usize, &f64)| if Some(i) == without { f64::NEG_INFINITY } else { x };
        let values = || line.value.iter().enumerate().map(kept);
        let max = values().fold(f64::NEG_INFINITY, |max, x| max.binary(Binary::Maximum, x));
        let terms: Vec<f64> = values().map(|x| exp(x - max)).collect();
        let sum: f64 = terms.iter().sum();
        let pull = |((x, term), &variance): ((f64, &f64), &f64)| {
            let linear = term * term * variance;
            if variance < 1e-4 || x == f64::NEG_INFINITY {
                return linear;
            }
            // A term that is too small to matter may still rise to matter within its error.
            let risen = x - max + PROBE * variance.sqrt() - log(sum);
            let moved = if risen > 30.0 { risen } else { log1p(exp(risen) - term / sum) };
            linear.max((sum * moved / PROBE).powi(2))
        };
        let pulls: Vec<f64> = values().zip(&terms).zip(line.variance).map(pull).collect();
        Self { max, sum, weighted_variance: pulls.iter().sum(), pulls, terms }
    }
}
