//! Propagates errors through an operation that works along an axis, such as a sum, a norm or a
//! softmax, given its rounding rule for one *line*: one slice along that axis.

use super::{
    BLOCK, ElementEstimate, Entries, ErrorSample, EstimateBlock, MAX_SAMPLES, PIECE, SAMPLE_STEP,
    fill, narrowed,
};
use crate::host::{simd, sums};
use crate::rounding::estimate::Deviation;
use crate::rounding::{Estimate, NodePrecision};
use crate::tensor::shape;
use std::sync::Arc;

/// One line of an operand: a slice along the axis that the operation works on.
#[derive(Clone, Copy)]
pub(crate) struct OperandLine<'a> {
    pub value: &'a [f64],
    /// The elements' standard deviations. Empty if the tensor has no error.
    pub deviation: &'a [Deviation],
}

impl<'a> OperandLine<'a> {
    /// Line `number` of `x`, which must be laid out as contiguous lines (rows) of `len` elements.
    pub fn new(x: &'a Estimate, len: usize, number: usize) -> Self {
        let range = number * len..(number + 1) * len;
        let deviation = x.deviation.get(range.clone()).unwrap_or_default();
        Self { value: &x.value[range], deviation }
    }

    #[inline]
    pub fn variance(&self, i: usize) -> f64 {
        self.deviation.get(i).map_or(0.0, |deviation| deviation.get().powi(2))
    }

    /// The elements' variances. Empty if the tensor has no error.
    #[inline]
    pub fn variances(&self) -> impl Iterator<Item = f64> + Clone {
        self.deviation.iter().map(|deviation| deviation.get().powi(2))
    }

    /// For each element, the error that an [`ErrorSample`] of 1 stands for. It is 0 for an element
    /// with an infinite standard deviation, whose errors are not simulated.
    #[inline(always)]
    fn steps(&self) -> impl Iterator<Item = f64> {
        self.deviation.iter().map(|deviation| deviation.if_finite().get() * f64::from(SAMPLE_STEP))
    }

    /// The largest standard deviation of an element.
    pub fn widest_deviation(&self) -> f64 {
        simd::vectorised(
            #[inline(always)]
            || Deviation::largest(self.deviation.iter().copied()).get(),
        )
    }

    /// Whether a correct kernel may have any value in some element of the line.
    pub fn is_unbounded(&self) -> bool {
        self.widest_deviation() == f64::INFINITY
    }
}

/// A number that is computed from a whole slice along the axis and that the slice's results depend
/// on, such as the mean in a norm.
#[derive(Default)]
pub(crate) struct LineStatistic {
    /// The statistic's value, which seeds its simulated rounding error. Rows with the same value
    /// thus get the same error.
    pub value: f64,
    /// The factor by which each element's error enters the statistic. May be empty if the line has
    /// no error.
    pub weights: Vec<f64>,
    /// The variance of the rounding error from computing the statistic.
    pub noise: f64,
    /// The factor by which the statistic's error enters each result. Empty if the statistic is
    /// unused.
    pub effects: Vec<f64>,
}

/// What an operation's rounding rule says about one line (a slice along its axis). A result
/// inherits its slope times the error of the operand element at the same position, plus a share of
/// the errors of `statistics`, such as the line's mean.
#[derive(Default)]
pub(crate) struct LineResponse {
    pub entries: Entries,
    /// The number of results that `push` has appended.
    pushed: usize,
    /// For each result, the factor on the error of the operand element at the same position. Empty
    /// if errors reach the results only through `statistics`.
    pub slopes: Vec<f64>,
    /// Whether each result gets the errors of all elements up to its position, as in `cumsum`.
    pub is_running: bool,
    pub statistics: [LineStatistic; 2],
}

