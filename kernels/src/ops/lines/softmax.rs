//! `softmax` and `log_softmax`.

use super::extreme::extreme_of;
use super::sum::sum_of;
use super::transform;
use crate::host::sums;
use crate::ops::fault::TermRange;
use crate::ops::prelude::*;
use crate::rounding::accuracy::{EXTRA_STEP, FUNCTION};
use crate::rounding::alike::ComparedPairs;
use crate::rounding::fast_math;
use crate::rounding::precision::larger;
use crate::rounding::samples::ElementEstimate;
use crate::rounding::samples::lines::{self, OperandLine};
use crate::rounding::summation::{BOUND_IN_DEVIATIONS, SumProfile};
use crate::rounding::thresholds::{SLIGHT, UNLIKELY};
use crate::tensor::elementary::{exp, log, log1p};
use std::borrow::Cow;
use std::f64::consts::LOG2_E;

/// Rounded to `f32`, the log2(e) of a kernel that uses `exp2` is off by 0.22 unit roundoffs. That
/// is modelled as a uniform error within this many unit roundoffs, whose standard deviation is
/// about 0.22.
const LOG2_E_ERROR: f64 = 0.4;

pub(crate) struct Softmax {
    pub axis: usize,
    pub log: bool,
}

impl Expr {
    /// `exp(x) / sum(exp(x))` along an axis. A row whose elements are all -Inf gives NaN.
    #[track_caller]
    pub fn softmax(self, axis: isize) -> Self {
        self.to_float().apply(Op::Softmax { axis: self.axis("softmax", axis), log: false }, &[])
    }

    /// The logarithm of [`softmax`](Self::softmax), computed without underflow.
    #[track_caller]
    pub fn log_softmax(self, axis: isize) -> Self {
        self.to_float().apply(Op::Softmax { axis: self.axis("log_softmax", axis), log: true }, &[])
    }
}

impl Operation for Softmax {
    fn info(&self) -> OpInfo {
        let name = if self.log { "log_softmax" } else { "softmax" };
        OpInfo { name, class: OpClass::Combination, singularity: Singularity::Smooth }
    }

    fn result_type(&self, typing: &TypeCheck<'_>) -> Result<TensorType> {
        let [x] = typing.exactly()?;
        x.size(self.axis)?;
        x.float().cloned()
    }

    fn dependencies(&self, _: &TensorType) -> Box<dyn Dependencies + '_> {
        Box::new(ReadsAlongAxis(self.axis))
    }

    fn eager(&self, call: &EagerStep<'_>) -> Result<HostTensor> {
        computed!(call, |x| transform(x[0], self.axis, |line| self.eager(line)))
    }

    fn rounding(&self, step: &ExactStep<'_>, operands: Vec<Arc<Estimate>>) -> Result<Estimate> {
        let [x] = array(operands);
        Ok(errors(x, self, step))
    }

    fn lower_bound(&self, _: &[Arc<Estimate>], _: &TensorType) -> Option<f64> {
        (!self.log).then_some(0.0)
    }

    fn lower(&self, g: &mut PrimitiveGraph, operands: &[usize], _: &TensorType) -> Result<usize> {
        let (x, axis) = (operands[0], self.axis);
        let max = g.reduce(ScalarFunction::Max, x, axis);
        let shifted = g.map(ScalarFunction::Sub, &[x, max]);
        let terms = g.map(ScalarFunction::Exp, &[shifted]);
        if self.log {
            let log_sum = log_of_sum(g, shifted, terms, axis);
            return Ok(g.map(ScalarFunction::Sub, &[shifted, log_sum]));
        }
        let sum = g.reduce(ScalarFunction::Add, terms, axis);
        let scale = g.reciprocal(sum);
        Ok(g.map(ScalarFunction::Mul, &[terms, scale]))
    }

    fn gradient(&self, &GradientStep { y, dy, .. }: &GradientStep<'_>) -> Option<Expr> {
        let axis = self.axis as isize;
        Some(match self.log {
            true => dy - y.exp() * dy.sum_keepdim(axis),
            false => y * (dy - (dy * y).sum_keepdim(axis)),
        })
    }

    fn faults(&self, site: FaultSite<'_>) -> Vec<Fault> {
        let masked = TermRange::within(site.shape()[self.axis]).map(Fault::Masked);
        site.sum_faults(self.axis, &Vec::from_iter(masked.chain([Fault::Unshifted])))
    }

    fn with_fault(&self, step: &FaultyStep<'_>) -> Option<Vec<f64>> {
        step.map_rows(self.axis, |line| {
            let mut line = line.to_vec();
            if let Fault::Masked(part) = step.fault {
                let part = part.range(line.len());
                line[part].fill(f64::NEG_INFINITY);
            }
            let max = line.iter().copied().fold(f64::NEG_INFINITY, f64::max);
            let shift = if step.fault == Fault::Unshifted { 0.0 } else { max };
            let mut terms = exponentials(&line, shift);
            terms.iter_mut().for_each(|term| *term = step.working(*term));
            let total = step.working(step.total(&terms));
            let log_total = log(total);
            let result = |(x, term): (&f64, f64)| {
                if self.log { x - shift - log_total } else { term / total }
            };
            line.iter().zip(terms).map(result).collect()
        })
    }
}

