//! The error of softmax and of the norms, in which a whole line shares a denominator.

use super::alike::Partners;
use super::centered::Centered;
use super::smooth::PROBE;
use super::summation::{BOUND_IN_DEVIATIONS, Profile};
use super::{arithmetic, fast_math};
use crate::budget::estimate::Estimate;
use crate::budget::precision::{Precision, larger};
use crate::budget::samples::Entry;
use crate::budget::samples::lines::{self, Line};
use crate::graph::Binary;
use crate::real::Real;
use libm::{exp, log, log1p};
use std::f64::consts::LOG2_E;
use std::sync::Arc;

/// Below this variance of its argument, an exponential is straight across the error.
const STRAIGHT: f64 = 1e-4;

/// log2(e) is off by 0.22 unit roundoffs in `f32`, which is the deviation of a uniform error of this size.
const LOG2_E_ERROR: f64 = 0.4;

/// The error of the factor that rescales a sum, in unit roundoffs.
const RESCALING: f64 = 2.0;

/// A norm of its first operand. A kernel may store it narrow before its weight, and before its bias.
pub(super) fn norm(
    mut operands: Vec<Arc<Estimate>>,
    centered: bool,
    eps: f64,
    has_weight: bool,
    precision: &Precision,
) -> Estimate {
    let x = operands.remove(0);
    if operands.is_empty() {
        return normalize(x, centered, eps, precision);
    }
    let y = Arc::new(normalize(x, centered, eps, &precision.earlier()));
    let last = operands.pop().expect("it has a weight or a bias");
    match operands.pop() {
        Some(weight) => arithmetic::scale_and_shift([y, weight, last], precision),
        None => arithmetic::binary(
            if has_weight { Binary::Mul } else { Binary::Add },
            [y, last],
            precision,
        ),
    }
}

/// `y = (x - mean) * r` with `r = 1 / sqrt(mean square + eps)`. To first order an error `e` in `x`
/// gives `r * (e - mean(e) - y * mean(y * e))`.
fn normalize(x: Arc<Estimate>, centered: bool, eps: f64, precision: &Precision) -> Estimate {
    let (axis, len) = (x.shape.len() - 1, x.shape[x.shape.len() - 1]);
    let partners = Partners::new(len);
    lines::map(x, (axis, len), precision, &|line, response| {
        let stats = Centered::of(line.value, centered, &partners, precision);
        let (n, c, is_open) = (len as f64, f64::from(centered), line.is_open());
        let r = 1.0 / (stats.squares / n + eps).sqrt();
        let normalized = || line.value.iter().map(|x| (x - stats.center) * r);
        if r == 0.0 {
            // An infinite element makes all the others exactly zero.
            let exactly = |value| Entry { value, ..Entry::default() }.checked(is_open);
            return response.entries.extend(normalized().map(exactly));
        }
        let moments =
            normalized().zip(line.variances()).fold([0.0; 3], |[a, b, c], (y, variance)| {
                [a + variance, b + y * variance, c + y * y * variance]
            });
        let [of_mean, mixed, of_scale] = moments.map(|moment| r * r * moment / (n * n));
        // Noise adds to the mean square. In a short line it can turn the whole line around.
        let inflation = of_mean * (n - c) * (0.5 + 2.0 / n);
        let [center, scale] = &mut response.statistics;
        (center.value, center.noise) = (stats.center, stats.center_variance * r * r);
        scale.value = stats.squares;
        scale.noise = stats.squares_variance * (r * r / (2.0 * n)).powi(2)
            + (precision.working_error(eps) * r * r / 2.0).powi(2)
            + precision.noise(3.0)
            + 2.0 * precision.division(1.0)
            + inflation * inflation;
        let (of_center, of_size) =
            (-stats.center_drift * r, -stats.squares_drift * r * r / (2.0 * n));
        center.effects.resize(if centered { len } else { 0 }, -1.0);
        scale.effects.extend(normalized().map(|y| -y));
        if !line.deviation.is_empty() {
            response.slopes.resize(len, r);
            center.weights.resize(len, r / n);
            scale.weights.extend(normalized().map(|y| y * r / n));
        }
        let (noises, precision) = ([center.noise, scale.noise], *precision);
        let entry = move |y: f64, variance: f64| {
            let others = c * (of_mean + 2.0 * y * mixed) + y * y * of_scale;
            let direct = r * r * variance * (1.0 - (c + y * y) * (2.0 / n));
            let carried = (direct + others).max(0.0) + noises[0] + y * y * noises[1];
            let own = precision.noise(y) + precision.store.variance(y);
            let drift = larger(of_center, y * of_size);
            Entry { value: y, carried, own, drift }.checked(is_open)
        };
        response.set(
            line,
            #[inline(always)]
            move |x, variance| entry((x - stats.center) * r, variance),
        );
    })
}

