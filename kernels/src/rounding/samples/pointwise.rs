//! Propagates errors through an elementwise operation, given its rounding rule for one element.

use super::broadcast::{BlockPositions, BroadcastMap};
use super::draws::follows_values;
use super::{
    BLOCK, ElementEstimate, ErrorSample, EstimateBlock, PIECE, SAMPLE_STEP, ThreadOutput, fill,
    narrowed,
};
use crate::host::simd;
use crate::rounding::estimate::Deviation;
use crate::rounding::local::{LocalError, OperandPoint, StoreRounding};
use crate::rounding::{Estimate, NodePrecision};
use crate::tensor::shape;
use std::sync::Arc;

type ValueBlock = [f64; BLOCK];

/// Applies the rounding rule `rule` to each element of the broadcast operands. The closure should
/// capture by value, so that its captures stay in registers.
#[inline]
pub(crate) fn map<const N: usize>(
    operands: [Arc<Estimate>; N],
    precision: &NodePrecision,
    rule: impl Fn([OperandPoint; N], &NodePrecision) -> LocalError<N> + Copy + Sync,
) -> Estimate {
    map_blocks(operands, precision, &|work| {
        simd::vectorised(
            #[inline(always)]
            || work.apply(rule, *precision),
        )
    })
}

/// Like [`map`], but forces the rule to be inlined into the loop, which can then be vectorised.
macro_rules! pointwise {
    ($operands:expr, $precision:expr, |$points:pat_param, $roundings:pat_param| $local:expr) => {
        $crate::rounding::samples::pointwise::map(
            $operands,
            $precision,
            #[inline(always)]
            move |$points, $roundings| $local,
        )
    };
}
pub(crate) use pointwise;

/// Like [`map`], for a rule that sets the results of a whole block of elements. This is not generic
/// over the rule, so it is not compiled for each one.
pub(crate) fn map_blocks<const N: usize>(
    operands: [Arc<Estimate>; N],
    precision: &NodePrecision,
    rule: &(dyn Fn(&mut PointwiseBlock<N>) + Sync),
) -> Estimate {
    let to = operands.iter().try_fold(vec![], |to, x| shape::broadcast(&to, &x.shape));
    let to = to.expect("the graph checked the shapes");
    let per_reader = operands.each_ref().map(|x| x.origin.per_reader);
    let (sources, reused) = OperandStorage::all(operands, &to);
    fill(&to, precision, PIECE, reused, |piece| {
        let (mut work, mut estimates) = (PointwiseBlock::new(), EstimateBlock::default());
        for at in (0..piece.len()).step_by(BLOCK) {
            work.len = BLOCK.min(piece.len() - at);
            let blocks = sources.each_ref().map(|source| source.block(piece, at, work.len));
            simd::vectorised(
                #[inline(always)]
                || work.load(&blocks),
            );
            rule(&mut work);
            simd::vectorised(
                #[inline(always)]
                || {
                    work.store(precision);
                    work.write_estimates(&mut estimates, &blocks, per_reader, precision);
                    work.propagate(&blocks, &mut estimates, precision);
                },
            );
            piece.commit(at, &mut estimates);
        }
    })
}

/// Where an operand is read from.
enum OperandStorage {
    /// The operand's buffers, which the result does not reuse.
    Separate(Arc<Estimate>, BroadcastMap),
    /// The result's buffers, which were the operand's and are overwritten block by block.
    Overwritten { has_errors: bool },
}

/// A block of an operand.
struct OperandBlock<'a> {
    positions: BlockPositions,
    value: &'a [f64],
    deviation: &'a [Deviation],
    samples: Vec<&'a [ErrorSample]>,
}

impl OperandStorage {
    /// Where to read each operand, and the operand whose buffers the result can reuse, if any.
    fn all<const N: usize>(
        operands: [Arc<Estimate>; N],
        to: &[usize],
    ) -> ([Self; N], Option<Estimate>) {
        let is_reusable = |x: &Arc<Estimate>| x.shape == to && Arc::strong_count(x) == 1;
        let candidates = (0..N).filter(|&i| is_reusable(&operands[i]));
        let reusable = candidates.max_by_key(|&i| operands[i].samples.len());
        let (mut slots, mut reused) = (0.., None);
        let sources = operands.map(|x| {
            if slots.next() != reusable {
                let broadcast = BroadcastMap::new(&x.shape, to);
                return Self::Separate(x, broadcast);
            }
            let has_errors = !x.is_exact();
            reused = Arc::into_inner(x);
            Self::Overwritten { has_errors }
        });
        (sources, reused)
    }

    fn block<'a>(&'a self, piece: &'a ThreadOutput<'_>, at: usize, len: usize) -> OperandBlock<'a> {
        match *self {
            Self::Separate(ref x, ref broadcast) => OperandBlock {
                positions: broadcast.block(piece.first + at, len),
                value: &x.value,
                deviation: &x.deviation,
                samples: x.samples.iter().map(Vec::as_slice).collect(),
            },
            Self::Overwritten { has_errors } => OperandBlock {
                positions: BlockPositions::From(at),
                value: piece.value,
                deviation: if has_errors { piece.deviation } else { &[] },
                samples: piece.samples.iter().filter(|_| has_errors).map(|x| &**x).collect(),
            },
        }
    }
}

