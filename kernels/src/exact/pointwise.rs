//! Carrying errors through an elementwise operation, given its rule for one element.

use super::blocks::{BLOCK, Block, Blocks, PIECE};
use super::estimate::{Estimate, Field, combine};
use super::local::{Local, Point};
use super::precision::Precision;
use crate::{pages, shape, simd, threads};

/// A block of operands and results.
struct Work<const N: usize> {
    values: [Block; N],
    variances: [Block; N],
    value: Block,
    variance: Block,
    slopes: [Block; N],
    bias: Block,
}

impl<const N: usize> Work<N> {
    fn new() -> Self {
        let (one, each) = ([0.0; BLOCK], [[0.0; BLOCK]; N]);
        Self { values: each, variances: each, value: one, variance: one, slopes: each, bias: one }
    }

    /// Adds to `totals` what arrives of each operand's errors with a common cause, from `start` on.
    fn pass_on(&self, incoming: &[Option<Blocks<'_>>; N], start: usize, totals: &mut [f64]) {
        let mut deviations = [0.0; BLOCK];
        for (incoming, slopes) in incoming.iter().zip(&self.slopes) {
            let Some(incoming) = incoming else { continue };
            incoming.read(start, &mut deviations[..totals.len()]);
            for ((total, &deviation), slope) in totals.iter_mut().zip(&deviations).zip(slopes) {
                *total = if deviation == 0.0 { *total } else { combine(*total, slope * deviation) };
            }
        }
    }

    /// This loop vectorises if the rule is inlined and has no call in it.
    #[inline(always)]
    fn apply(
        &mut self,
        len: usize,
        rule: impl Fn([Point; N], &Precision) -> Local<N>,
        precision: Precision,
        is_related: bool,
    ) {
        for at in 0..len.min(BLOCK) {
            let point =
                |i: usize| Point { value: self.values[i][at], variance: self.variances[i][at] };
            let points = std::array::from_fn(point);
            let local = rule(points, &precision);
            (self.value[at], self.bias[at]) = (local.value, local.bias);
            self.variance[at] = total_variance(&points, &local, is_related);
            (0..N).for_each(|i| self.slopes[i][at] = local.slopes[i]);
        }
    }
}

/// Applies `rule` to each element of the broadcast operands. A rule should own what it captures, which
/// then stays in registers.
#[inline]
pub(super) fn map<const N: usize>(
    operands: [&Estimate; N],
    precision: &Precision,
    rule: impl Fn([Point; N], &Precision) -> Local<N> + Copy + Sync,
) -> Estimate {
    let to = operands.iter().try_fold(vec![], |to, x| shape::broadcast(&to, &x.shape));
    let to = to.expect("the graph checked the shapes");
    let count = shape::count(&to);
    let values = operands.map(|x| Blocks::new(&x.value, &x.shape, &to));
    let variances = operands.map(|x| Blocks::new(&x.variance, &x.shape, &to));
    let is_related =
        N == 2 && operands[0].lineage.iter().any(|id| operands[N - 1].lineage.contains(id));

    let shared =
        operands.map(|x| if precision.summed { x.shared_as(&to) } else { Field::default() });
    let axes = shared.iter().filter(|x| !x.is_empty()).fold(0, |axes, x| axes | x.axes);
    let incoming = [
        operands
            .map(|x| (!x.bias.is_empty()).then(|| Blocks::new(&x.bias.deviation, &x.shape, &to))),
        shared.each_ref().map(|x| (!x.is_empty()).then(|| Blocks::new(&x.deviation, &to, &to))),
    ];
    let is_needed = [true, true, precision.summed, axes != 0];
    let mut arrays = is_needed.map(|is_needed| pages::zeros(if is_needed { count } else { 0 }));
    threads::in_pieces(
        precision.threads,
        &mut arrays,
        PIECE,
        |first, [value, variance, bias, shared]| {
            let mut work = Work::new();
            for start in (0..value.len()).step_by(BLOCK) {
                let (block, flat) = (start..value.len().min(start + BLOCK), first + start);
                let len = block.len();
                for i in 0..N {
                    values[i].read(flat, &mut work.values[i][..len]);
                    variances[i].read(flat, &mut work.variances[i][..len]);
                }
                simd::widest(
                    #[inline(always)]
                    || work.apply(len, rule, *precision, is_related),
                );
                value[block.clone()].copy_from_slice(&work.value[..len]);
                variance[block.clone()].copy_from_slice(&work.variance[..len]);
                if let Some(bias) = bias.get_mut(block.clone()) {
                    bias.copy_from_slice(&work.bias[..len]);
                    work.pass_on(&incoming[0], flat, bias);
                }
                if let Some(shared) = shared.get_mut(block) {
                    work.pass_on(&incoming[1], flat, shared);
                }
            }
        },
    );
    let [value, variance, bias, shared] = arrays;
    let mut out = Estimate::new(&to, value, variance);
    (out.bias, out.shared) = (Field::everywhere(bias), Field { axes, deviation: shared });

    let points = |flat| -> [Point; N] {
        std::array::from_fn(|i| Point {
            value: values[i].at(flat),
            variance: variances[i].at(flat),
        })
    };
    for (i, x) in operands.iter().enumerate().filter(|(_, x)| x.spread > 0.0) {
        let part = |flat| inherited(&points(flat), &rule(points(flat), precision))[i];
        out.spread += x.spread * out.share(part);
    }
    out
}

/// The variance of one result. `is_related` says that the operands' errors have a common source.
#[inline(always)]
fn total_variance<const N: usize>(points: &[Point; N], local: &Local<N>, is_related: bool) -> f64 {
    let parts = inherited(points, local);
    let mut variance = parts.iter().sum::<f64>() + local.variance;
    // Errors from one source may add in full. They never cancel: `a*b - a*b` is not 0 under FMA.
    if N == 2 && is_related | (points[0].value == points[N - 1].value) {
        variance += 2.0 * parts[0].sqrt() * parts[N - 1].sqrt();
    }
    let inherits_any = (0..N).fold(false, |any, i| {
        any | (points[i].variance == f64::INFINITY) & (local.slopes[i] != 0.0)
    });
    match (local.is_open, variance.is_finite(), local.value.is_finite()) {
        (false, true, true) => variance,
        (false, _, false) if !inherits_any => 0.0,
        _ => f64::INFINITY,
    }
}

/// The variance that arrives from each operand.
#[inline(always)]
fn inherited<const N: usize>(points: &[Point; N], local: &Local<N>) -> [f64; N] {
    std::array::from_fn(|i| match (points[i].variance, local.slopes[i]) {
        (0.0, _) | (_, 0.0) => 0.0,
        (variance, slope) => slope * (slope * variance),
    })
}
