//! Carrying errors through an operation on each line along an axis, given its rule for one line.

use super::{BLOCK, Entry, PIECE, SAMPLE_STEP, Sample, Sheet, fill};
use crate::budget::estimate::{Deviation, Estimate};
use crate::budget::precision::Precision;
use crate::{shape, simd};
use std::sync::Arc;

/// One line of an operand.
#[derive(Clone, Copy)]
pub(in crate::budget) struct Line<'a> {
    pub value: &'a [f64],
    /// Empty where the tensor has no error.
    pub deviation: &'a [Deviation],
}

impl<'a> Line<'a> {
    /// One of a tensor's contiguous lines of `len` elements.
    pub fn of(x: &'a Estimate, len: usize, number: usize) -> Self {
        let range = number * len..(number + 1) * len;
        let deviation = x.deviation.get(range.clone()).unwrap_or_default();
        Self { value: &x.value[range], deviation }
    }

    #[inline]
    pub fn variance(&self, i: usize) -> f64 {
        self.deviation.get(i).map_or(0.0, |deviation| deviation.get().powi(2))
    }

    /// The variances, or none if the tensor has no error.
    #[inline]
    pub fn variances(&self) -> impl Iterator<Item = f64> + Clone {
        self.deviation.iter().map(|deviation| deviation.get().powi(2))
    }

    /// Whether some element may be anything.
    pub fn is_open(&self) -> bool {
        self.deviation.contains(&Deviation::new(f64::INFINITY))
    }
}

/// A number that is computed from a whole line and that its results depend on, such as a mean.
#[derive(Default)]
pub(in crate::budget) struct Statistic {
    pub value: f64,
    /// How much of each element's error it gets. It may be empty where the line has none.
    pub weights: Vec<f64>,
    /// The variance of the error that computing it adds.
    pub noise: f64,
    /// How much of its error each result gets. Empty if the operation has no such number.
    pub effects: Vec<f64>,
}

/// What an operation makes of one line. A result's error is its slope times the error of the element
/// in its place, and the effects of the statistics' errors.
#[derive(Default)]
pub(in crate::budget) struct Response {
    pub entries: Vec<Entry>,
    /// Empty if no error arrives but through the statistics.
    pub slopes: Vec<f64>,
    /// Whether what arrives by the slopes is summed along the line.
    pub is_running: bool,
    pub statistics: [Statistic; 2],
}

impl Response {
    fn clear(&mut self) {
        self.entries.clear();
        self.slopes.clear();
        for statistic in &mut self.statistics {
            statistic.weights.clear();
            statistic.effects.clear();
            statistic.noise = 0.0;
        }
    }
}