/// Element `i` is `sigmoid(x_i - logsumexp(the others))`, so its error is that of this one logit.
///
/// With `is_rebuilt` it may also be `exp(x - log_sum_exp)`, from a log-sum-exp in the working type.
pub(super) fn softmax(
    x: Arc<Estimate>,
    axis: usize,
    is_log: bool,
    is_rebuilt: bool,
    precision: &Precision,
) -> Estimate {
    let of_logit = |logit: f64| match is_log {
        true => logit.min(0.0) - log1p(exp(-logit.abs())),
        false => 1.0 / (1.0 + exp(-logit)),
    };
    let (len, partners) = (x.shape[axis], Partners::new(x.shape[axis]));
    lines::map(x, (axis, len), precision, &|line, response| {
        let is_open = line.is_open();
        let all = Exponentials::of(line, None);
        let profile = Profile::of(&all.terms, &partners, &precision.accumulator);
        let top = line.value.iter().position(|&x| x == all.max);
        let rest =
            || all.terms.iter().enumerate().filter(|&(i, _)| Some(i) != top).map(|x| x.1).sum();
        let log_sum = if is_log && all.sum < 2.0 { log1p(rest()) } else { log(all.sum) };
        // The relative error of the denominator. Online softmax rescales it as it goes.
        let errors = profile.errors(&precision.accumulator).times(1.0 / all.sum);
        let mut summing = errors.variance + precision.noise(3.0);
        let drift = larger(
            errors.drift,
            all.rescalings() * precision.work.format.unit / BOUND_IN_DEVIATIONS * RESCALING,
        );
        if is_log {
            // The sum and its logarithm may be stored narrow, and `max + log_sum` taken first.
            summing +=
                precision.store.relative * (1.0 + log_sum * log_sum) + precision.noise(all.max);
        }
        if is_rebuilt {
            summing += precision.noise(2.0 * (all.max.abs() + log_sum));
        }
        if precision.fast_math {
            let logarithm = if is_log { fast_math::of_log(log_sum) } else { fast_math::DIVISION };
            summing += logarithm.powi(2) + fast_math::of_exp(log_sum).powi(2);
        }
        let denominator = &mut response.statistics[0];
        (denominator.value, denominator.noise) = (all.sum, summing);
        let linear =
            all.terms.iter().zip(line.variances()).map(|(term, variance)| term * term * variance);
        let linear_pull = linear.sum::<f64>() / (all.sum * all.sum);
        let pulled = all.weighted_variance / (all.sum * all.sum);
        for (i, (&x, &term)) in line.value.iter().zip(&all.terms).enumerate() {
            let (shift, p) = (x - all.max, term / all.sum);
            let value = if is_log { shift - log_sum } else { p };
            let slope = if is_log { 1.0 } else { p };
            let variance = line.variance(i);
            let linear = slope * slope * (variance * (1.0 - 2.0 * p) + linear_pull).max(0.0);
            let mut inherited = linear;
            if variance + pulled > STRAIGHT && shift.is_finite() {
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
            let mut exponent = precision.noise(3.0) + of_shift(shift, precision);
            if is_rebuilt {
                exponent += precision.noise(2.0 * x);
            }
            if precision.fast_math && !is_log {
                exponent += fast_math::of_exp(shift).powi(2);
            }
            let exponent = if shift.is_finite() { slope * slope * exponent } else { 0.0 };
            let own = inherited - linear + exponent + precision.store.variance(value);
            let entry = Entry {
                value,
                carried: linear + slope * slope * (summing + errors.caution),
                own,
                drift: -slope * drift,
            };
            response.entries.push(entry.checked(is_open));
            response.slopes.push(slope);
            denominator.weights.push(p);
            denominator.effects.push(-slope);
        }
    })
}

/// The variance of an exponent `shift`. Its subtraction rounds, and so do log2(e) and the product with it.
#[inline]
fn of_shift(shift: f64, precision: &Precision) -> f64 {
    let format = precision.work.format;
    let [subtracted, scaled] = [format.ulp(shift), format.ulp(shift * LOG2_E) / LOG2_E]
        .map(|step| step / 2.0 / format.unit);
    precision.noise(subtracted) + precision.noise(scaled) + precision.noise(LOG2_E_ERROR * shift)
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
    /// An online softmax rescales its sum at each new maximum. This is how often that happens to the average
    /// term, beyond the few times that any line has. On a ramp each of those errs alike.
    fn rescalings(&self) -> f64 {
        const USUAL: f64 = 4.0;
        let (mut highest, mut before, mut rescaled) = (0.0, 0.0, 0.0);
        for &term in &self.terms {
            if term > highest {
                (highest, rescaled) = (term, rescaled + before);
            }
            before += term;
        }
        (rescaled / self.sum - USUAL).max(0.0)
    }

    fn of(line: Line<'_>, without: Option<usize>) -> Self {
        let kept = |(i, &x): (usize, &f64)| if Some(i) == without { f64::NEG_INFINITY } else { x };
        let values = || line.value.iter().enumerate().map(kept);
        let max = values().fold(f64::NEG_INFINITY, |max, x| max.binary(Binary::Maximum, x));
        let terms: Vec<f64> = values().map(|x| exp(x - max)).collect();
        let sum: f64 = terms.iter().sum();
        let pull = |((x, term), variance): ((f64, &f64), f64)| {
            let linear = term * term * variance;
            if variance < STRAIGHT || x == f64::NEG_INFINITY {
                return linear;
            }
            // A term that is too small to matter may still rise to matter within its error.
            let risen = x - max + PROBE * variance.sqrt() - log(sum);
            let moved = if risen > 30.0 { risen } else { log1p(exp(risen) - term / sum) };
            linear.max((sum * moved / PROBE).powi(2))
        };
        let pulls: Vec<f64> = values().zip(&terms).zip(line.variances()).map(pull).collect();
        Self { max, sum, weighted_variance: pulls.iter().sum(), pulls, terms }
    }
}