impl LineResponse {
    /// Sets each result `i` to `entry(i, variance)`, where `variance` is that of the error in position
    /// `i` of the row `line`. The loop vectorises.
    #[inline(always)]
    pub fn set(&mut self, line: OperandLine<'_>, entry: impl Fn(usize, f64) -> ElementEstimate) {
        let len = line.value.len();
        self.entries.resize(len);
        simd::vectorised(
            #[inline(always)]
            move || {
                let mut entries = self.entries.columns(0, len);
                match line.deviation.get(..len) {
                    None => entries.own.fill(0.0),
                    Some(_) => {
                        entries.own.iter_mut().zip(line.variances()).for_each(|x| *x.0 = x.1)
                    }
                }
                for at in 0..len {
                    entries.set(at, entry(at, entries.own[at]));
                }
            },
        );
    }

    /// Appends one result.
    pub fn push(&mut self, entry: ElementEstimate) {
        self.entries.resize(self.pushed + 1);
        self.entries.columns(self.pushed, 1).set(0, entry);
        self.pushed += 1;
    }

    fn clear(&mut self) {
        self.pushed = 0;
        self.slopes.clear();
        for statistic in &mut self.statistics {
            statistic.weights.clear();
            statistic.effects.clear();
            statistic.noise = 0.0;
        }
    }
}

