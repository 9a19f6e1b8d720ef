//! Carrying errors through an elementwise operation, given its rule for one element.

use super::broadcast::{Broadcast, Positions};
use super::{BLOCK, Entry, PIECE, Piece, SAMPLE_STEP, Sample, Sheet, fill};
use crate::budget::estimate::{Deviation, Estimate};
use crate::budget::precision::Precision;
use crate::budget::rules::{Local, Point};
use crate::{shape, simd};
use std::sync::Arc;

type Block = [f64; BLOCK];

/// One reader of a value may get it as it was stored, and another as it was before that, as under FMA.
/// So each adds this share of a rounding's variance, which nothing cancels.
const DISAGREEMENT: f64 = 0.25;

/// Applies `rule` to each element of the broadcast operands. A rule should own what it captures, which
/// then stays in registers.
#[inline]
pub(in crate::budget) fn map<const N: usize>(
    operands: [Arc<Estimate>; N],
    precision: &Precision,
    rule: impl Fn([Point; N], &Precision) -> Local<N> + Copy + Sync,
) -> Estimate {
    let disagreements = operands
        .each_ref()
        .map(|x| if x.traits.is_shared { DISAGREEMENT * x.traits.rounding } else { 0.0 });
    run(operands, precision, &|work, sheet| {
        simd::widest(
            #[inline(always)]
            || work.apply(sheet, rule, *precision, disagreements),
        )
    })
}

/// Everything but the rule, so that it is compiled once.
fn run<const N: usize>(
    operands: [Arc<Estimate>; N],
    precision: &Precision,
    rule: &(dyn Fn(&mut Work<N>, &mut Sheet) + Sync),
) -> Estimate {
    let to = operands.iter().try_fold(vec![], |to, x| shape::broadcast(&to, &x.shape));
    let to = to.expect("the graph checked the shapes");
    let (sources, reused) = Source::all(operands, &to);
    fill(&to, precision, PIECE, reused, |piece| {
        let (mut work, mut sheet) = (Work::new(), Sheet::default());
        for at in (0..piece.len()).step_by(BLOCK) {
            work.len = BLOCK.min(piece.len() - at);
            let blocks = sources.each_ref().map(|source| source.block(piece, at, work.len));
            simd::widest(
                #[inline(always)]
                || work.load(&blocks),
            );
            rule(&mut work, &mut sheet);
            simd::widest(
                #[inline(always)]
                || work.carry(&blocks, &mut sheet, precision.sampler.count),
            );
            piece.commit(at, &mut sheet);
        }
    })
}

/// Where an operand is read from.
enum Source {
    Own(Arc<Estimate>, Broadcast),
    /// The result takes its place, block by block.
    Overwritten {
        has_errors: bool,
    },
}

/// A block of an operand.
struct Operand<'a> {
    positions: Positions,
    value: &'a [f64],
    deviation: &'a [Deviation],
    samples: Vec<&'a [Sample]>,
}

impl Source {
    /// The sources, and the operand whose memory the result can take, if there is one.
    fn all<const N: usize>(
        operands: [Arc<Estimate>; N],
        to: &[usize],
    ) -> ([Self; N], Option<Estimate>) {
        let is_spare = |x: &Arc<Estimate>| x.shape == to && Arc::strong_count(x) == 1;
        let spare =
            (0..N).filter(|&i| is_spare(&operands[i])).max_by_key(|&i| operands[i].samples.len());
        let (mut slots, mut reused) = (0.., None);
        let sources = operands.map(|x| {
            if slots.next() != spare {
                let broadcast = Broadcast::new(&x.shape, to);
                return Self::Own(x, broadcast);
            }
            let has_errors = !x.is_exact();
            reused = Arc::into_inner(x);
            Self::Overwritten { has_errors }
        });
        (sources, reused)
    }