/// Applies `rule` to each line along `axis`, which gives `results` results.
pub(in crate::budget) fn map(
    x: Arc<Estimate>,
    (axis, results): (usize, usize),
    precision: &Precision,
    rule: &(dyn Fn(Line<'_>, &mut Response) + Sync),
) -> Estimate {
    let (outer, len, inner) = shape::around(&x.shape, axis);
    let to = shape::with_size(&x.shape, axis, results);
    let x = Estimate::to_lines(x, axis);
    let lines_in_piece = PIECE.div_ceil(len.max(1));
    let lines =
        fill(&[outer, inner, results], precision, lines_in_piece * results, None, |piece| {
            let (first, count) = (piece.first / results, piece.len() / results);
            let mut batch = Batch::default();
            for start in (0..count).step_by(BLOCK.div_ceil(results)) {
                let numbers = first + start..first + count.min(start + BLOCK.div_ceil(results));
                batch.responses.resize_with(numbers.len(), Response::default);
                for (response, number) in batch.responses.iter_mut().zip(numbers.clone()) {
                    response.clear();
                    rule(Line::of(&x, len, number), response);
                }
                simd::widest(
                    #[inline(always)]
                    || batch.carry(&x, numbers.start, [len, results], precision),
                );
                piece.commit(start * results, &mut batch.sheet);
            }
        });
    Estimate::from_lines(lines, &to, axis)
}

/// Enough lines to fill a block.
#[derive(Default)]
struct Batch {
    responses: Vec<Response>,
    sheet: Sheet,
    /// One line's errors in one sample, before and after.
    incoming: Vec<f64>,
    outgoing: Vec<f64>,
}

impl Batch {
    #[inline(always)]
    fn carry(
        &mut self,
        x: &Estimate,
        first: usize,
        [len, results]: [usize; 2],
        precision: &Precision,
    ) {
        let Self { responses, sheet, incoming, outgoing } = self;
        let mut entries = responses.iter().flat_map(|response| &response.entries);
        sheet.write(responses.len() * results, |_| {
            (*entries.next().expect("one for each result"), f64::NAN)
        });
        let is_noisy = |response: &Response| response.statistics.iter().any(|x| x.noise > 0.0);
        if x.is_exact() && !responses.iter().any(is_noisy) {
            return;
        }
        let (weights, errors) = sheet.errors(precision.sampler.count);
        outgoing.resize(results, 0.0);
        for (sample, errors) in errors.enumerate() {
            let lines = errors.chunks_mut(results).zip(weights.chunks(results));
            for (number, ((errors, weights), response)) in (first..).zip(lines.zip(&*responses)) {
                let line = Line::of(x, len, number);
                let kept = x.samples.get(sample).map_or(&[][..], |all| &all[number * len..]);
                read(line, kept, incoming);
                let noise = |which, value| precision.sampler.of_line(number, which, value)(sample);
                response.apply(incoming, noise, outgoing);
                for ((error, outgoing), weight) in errors.iter_mut().zip(&*outgoing).zip(weights) {
                    *error = (outgoing * weight) as f32;
                }
            }
        }
    }
}

/// A line's errors in one sample. That of an element which may be anything is left out.
#[inline(always)]
fn read(line: Line<'_>, samples: &[Sample], errors: &mut Vec<f64>) {
    errors.clear();
    errors.extend(line.deviation.iter().zip(samples).map(|(deviation, &sample)| {
        let step = deviation.get() * f64::from(SAMPLE_STEP);
        if step < f64::INFINITY { step * f64::from(sample) } else { 0.0 }
    }));
}

impl Response {
    /// The results' errors, given the line's and the statistics' own.
    #[inline(always)]
    fn apply(&self, incoming: &[f64], noise: impl Fn(usize, f64) -> f32, outgoing: &mut [f64]) {
        outgoing.fill(0.0);
        for ((outgoing, slope), incoming) in outgoing.iter_mut().zip(&self.slopes).zip(incoming) {
            *outgoing = slope * incoming;
        }
        if self.is_running {
            (1..outgoing.len()).for_each(|i| outgoing[i] += outgoing[i - 1]);
        }
        for (which, statistic) in self.statistics.iter().enumerate() {
            if statistic.effects.is_empty() {
                continue;
            }
            let mut error = dot(&statistic.weights, incoming);
            if statistic.noise > 0.0 {
                error += statistic.noise.sqrt() * f64::from(noise(which, statistic.value));
            }
            outgoing
                .iter_mut()
                .zip(&statistic.effects)
                .for_each(|(to, effect)| *to += effect * error);
        }
    }
}

/// In a fixed order that vectorises.
#[inline(always)]
fn dot(a: &[f64], b: &[f64]) -> f64 {
    let len = a.len().min(b.len());
    let ((a, a_rest), (b, b_rest)) = (a[..len].as_chunks::<8>(), b[..len].as_chunks::<8>());
    let mut lanes = [0.0; 8];
    for (a, b) in a.iter().zip(b) {
        (0..8).for_each(|lane| lanes[lane] += a[lane] * b[lane]);
    }
    let whole: f64 = if a.is_empty() { 0.0 } else { lanes.iter().sum() };
    a_rest.iter().zip(b_rest).fold(whole, |total, (a, b)| total + a * b)
}
