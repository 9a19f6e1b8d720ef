//! Builds a result's standard deviations and error samples from what a rounding rule says about
//! each element.
//!
//! A rule calls [`fill`]. For each run of elements it writes their estimates to an
//! [`EstimateBlock`], adds the errors that are propagated from the operands, and calls
//! [`ThreadOutput::commit`].

use super::new_errors::NewErrors;
use super::{
    BLOCK, ElementEstimate, Entries, ErrorSample, MAX_SAMPLES, SAMPLE_STEP, SquaredErrors,
};
use crate::host::partitioned::{Part, Partitioned};
use crate::host::{simd, threads};
use crate::rounding::estimate::Deviation;
use crate::rounding::{Estimate, NodePrecision};
use crate::tensor::shape;

/// The estimates of consecutive elements of a result, with the errors that are propagated to them.
#[derive(Default)]
pub(crate) struct EstimateBlock {
    len: usize,
    blocks: Vec<NewErrors>,
    /// For each element, the reciprocal of the standard deviation that it would have with
    /// independent errors, or 0 where that is zero or infinite. It scales errors to fit `f32`.
    weights: Vec<f64>,
    /// The simulated errors inherited from the operands, each times its element's entry in
    /// `weights`, one error sample after another. Empty if none are inherited.
    errors: Vec<f32>,
    /// Whether errors that may be correlated meet here. The variances, which assume independent
    /// errors, then have to be corrected with the simulated errors.
    pub may_correlate: bool,
}

impl EstimateBlock {
    /// Replaces the contents with `len` elements. `entry` gives each element's
    /// estimate and its addend: if the element is an already rounded value plus a smaller number,
    /// that number, and otherwise NaN.
    #[inline(always)]
    pub fn write(
        &mut self,
        len: usize,
        precision: &NodePrecision,
        mut entry: impl FnMut(usize) -> (ElementEstimate, f64),
    ) {
        for (start, block, weights) in self.reset(len) {
            block.fill(
                weights.len(),
                precision,
                #[inline(always)]
                |at| entry(start + at),
            );
            block.weigh(weights);
        }
    }

    /// Replaces the contents with `entries`, which have no addends.
    pub fn write_all(&mut self, entries: &mut Entries, precision: &NodePrecision) {
        for (start, block, weights) in self.reset(entries.len()) {
            simd::vectorised(
                #[inline(always)]
                || {
                    let entries = entries.columns(start, weights.len());
                    block.fill(
                        weights.len(),
                        precision,
                        #[inline(always)]
                        |at| (entries.get(at), f64::NAN),
                    );
                },
            );
            block.weigh(weights);
        }
    }

    /// Makes room for `len` elements. Returns each block with its first position and its weights.
    #[inline(always)]
    fn reset(&mut self, len: usize) -> impl Iterator<Item = (usize, &mut NewErrors, &mut [f64])> {
        self.len = len;
        self.errors.clear();
        self.weights.resize(len, 0.0);
        if self.blocks.len() < len.div_ceil(BLOCK) {
            self.blocks.resize_with(len.div_ceil(BLOCK), NewErrors::new);
        }
        let blocks = self.blocks.iter_mut().zip(self.weights.chunks_mut(BLOCK)).enumerate();
        blocks.map(|(number, (block, weights))| (number * BLOCK, block, weights))
    }

    /// Returns each element's weight (the reciprocal of its standard deviation), and one slice of
    /// errors for each simulated run, which starts as zeros. The caller adds each error that is
    /// inherited from an operand to that slice, times the element's weight.
    #[inline(always)]
    pub fn errors(&mut self, samples: usize) -> (&[f64], impl Iterator<Item = &mut [f32]>) {
        self.errors.resize(samples * self.len, 0.0);
        (&self.weights, self.errors.chunks_mut(self.len.max(1)))
    }
}

/// The part of a result that one thread writes.
pub(crate) struct ThreadOutput<'a> {
    /// The row-major position of the part's first element.
    pub first: usize,
    pub value: &'a mut [f64],
    pub deviation: &'a mut [Deviation],
    pub samples: Vec<&'a mut [ErrorSample]>,
    precision: &'a NodePrecision,
    /// For each simulated run, the random factor of the systematic error that all elements share.
    /// It has variance 1.
    drifts: [f32; MAX_SAMPLES],
    squared_errors: SquaredErrors,
}