impl Softmax {
    fn eager<T: Real>(&self, line: &mut [T]) {
        let max = extreme_of(line, Binary::Maximum);
        let mut terms = exponentials(line, max);
        if self.log {
            // The largest term is exactly 1. Leaving it out and using `log1p` keeps terms that
            // would be lost when added to 1.
            let mut maxima = 0.0;
            for (term, _) in terms.iter_mut().zip(&*line).filter(|&(_, &x)| x - max == T::ZERO) {
                (*term, maxima) = (T::ZERO, maxima + 1.0);
            }
            let log_sum = T::from_f64(log1p(sum_of(&terms, |x| x).to_f64() + (maxima - 1.0)));
            line.iter_mut().for_each(|x| *x = *x - max - log_sum);
        } else {
            let total = sum_of(&terms, |x| x);
            line.iter_mut().zip(terms).for_each(|(x, term)| *x = term / total);
        }
    }
}

/// `exp(x - shift)` for each `x` of a row.
fn exponentials<T: Real>(line: &[T], shift: T) -> Vec<T> {
    let mut terms = Vec::from_iter(line.iter().map(|&x| x - shift));
    Unary::Exp.eval_in_place(&mut terms);
    terms
}

/// Lowers `log(sum(terms))`, where `terms` is `exp(shifted)`. The largest term is exactly 1. It is
/// left out of the sum, so that terms which would be lost when added to 1 still count.
fn log_of_sum(g: &mut PrimitiveGraph, shifted: usize, terms: usize, axis: usize) -> usize {
    let is_largest = g.map_with(ScalarFunction::Eq, shifted, 0.0);
    let (zero, one) = (g.constant(0.0, terms), g.constant(1.0, terms));
    let [others, maxima] = [[zero, terms], [one, zero]].map(|[largest, other]| {
        let part = g.map(ScalarFunction::Select, &[is_largest, largest, other]);
        g.reduce(ScalarFunction::Add, part, axis)
    });
    let other_maxima = g.map_with(ScalarFunction::Sub, maxima, 1.0);
    let rest = g.map(ScalarFunction::Add, &[others, other_maxima]);
    // `log1p(rest)`: `log(1 + rest)`, corrected to first order for the rounding of the addition.
    let sum = g.map_with(ScalarFunction::Add, rest, 1.0);
    let kept = g.map_with(ScalarFunction::Sub, sum, 1.0);
    let lost = g.map(ScalarFunction::Sub, &[rest, kept]);
    let log = g.map(ScalarFunction::Log, &[sum]);
    let correction = g.map(ScalarFunction::Div, &[lost, sum]);
    g.map(ScalarFunction::Add, &[log, correction])
}