/// A block of operand elements and the rule's results for them, as one array for each field. Each
/// loop over them does one simple thing, so that it vectorises.
#[repr(C, align(64))]
pub(crate) struct PointwiseBlock<const N: usize> {
    values: [ValueBlock; N],
    deviations: [ValueBlock; N],
    /// The partial derivatives of the result by each operand. `write_estimates` multiplies each by
    /// its operand's standard deviation.
    slopes: [ValueBlock; N],
    value: ValueBlock,
    /// The variance that is inherited from the operands. Infinite where a correct kernel may give
    /// any value.
    carried: ValueBlock,
    own: ValueBlock,
    drift: ValueBlock,
    addend: ValueBlock,
    store: [StoreRounding; BLOCK],
    len: usize,
    has_addends: bool,
}

impl<const N: usize> PointwiseBlock<N> {
    fn new() -> Self {
        let (one, each) = ([0.0; BLOCK], [[0.0; BLOCK]; N]);
        let store = [StoreRounding::Unchanged; BLOCK];
        Self {
            len: 0,
            values: each,
            deviations: each,
            slopes: each,
            value: one,
            carried: one,
            own: one,
            drift: one,
            addend: one,
            store,
            has_addends: false,
        }
    }

    #[inline(always)]
    fn load(&mut self, operands: &[OperandBlock<'_>; N]) {
        for (i, OperandBlock { positions, value, deviation, .. }) in operands.iter().enumerate() {
            let values = self.values[i][..self.len].iter_mut();
            positions.for_each(value, values, |to, value| *to = value);
            if !deviation.is_empty() {
                let deviations = self.deviations[i][..self.len].iter_mut();
                positions.for_each(deviation, deviations, |to, from| *to = from.get());
            }
        }
    }

    /// Calls `rule` for each element. The loop vectorises if the rule is inlined and calls nothing.
    #[inline(always)]
    fn apply(
        &mut self,
        rule: impl Fn([OperandPoint; N], &NodePrecision) -> LocalError<N>,
        precision: NodePrecision,
    ) {
        for at in 0..self.len() {
            self.set(at, rule(self.operands(at), &precision));
        }
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len.min(BLOCK)
    }

    #[inline(always)]
    pub fn operands(&self, at: usize) -> [OperandPoint; N] {
        std::array::from_fn(|i| OperandPoint {
            value: self.values[i][at],
            variance: self.deviations[i][at].powi(2),
        })
    }

    #[inline(always)]
    pub fn set(&mut self, at: usize, local: LocalError<N>) {
        (self.value[at], self.own[at]) = (local.value, local.variance);
        self.drift[at] = local.drift;
        (self.addend[at], self.store[at]) = (local.addend, local.store);
        self.carried[at] = if local.is_unbounded { f64::INFINITY } else { 0.0 };
        (0..N).for_each(|i| self.slopes[i][at] = local.slopes[i]);
    }

    /// What was last [`set`](Self::set) for an element.
    #[inline(always)]
    pub fn get(&self, at: usize) -> LocalError<N> {
        LocalError {
            value: self.value[at],
            slopes: std::array::from_fn(|i| self.slopes[i][at]),
            variance: self.own[at],
            drift: self.drift[at],
            addend: self.addend[at],
            store: self.store[at],
            is_unbounded: self.carried[at] > 0.0,
        }
    }

    /// Adds the error of rounding each result when it is stored.
    #[inline(always)]
    fn store(&mut self, precision: &NodePrecision) {
        let (len, rounding) = (self.len.min(BLOCK), precision.store);
        if !precision.dtype.is_float() {
            // An integer has no negative zero.
            return self.value[..len].iter_mut().for_each(|value| *value += 0.0);
        }
        let (least_scaled, mut from_exact) = (2.0 * rounding.format.min_normal, 0);
        for at in 0..len {
            let (value, store) = (self.value[at], self.store[at]);
            let is_rounded = (store == StoreRounding::Rounded)
                | (store == StoreRounding::Scaled) & (value.abs() < least_scaled);
            self.own[at] += if is_rounded { rounding.variance(value) } else { 0.0 };
            from_exact += u64::from(store == StoreRounding::FromExact);
        }
        for at in 0..if from_exact > 0 { len } else { 0 } {
            // For a value with no earlier error, the actual rounding error is known. If that is not
            // zero, the larger of it and the usual modelled error counts: sums of numbers with few
            // digits often land halfway between two representable values, where the error is
            // largest.
            let error = rounding.error(self.value[at]);
            let (known, usual) = (error.powi(2), rounding.variance(self.value[at]));
            let variance = if known > usual { known } else { usual };
            let is_rounded = (self.store[at] == StoreRounding::FromExact) & (error > 0.0);
            self.own[at] += if is_rounded { variance } else { 0.0 };
        }
        for at in (0..len).filter(|_| rounding.flushes()) {
            let is_unchanged = self.store[at] == StoreRounding::Unchanged;
            self.drift[at] -= if is_unchanged { 0.0 } else { rounding.flushed(self.value[at]) };
        }
    }

    /// Adds the variances that are inherited from the operands, and writes the block to
    /// `estimates`. `per_reader` has the relative variance that each operand adds because it has
    /// several readers, which may get it before or after it is rounded.
    #[inline(always)]
    fn write_estimates(
        &mut self,
        estimates: &mut EstimateBlock,
        operands: &[OperandBlock<'_>; N],
        per_reader: [f64; N],
        precision: &NodePrecision,
    ) {
        let len = self.len.min(BLOCK);
        for i in (0..N).filter(|&i| !operands[i].deviation.is_empty()) {
            for at in 0..len {
                let (slope, deviation) = (self.slopes[i][at], self.deviations[i][at]);
                let arriving =
                    if (slope != 0.0) & (deviation != 0.0) { slope * deviation } else { 0.0 };
                let variance = arriving * arriving;
                let from_reading = per_reader[i] * (slope * self.values[i][at]).powi(2);
                // An Inf or NaN result has no error, unless the operand may have any value.
                let counts = self.value[at].is_finite() | (deviation == f64::INFINITY);
                let nan_as_inf = if variance < f64::INFINITY { variance } else { f64::INFINITY };
                self.slopes[i][at] = arriving;
                self.carried[at] += if counts { nan_as_inf } else { 0.0 };
                self.own[at] += if from_reading < variance { from_reading } else { variance };
            }
        }
        let with_errors = operands.iter().filter(|operand| !operand.deviation.is_empty()).count();
        self.has_addends =
            self.addend[..len].iter().map(|x| u64::from(!x.is_nan())).sum::<u64>() > 0;
        estimates.may_correlate = with_errors > 1 || with_errors == 1 && self.has_addends;
        let entry = |at: usize| ElementEstimate {
            value: self.value[at],
            carried: self.carried[at],
            own: self.own[at],
            drift: self.drift[at],
        };
        estimates.write(
            len,
            precision,
            #[inline(always)]
            |at| (entry(at), self.addend[at]),
        );
    }

    /// Adds the operands' simulated errors, times the partial derivatives, to the errors in
    /// `estimates`.
    #[inline(always)]
    fn propagate(
        &self,
        operands: &[OperandBlock<'_>; N],
        estimates: &mut EstimateBlock,
        precision: &NodePrecision,
    ) {
        let mut factors = [[0.0; BLOCK]; 2];
        for (i, operand) in operands.iter().enumerate().filter(|(_, x)| !x.samples.is_empty()) {
            let (weights, errors) = estimates.errors(precision.sampler.count);
            let [plain, stalled] = &mut factors;
            for ((factor, weight), arriving) in plain.iter_mut().zip(weights).zip(&self.slopes[i]) {
                *factor = narrowed(arriving * weight) * SAMPLE_STEP;
            }
            let may_stall = self.has_addends && self.stall(i, precision, plain, stalled);
            for (number, (errors, sample)) in errors.zip(&operand.samples).enumerate() {
                let factors = &factors[usize::from(may_stall && follows_values(number))];
                let results = errors.iter_mut().zip(factors);
                operand.positions.for_each(sample, results, |(error, factor), x| {
                    *error += factor * f32::from(x)
                });
            }
        }
    }

    /// Models that an addend below half an ulp of the sum is lost, and its error with it. An
    /// iteration then stalls before it converges, where it would otherwise correct itself.
    ///
    /// Returns whether this block may have such addends. If so, `stalled` becomes a copy of
    /// `plain`, the factors on the errors of operand `i`, with zeros where that operand is lost.
    #[inline(always)]
    fn stall(
        &self,
        i: usize,
        precision: &NodePrecision,
        plain: &[f32; BLOCK],
        stalled: &mut [f32; BLOCK],
    ) -> bool {
        let (len, format) = (self.len.min(BLOCK), precision.store.format);
        let is_lost = |at: usize| {
            let (size, half_step) = (self.values[i][at].abs(), format.ulp(self.value[at]) / 2.0);
            (size == self.addend[at].abs())
                & (size < half_step)
                & (self.deviations[i][at] < half_step)
        };
        // Half an ulp is at most the unit roundoff times the value. This cheaper test rules out
        // most blocks.
        let may_be_lost = |at: usize| {
            self.addend[at].abs() < format.unit * self.value[at].abs() + format.min_normal
        };
        let is_any = (0..len).map(|at| u64::from(may_be_lost(at))).sum::<u64>() > 0;
        for at in 0..if is_any { len } else { 0 } {
            stalled[at] = if is_lost(at) { 0.0 } else { plain[at] };
        }
        is_any
    }
}