/// Applies the rounding rule `rule` to each slice of `x` along `axis`. The rule gives `results`
/// elements for each slice.
pub(crate) fn map(
    x: Arc<Estimate>,
    (axis, results): (usize, usize),
    precision: &NodePrecision,
    rule: &(dyn Fn(OperandLine<'_>, &mut LineResponse) + Sync),
) -> Estimate {
    let (outer, len, inner) = shape::around(&x.shape, axis);
    let to = shape::with_size(&x.shape, axis, results);
    let x = Estimate::to_lines(x, axis);
    let piece_len = PIECE.div_ceil(len.max(1)) * results;
    let lines = fill(&[outer, inner, results], precision, piece_len, None, |piece| {
        let (first, count) = (piece.first / results, piece.len() / results);
        let mut batch = LineBatch::default();
        for start in (0..count).step_by(BLOCK.div_ceil(results)) {
            let numbers = first + start..first + count.min(start + BLOCK.div_ceil(results));
            batch.responses.resize_with(numbers.len(), LineResponse::default);
            for (response, number) in batch.responses.iter_mut().zip(numbers.clone()) {
                response.clear();
                rule(OperandLine::new(&x, len, number), response);
            }
            simd::vectorised(
                #[inline(always)]
                || batch.propagate(&x, numbers.start, [len, results], precision),
            );
            piece.commit(start * results, &mut batch.estimates);
        }
    });
    Estimate::from_lines(lines, &to, axis)
}

/// Scratch space for several slices along the axis, as many as give about [`BLOCK`] results.
#[derive(Default)]
struct LineBatch {
    responses: Vec<LineResponse>,
    /// The entries of all `responses`.
    joined: Entries,
    estimates: EstimateBlock,
    /// For the current slice, the factor that turns each element's [`ErrorSample`] into the error
    /// of its result, in units of that result's standard deviation.
    slopes: Vec<f32>,
    statistics: [ScaledStatistic; 2],
    /// The errors of the current slice in the current simulated run.
    incoming: Vec<f32>,
}

/// A [`LineStatistic`] rescaled so that it fits `f32`. `weights` multiplies the operand's
/// [`ErrorSample`]s, and `effects` gives errors in units of the results' standard deviations.
#[derive(Default)]
struct ScaledStatistic {
    weights: Vec<f32>,
    effects: Vec<f32>,
    noise: f32,
}

impl LineBatch {
    /// Writes the rounding rule's `responses` to `estimates`, and propagates the simulated errors
    /// of `x` to them. `first` is the number of the first row of `x` in this batch. Each row has
    /// `len` elements and `results` results.
    #[inline(always)]
    fn propagate(
        &mut self,
        x: &Estimate,
        first: usize,
        [len, results]: [usize; 2],
        precision: &NodePrecision,
    ) {
        let Self { responses, joined, estimates, slopes, statistics, incoming } = self;
        let entries = match &mut responses[..] {
            [only] => &mut only.entries,
            all => {
                joined.resize(0);
                all.iter().for_each(|response| joined.extend(&response.entries));
                joined
            }
        };
        estimates.write_all(entries, precision);
        estimates.may_correlate = !x.is_exact();
        let is_noisy = |response: &LineResponse| response.statistics.iter().any(|x| x.noise > 0.0);
        if x.is_exact() && !responses.iter().any(is_noisy) {
            return;
        }
        for (at, response) in responses.iter().enumerate() {
            let (weights, errors) = estimates.errors(precision.sampler.count);
            let (number, weights) = (first + at, &weights[at * results..][..results]);
            let line = OperandLine::new(x, len, number);
            let factors = response.slopes.iter().zip(line.steps()).zip(weights);
            slopes.clear();
            slopes.extend(factors.map(|((slope, step), weight)| narrowed(slope * step * weight)));
            for (scaled, statistic) in statistics.iter_mut().zip(&response.statistics) {
                scaled.scale(statistic, line, weights);
            }
            let noises = [0, 1].map(|which| match &response.statistics[which] {
                LineStatistic { noise: 0.0, .. } => [0.0; MAX_SAMPLES],
                statistic => precision.sampler.shared(!statistic.value.to_bits() ^ which as u64),
            });

            for (sample, errors) in errors.enumerate() {
                let errors = &mut errors[at * results..][..results];
                let stored =
                    x.samples.get(sample).map_or(&[][..], |all| &all[number * len..][..len]);
                if response.is_running {
                    running_sums(line, stored, weights, errors);
                }
                incoming.resize(stored.len(), 0.0);
                incoming.iter_mut().zip(stored).for_each(|(to, &x)| *to = x.into());
                for ((error, slope), x) in errors.iter_mut().zip(&*slopes).zip(&*incoming) {
                    *error += slope * x;
                }
                let used = statistics.iter().zip(&noises).filter(|x| !x.0.effects.is_empty());
                for (statistic, noise) in used {
                    let propagated = sums::dot_f32(&statistic.weights, incoming);
                    let total = propagated + statistic.noise * noise[sample];
                    let effects = errors.iter_mut().zip(&statistic.effects);
                    effects.for_each(|(error, effect)| *error += effect * total);
                }
            }
        }
    }
}

impl ScaledStatistic {
    #[inline(always)]
    fn scale(&mut self, statistic: &LineStatistic, line: OperandLine<'_>, weights: &[f64]) {
        let arriving =
            || statistic.weights.iter().zip(line.steps()).map(|(weight, step)| weight * step);
        let largest = Deviation::largest_finite(arriving().map(|x| Deviation::new(x.abs())));
        let unit = (largest.get() / f64::from(SAMPLE_STEP)).max(statistic.noise.sqrt());
        let per_unit = if unit.is_normal() { 1.0 / unit } else { 0.0 };
        self.weights.clear();
        self.weights.extend(arriving().map(|x| narrowed(x * per_unit)));
        let effects = statistic.effects.iter().zip(weights);
        self.effects.clear();
        self.effects.extend(effects.map(|(effect, weight)| narrowed(effect * unit * weight)));
        self.noise = narrowed(statistic.noise.sqrt() * per_unit);
    }
}

/// Writes to `out` the cumulative sums of a row's errors in one simulated run, `sample`. Each sum
/// is multiplied by its entry in `weights`.
fn running_sums(line: OperandLine<'_>, sample: &[ErrorSample], weights: &[f64], out: &mut [f32]) {
    let mut total = 0.0;
    for (((error, weight), step), &x) in out.iter_mut().zip(weights).zip(line.steps()).zip(sample) {
        total += step * f64::from(x);
        *error = narrowed(total * weight);
    }
}