/// The exact values and the rounding errors of a softmax or log-softmax. Result `i` is
/// `sigmoid(x_i - logsumexp(the others))`, so its error follows from the error of that one logit.
///
/// A kernel may also compute `exp(x - logsumexp(x))`, where the log-sum-exp has a rounding error
/// relative to its full size. If several operations read the result, the later ones may recompute
/// it from a saved log-sum-exp and from logits that are scaled and rounded again.
fn errors(x: Arc<Estimate>, softmax: &Softmax, step: &ExactStep<'_>) -> Estimate {
    let Softmax { axis, log: is_log } = *softmax;
    let (precision, is_recomputed) = (step.precision, step.context.is_recomputed);
    let from_logit = |logit: f64| match is_log {
        true => logit.min(0.0) - log1p(exp(-logit.abs())),
        false => 1.0 / (1.0 + exp(-logit)),
    };
    let (len, pairs) = (x.shape[axis], ComparedPairs::new(x.shape[axis]));
    lines::map(x, (axis, len), precision, &|line, response| {
        let is_unbounded = line.is_unbounded();
        let all = Exponentials::new(line, None);
        let profile = SumProfile::new(&all.terms, &pairs, &precision.accumulator);
        let top = line.value.iter().position(|&x| x == all.max);
        let rest =
            || all.terms.iter().enumerate().filter(|&(i, _)| Some(i) != top).map(|x| x.1).sum();
        let log_sum = if is_log && all.sum < 2.0 { log1p(rest()) } else { log(all.sum) };
        // The relative error of the denominator, which an online softmax also rescales at each new
        // maximum.
        let errors = profile.errors(&precision.accumulator).times(1.0 / all.sum);
        let mut summing = errors.variance + precision.noise(FUNCTION);
        let format = precision.work.format;
        let rescaling = all.rescalings() * format.unit / BOUND_IN_DEVIATIONS * EXTRA_STEP;
        let drift = larger(errors.drift, rescaling);
        if is_log {
            // A kernel may store the sum and its logarithm in 16 bits, and may compute
            // `max + log_sum` before subtracting it.
            summing +=
                precision.store.relative * (1.0 + log_sum * log_sum) + precision.noise(all.max);
        }
        if is_recomputed {
            summing += precision.noise(EXTRA_STEP * (all.max.abs() + log_sum));
        } else if !is_log {
            // A kernel may use `exp(x - logsumexp(x))`, but that only counts as correct while it
            // keeps half of the digits.
            let largest = format.unit.sqrt().recip();
            let ulp = format.ulp((all.max + log_sum).abs().min(largest));
            // Take the larger of the two errors and not their sum, since `summing` already assumes
            // the worst order of summation.
            summing = summing.max(precision.noise(ulp / 2.0 / format.unit));
        }
        let cuda_log = || fast_math::log_error(log_sum);
        let log_error = precision.approximation(cuda_log, |wgsl| wgsl.log_error(log_sum));
        let last_step = if is_log { log_error.powi(2) } else { precision.division(1.0) };
        summing += precision.exponential(log_sum) + last_step;
        let denominator = &mut response.statistics[0];
        (denominator.value, denominator.noise) = (all.sum, summing);
        let per_sum = 1.0 / all.sum;
        denominator.weights.extend(all.terms.iter().map(|term| term * per_sum));
        response.slopes.extend(denominator.weights.iter().map(|&p| if is_log { 1.0 } else { p }));
        denominator.effects.extend(response.slopes.iter().map(|slope| -slope));
        let from_sum = all.linear_variance / (all.sum * all.sum);
        // The variance that a result with probability `p` inherits to first order, divided by its
        // squared slope.
        let linear = move |p: f64, variance: f64| (variance * (1.0 - 2.0 * p) + from_sum).max(0.0);
        let (max, terms, own_precision) = (all.max, &all.terms[..line.value.len()], *precision);
        response.set(
            line,
            #[inline(always)]
            move |at, variance| {
                let (x, p, precision) = (line.value[at], terms[at] * per_sum, &own_precision);
                let shift = x - max;
                let (value, slope) = if is_log { (shift - log_sum, 1.0) } else { (p, p) };
                let exponent = precision.noise(FUNCTION)
                    + shift_variance(shift, precision)
                    + if is_recomputed { precision.noise(EXTRA_STEP * x) } else { 0.0 };
                let exponent = if shift.is_finite() { slope * slope * exponent } else { 0.0 };
                let carried = slope * slope * (linear(p, variance) + summing + errors.margin);
                let flushed = if is_log { 0.0 } else { precision.flushed_exponential(p) };
                let own = exponent + precision.store.variance(value) + flushed * flushed;
                ElementEstimate { value, carried, own, drift: -slope * drift - flushed }
                    .unbounded_if(is_unbounded)
            },
        );

        // Add the errors of an approximate `exp`, and the effects beyond first order of large
        // errors in `x`.
        let sum_variance = all.sum_variance / (all.sum * all.sum);
        let is_approximate = !is_log && precision.approximates();
        let is_curved = line.widest_deviation().powi(2) + sum_variance > SLIGHT.powi(4);
        let entries = response.entries.columns(0, len);
        for i in (0..len).take_while(|_| is_approximate || is_curved) {
            let (own, value, slope) = (&mut entries.own[i], entries.value[i], response.slopes[i]);
            let (shift, variance) = (line.value[i] - max, line.variance(i));
            if is_approximate && shift.is_finite() {
                *own += slope * slope * precision.exponential(shift);
            }
            // For small errors the exponential is nearly linear, so first order is enough.
            // Otherwise the result is evaluated with its logit moved up and down by 1 and by
            // `UNLIKELY` standard deviations.
            if variance + sum_variance > SLIGHT.powi(4) && shift.is_finite() {
                let (logit, rest) = all.logit(line, i, top);
                let deviation = (variance + rest.max(0.0)).sqrt();
                let moved = |by: f64| (from_logit(logit + by * deviation) - value) / by;
                let moves = [1.0, -1.0, UNLIKELY, -UNLIKELY].map(|by| moved(by).powi(2));
                let linear = slope * slope * linear(terms[i] * per_sum, variance);
                *own += moves.into_iter().fold(linear, f64::max) - linear;
            }
        }
    })
}