    fn block<'a>(&'a self, piece: &'a Piece<'_>, at: usize, len: usize) -> Operand<'a> {
        match *self {
            Self::Own(ref x, ref broadcast) => Operand {
                positions: broadcast.block(piece.first + at, len),
                value: &x.value,
                deviation: &x.deviation,
                samples: x.samples.iter().map(Vec::as_slice).collect(),
            },
            Self::Overwritten { has_errors } => Operand {
                positions: Positions::From(at),
                value: piece.value,
                deviation: if has_errors { piece.deviation } else { &[] },
                samples: piece.samples.iter().filter(|_| has_errors).map(|x| &**x).collect(),
            },
        }
    }
}

/// A block of operands, and how much of their errors arrives.
struct Work<const N: usize> {
    len: usize,
    values: [Block; N],
    deviations: [Block; N],
    /// Each operand's deviation times its slope.
    arriving: [Block; N],
}

impl<const N: usize> Work<N> {
    fn new() -> Self {
        let each = [[0.0; BLOCK]; N];
        Self { len: 0, values: each, deviations: each, arriving: each }
    }

    #[inline(always)]
    fn load(&mut self, operands: &[Operand<'_>; N]) {
        let (len, mut values, mut deviations) = (self.len, [0.0; BLOCK], [Deviation::ZERO; BLOCK]);
        for (i, operand) in operands.iter().enumerate() {
            self.values[i][..len].copy_from_slice(operand.positions.read(
                operand.value,
                len,
                &mut values,
            ));
            if !operand.deviation.is_empty() {
                let read = operand.positions.read(operand.deviation, len, &mut deviations);
                self.deviations[i].iter_mut().zip(read).for_each(|(to, from)| *to = from.get());
            }
        }
    }

    /// This loop vectorises if the rule is inlined and has no call in it.
    #[inline(always)]
    fn apply(
        &mut self,
        sheet: &mut Sheet,
        rule: impl Fn([Point; N], &Precision) -> Local<N>,
        precision: Precision,
        disagreements: [f64; N],
    ) {
        sheet.write(
            self.len.min(BLOCK),
            #[inline(always)]
            |at| {
                let point = |i: usize| Point {
                    value: self.values[i][at],
                    variance: self.deviations[i][at].powi(2),
                };
                let points: [Point; N] = std::array::from_fn(point);
                let local = rule(points, &precision);
                let (mut carried, mut own, mut is_open) = (0.0, local.variance, local.is_open);
                for i in 0..N {
                    let (slope, deviation) = (local.slopes[i], self.deviations[i][at]);
                    let arrives = (slope != 0.0) & (deviation != 0.0);
                    let arriving = if arrives { slope * deviation } else { 0.0 };
                    let disputed = disagreements[i] * (slope * points[i].value).powi(2);
                    self.arriving[i][at] = arriving;
                    carried += arriving * arriving;
                    own +=
                        if disputed < arriving * arriving { disputed } else { arriving * arriving };
                    is_open |= arrives & (deviation == f64::INFINITY);
                }
                let carried = match (is_open, local.value.is_finite()) {
                    (true, _) => f64::INFINITY,
                    (false, true) => carried,
                    (false, false) => 0.0,
                };
                (Entry { value: local.value, carried, own, drift: local.drift }, local.addend)
            },
        );
    }

    #[inline(always)]
    fn carry(&self, operands: &[Operand<'_>; N], sheet: &mut Sheet, samples: usize) {
        let (len, mut factors, mut buffer) = (self.len, [0.0; BLOCK], [0; BLOCK]);
        for (operand, arriving) in operands.iter().zip(&self.arriving) {
            if operand.samples.is_empty() {
                continue;
            }
            let (weights, errors) = sheet.errors(samples);
            for ((factor, weight), arriving) in factors.iter_mut().zip(weights).zip(arriving) {
                *factor = (arriving * weight) as f32 * SAMPLE_STEP;
            }
            for (errors, sample) in errors.zip(&operand.samples) {
                let sample = operand.positions.read(sample, len, &mut buffer);
                for ((error, factor), &sample) in errors.iter_mut().zip(&factors).zip(sample) {
                    *error += factor * f32::from(sample);
                }
            }
        }
    }
}