/// Builds a result of shape `to`, by calling `work` in parallel on pieces of `len` elements. The
/// result takes over the buffers of `reused`, and an element keeps its old contents until it is
/// committed. So `work` can read an operand that it overwrites.
pub(crate) fn fill(
    to: &[usize],
    precision: &NodePrecision,
    len: usize,
    reused: Option<Estimate>,
    work: impl Fn(&mut ThreadOutput<'_>) + Sync,
) -> Estimate {
    let (count, sampler) = (shape::count(to), precision.sampler);
    let Estimate { value, deviation, mut samples, .. } = reused.unwrap_or_default();
    samples.resize(if sampler.are_read { sampler.count } else { samples.len() }, vec![]);
    let (mut value, mut deviation) =
        (Partitioned::new(value, count), Partitioned::new(deviation, count));
    let mut samples = Vec::from_iter(samples.into_iter().map(|x| Partitioned::new(x, count)));

    let (drifts, len) = (sampler.shared(0), len.max(1));
    let mut of_samples = Vec::from_iter(samples.iter_mut().map(|errors| errors.parts(len)));
    let parts = (0..).step_by(len).zip(value.parts(len).zip(deviation.parts(len)));
    let parts = parts.map(|x| (x, Vec::from_iter(of_samples.iter_mut().flat_map(Iterator::next))));
    let parts = parts.collect();
    let sums =
        threads::map_owned(sampler.threads, parts, |((first, (value, deviation)), samples)| {
            let mut piece = ThreadOutput {
                first,
                value: value.open(),
                deviation: deviation.open(),
                samples: samples.into_iter().map(Part::open).collect(),
                precision,
                drifts,
                squared_errors: SquaredErrors::default(),
            };
            work(&mut piece);
            piece.squared_errors
        });
    drop(of_samples);
    let squared_errors = sums.into_iter().fold(SquaredErrors::default(), SquaredErrors::merge);
    let samples = samples.into_iter().filter(|_| sampler.are_read).map(Partitioned::finish);
    let (deviation, samples) = (deviation.finish(), samples.collect());
    Estimate { deviation, samples, squared_errors, ..Estimate::exact(to, value.finish()) }
}

impl ThreadOutput<'_> {
    pub fn len(&self) -> usize {
        self.value.len()
    }

    /// Adds the new rounding errors to `estimates`, and writes its elements to this part from
    /// position `at` on.
    pub fn commit(&mut self, at: usize, estimates: &mut EstimateBlock) {
        let (len, may_correlate) = (estimates.len, estimates.may_correlate);
        estimates.errors.resize(self.precision.sampler.count * len, 0.0);
        for (added, start) in estimates.blocks.iter_mut().zip((0..len).step_by(BLOCK)) {
            let block = start..len.min(start + BLOCK);
            let mut samples: [&mut [f32]; MAX_SAMPLES] = Default::default();
            for (sample, errors) in samples.iter_mut().zip(estimates.errors.chunks_mut(len)) {
                *sample = &mut errors[block.clone()];
            }
            let samples = &mut samples[..self.precision.sampler.count];
            simd::vectorised(
                #[inline(always)]
                || self.commit_block(at + start, added, samples, may_correlate),
            );
        }
    }

    #[inline(always)]
    fn commit_block(
        &mut self,
        at: usize,
        added: &mut NewErrors,
        samples: &mut [&mut [f32]],
        may_correlate: bool,
    ) {
        let (len, sampler) = (samples[0].len(), self.precision.sampler);
        self.value[at..][..len].copy_from_slice(&added.value[..len]);
        let scales = added.sample(samples, sampler, self.first + at, &self.drifts, may_correlate);
        let deviations = &mut self.deviation[at..][..len];
        let pairs = deviations.iter_mut().zip(&added.deviation);
        pairs.for_each(|(to, &from)| *to = Deviation::new(from));
        if sampler.are_read {
            let scales = scales.map(|scale| scale / SAMPLE_STEP);
            for (kept, errors) in self.samples.iter_mut().zip(&*samples) {
                for ((kept, error), scale) in kept[at..].iter_mut().zip(&**errors).zip(&scales) {
                    *kept = to_sample(error * scale);
                }
            }
        } else {
            self.squared_errors.add(deviations, &scales, samples.iter().map(|errors| &**errors));
        }
    }
}

/// Rounds an error, given in units of [`SAMPLE_STEP`], to the nearest [`ErrorSample`]. It saturates.
#[inline(always)]
fn to_sample(steps: f32) -> ErrorSample {
    /// Adding this leaves the nearest integer in the lowest bits of the `f32`.
    const INTEGER: f32 = (3 << 22) as f32;
    const MOST: f32 = ErrorSample::MAX as f32;
    let steps = if steps > -MOST { steps } else { -MOST };
    let steps = if steps < MOST { steps } else { MOST };
    (steps + INTEGER).to_bits() as ErrorSample
}