/// The variance of the error in the exponent `shift = x - max`. The subtraction rounds, and so do
/// log2(e) and the product with it in a kernel that uses `exp2`.
#[inline(always)]
fn shift_variance(shift: f64, precision: &NodePrecision) -> f64 {
    let format = precision.work.format;
    let per_step = 0.5 / format.unit;
    let subtracted = format.ulp(shift) * per_step;
    let scaled = format.ulp(shift * LOG2_E) * (per_step / LOG2_E);
    precision.noise(subtracted) + precision.noise(scaled) + precision.noise(LOG2_E_ERROR * shift)
}

/// The terms `exp(x - max)` of one row, and their sum.
struct Exponentials {
    max: f64,
    terms: Vec<f64>,
    sum: f64,
    /// The variance of the error that the sum inherits from each term. Empty if the row has no
    /// error.
    variances: Vec<f64>,
    /// The total of `variances`, and what it is to first order.
    sum_variance: f64,
    linear_variance: f64,
}

impl Exponentials {
    /// Returns `x_i - logsumexp(the others)` and the variance of that log-sum-exp. `top` is the
    /// index of the row's maximum.
    fn logit(&self, line: OperandLine<'_>, i: usize, top: Option<usize>) -> (f64, f64) {
        let (max, sum, variance) = if Some(i) == top {
            let others = Self::new(line, top);
            (others.max, others.sum, others.sum_variance)
        } else {
            let inherited = self.variances.get(i).unwrap_or(&0.0);
            (self.max, self.sum - self.terms[i], self.sum_variance - inherited)
        };
        (line.value[i] - max - log(sum), variance / sum.powi(2))
    }

    /// How many times an online softmax rescales the average term, beyond the few times that are
    /// usual. It rescales its sum at each new maximum, and on a steadily rising row those
    /// rescalings all err in the same direction.
    fn rescalings(&self) -> f64 {
        /// The number of rescalings of an online softmax's sum that count as usual. A random row
        /// has a few new maxima, and the error allowed for the sum already covers those.
        const USUAL: f64 = 4.0;
        /// This many terms are tested for a new maximum at once, in a loop that vectorises.
        const RUN: usize = 64;
        let (mut highest, mut before, mut rescaled) = (0.0, 0.0, 0.0);
        for run in self.terms.chunks(RUN) {
            if !run.iter().fold(false, |any, &term| any | (term > highest)) {
                before += sums::total(run);
                continue;
            }
            for &term in run {
                if term > highest {
                    (highest, rescaled) = (term, rescaled + before);
                }
                before += term;
            }
        }
        (rescaled / self.sum - USUAL).max(0.0)
    }

    /// Computes `exp(x - max)` for the row `line`, leaving out the element at index `without`.
    fn new(line: OperandLine<'_>, without: Option<usize>) -> Self {
        let mut values = Cow::Borrowed(line.value);
        without.into_iter().for_each(|i| values.to_mut()[i] = f64::NEG_INFINITY);
        let max = extreme_of(&values, Binary::Maximum);
        let terms = exponentials(&values, max);
        let sum = sums::total(&terms);
        let linear =
            terms.iter().zip(line.variances()).map(|(term, variance)| term * term * variance);
        let mut variances = Vec::from_iter(linear);
        let linear_variance = sums::total(&variances);
        if line.widest_deviation().powi(2) < SLIGHT.powi(4) {
            return Self {
                max,
                terms,
                sum,
                variances,
                sum_variance: linear_variance,
                linear_variance,
            };
        }
        let inherited = |((x, term), variance): ((f64, &f64), f64)| {
            let linear = term * term * variance;
            if variance < SLIGHT.powi(4) || x == f64::NEG_INFINITY {
                return linear;
            }
            // A term that is negligible at its exact value may become significant within its error.
            let risen = x - max + UNLIKELY * variance.sqrt() - log(sum);
            let moved =
                if risen > -log(f64::EPSILON) { risen } else { log1p(exp(risen) - term / sum) };
            linear.max((sum * moved / UNLIKELY).powi(2))
        };
        let each = values.iter().copied().zip(&terms).zip(line.variances());
        variances.iter_mut().zip(each).for_each(|(to, element)| *to = inherited(element));
        Self { max, sum, sum_variance: sums::total(&variances), linear_variance, variances, terms }
    }
}
