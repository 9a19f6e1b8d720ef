//! Operations that jump. Within an operand's error of a jump, either side is right.
//!
//! Such an element gets its sides as alternatives, exact's own first. It also gets an error of the jump's
//! size, which stands if the sides are too many to follow.

use super::Step;
use super::extreme::winner;
use super::local::{Local, Point};
use super::moves::Move;
use crate::budget::REACH;
use crate::budget::estimate::{Alternative, Estimate};
use crate::budget::precision::Precision;
use crate::budget::samples::lines::Line;
use crate::budget::samples::{Broadcast, pointwise::map};
use crate::graph::{Binary, Compare, Node, Op, Program, Reduction};
use crate::real::Real;
use crate::{DType, Result, eager, float, shape};
use std::sync::Arc;

/// The variance that stands for "may be off by this jump". It is that of a rounding error with the same
/// bound.
#[inline]
fn either(jump: f64) -> f64 {
    jump * jump / 3.0
}

/// Of the elements within reach of a jump, at most about this share cross it, and all of them may cross
/// it the same way.
const CROSSING: f64 = 0.25;

/// A result in the making.
struct Jumps {
    value: Vec<f64>,
    /// For each element, how far its other sides may be, or nothing yet.
    jump: Vec<f64>,
    alternatives: Vec<Alternative>,
}

impl Jumps {
    fn new(value: Vec<f64>) -> Self {
        Self { value, jump: vec![], alternatives: vec![] }
    }

    /// An element may be off by up to `jump`, or be anything if that is no number.
    fn doubt(&mut self, flat: usize, jump: f64) {
        self.jump.resize(self.value.len(), 0.0);
        self.jump[flat] = if jump.is_nan() { f64::INFINITY } else { jump };
    }

    /// An element may have one of these other values.
    fn tie(&mut self, flat: usize, others: impl Iterator<Item = f64> + Clone) {
        let own = self.value[flat];
        self.doubt(
            flat,
            others.clone().map(|other| other - own).fold(0.0, crate::budget::precision::larger),
        );
        let side = |(side, value)| Alternative { tie: flat, side, flat, value, deviation: 0.0 };
        self.alternatives.extend([own].into_iter().chain(others).enumerate().map(side));
    }

    fn finish(self, to: &[usize], precision: &Precision) -> Estimate {
        let values = Estimate::exact(to, self.value);
        if self.jump.is_empty() {
            return values;
        }
        Estimate { alternatives: self.alternatives, ..with_jumps(values, self.jump, precision) }
    }
}

/// `x`, with each element perhaps off by its jump.
fn with_jumps(x: Estimate, jumps: Vec<f64>, precision: &Precision) -> Estimate {
    let jumps = Estimate::exact(&x.shape, jumps);
    map([x, jumps].map(Arc::new), precision, |[x, jump], _| match jump.value {
        f64::INFINITY | f64::NEG_INFINITY => Local::unbounded(x.value),
        jump => Local::new(x.value, [1.0, 0.0]).plus(either(jump)).drifting(CROSSING * jump),
    })
}

/// A function that steps from one integer to the next.
pub(super) fn to_integer(
    x: Arc<Estimate>,
    function: &dyn Fn(f64) -> f64,
    precision: &Precision,
) -> Estimate {
    steps(x, function, |_| false, precision)
}

/// Conversion to `i64`. Processors differ on NaN and Inf, and a graph holds no integer beyond 2^53, so
/// there the result may be anything.
pub(super) fn truncate(x: Arc<Estimate>, precision: &Precision) -> Estimate {
    let is_beyond = |x: f64| x.is_nan() || x.abs() > float::MAX_INTEGER;
    steps(x, &|x| float::round(x, DType::I64), is_beyond, precision)
}

fn steps(
    x: Arc<Estimate>,
    function: &dyn Fn(f64) -> f64,
    is_open: fn(f64) -> bool,
    precision: &Precision,
) -> Estimate {
    let mut out = Jumps::new(x.value.iter().map(|&x| function(x)).collect());
    let mut slopes = vec![];
    for (flat, &value) in x.value.iter().enumerate() {
        let reach = REACH * x.deviation(flat);
        if is_open(value) || reach == f64::INFINITY {
            out.doubt(flat, f64::INFINITY);
        } else if reach > 0.0 {
            let (low, high) = (function(value - reach), function(value + reach));
            if high - low == 1.0 {
                out.tie(flat, [if out.value[flat] == low { high } else { low }].into_iter());
            } else if high > low {
                slopes.resize(x.value.len(), 0.0);
                slopes[flat] = 1.0;
            }
        }
    }
    if slopes.is_empty() {
        return out.finish(&x.shape, precision);
    }
    // An error that spans several steps is passed on, with that of one step.
    let mut stepped = out.finish(&x.shape, &precision.earlier());
    let (alternatives, slopes) =
        (std::mem::take(&mut stepped.alternatives), Estimate::exact(&x.shape, slopes));
    let blurred = map([Arc::new(stepped), x, Arc::new(slopes)], precision, |[y, _, slope], _| {
        let passed = Local::new(y.value, [1.0, slope.value, 0.0]);
        passed.plus(either(slope.value)).drifting(CROSSING * slope.value)
    });
    Estimate { alternatives, ..blurred }
}

pub(super) fn compare(relation: Compare, [a, b]: [Arc<Estimate>; 2], step: &Step<'_>) -> Estimate {
    let (to, &[left, right]) = (step.node.shape(), step.node.operands()) else { unreachable!() };
    let lines = [(left, right, &a), (right, left, &b)]
        .into_iter()
        .find_map(|(x, extreme, estimate)| Some((extreme_of(step.program, x, extreme)?, estimate)));
    let is_sure_winner =
        lines.map(|((pick, axis), x)| sure_winners(x, pick, axis)).unwrap_or_default();

    let [in_a, in_b] = [&a, &b].map(|x| Broadcast::new(&x.shape, to));
    let point = |x: &Estimate, at: usize| Point { value: x.value[at], variance: x.variance(at) };
    let mut out = Jumps::new(vec![0.0; shape::count(to)]);
    for flat in 0..out.value.len() {
        let (x, y) = (point(&a, in_a.at(flat)), point(&b, in_b.at(flat)));
        let gap = Point { value: x.value - y.value, variance: x.variance + y.variance };
        let is_itself = left == right || is_sure_winner.get(flat) == Some(&true);
        out.value[flat] = x.value.compare(relation, y.value).into();
        if !is_itself && gap.reaches(0.0) || gap.variance == f64::INFINITY {
            out.tie(flat, [1.0 - out.value[flat]].into_iter());
        }
    }
    out.finish(to, &step.precision)
}

/// If node `extreme` is the maximum or minimum of node `x` along an axis that it keeps: which, and that axis.
fn extreme_of(program: &Program, x: usize, extreme: usize) -> Option<(Binary, usize)> {
    let node = &program.nodes()[extreme];
    match *node.op() {
        Op::Reduce { kind: Reduction::Max, axis } if node.operands() == [x] => {
            Some((Binary::Maximum, axis))
        }
        Op::Reduce { kind: Reduction::Min, axis } if node.operands() == [x] => {
            Some((Binary::Minimum, axis))
        }
        Op::Broadcast if node.shape() == program.nodes()[x].shape() => {
            extreme_of(program, x, node.operands()[0])
        }
        _ => None,
    }
}

/// The elements that are their line's extreme under any rounding, and so are equal to it.
fn sure_winners(x: &Arc<Estimate>, pick: Binary, axis: usize) -> Vec<bool> {
    let (len, lines) = (x.shape[axis], Estimate::to_lines(Arc::clone(x), axis));
    let mut is_sure = vec![false; x.value.len()];
    for (number, flags) in is_sure.chunks_mut(len.max(1)).enumerate() {
        let line = Line::of(&lines, len, number);
        let best = winner(line.value.iter().copied(), pick);
        flags[best] = rivals(line, best).next().is_none();
    }
    crate::movement::from_lines(is_sure, &x.shape, axis)
}

/// The other positions of a line whose elements may come out beyond the best.
fn rivals(line: Line<'_>, best: usize) -> impl Iterator<Item = usize> + Clone {
    (0..line.deviation.len()).filter(move |&i| {
        let gap = Point {
            value: line.value[best] - line.value[i],
            variance: line.variance(best) + line.variance(i),
        };
        i != best && (gap.reaches(0.0) || gap.variance == f64::INFINITY)
    })
}

pub(super) fn argmax(x: Arc<Estimate>, axis: usize, precision: &Precision) -> Estimate {
    let (len, to) = (x.shape[axis], shape::with_size(&x.shape, axis, 1));
    let lines = Estimate::to_lines(x, axis);
    let mut out = Jumps::new(vec![0.0; shape::count(&to)]);
    for flat in 0..out.value.len() {
        let line = Line::of(&lines, len, flat);
        let best = winner(line.value.iter().copied(), Binary::Maximum);
        out.value[flat] = best as f64;
        if rivals(line, best).next().is_some() {
            out.tie(flat, rivals(line, best).map(|rival| rival as f64));
        }
    }
    out.finish(&to, precision)
}

pub(super) fn is_nonzero(x: &Estimate, precision: &Precision) -> Estimate {
    let mut out = Jumps::new(x.value.iter().map(|&x| f64::from(x != 0.0)).collect());
    for flat in 0..x.deviation.len() {
        let point = Point { value: x.value[flat], variance: x.variance(flat) };
        if point.reaches(0.0) || point.variance == f64::INFINITY {
            out.tie(flat, [1.0 - out.value[flat]].into_iter());
        }
    }
    out.finish(&x.shape, precision)
}

pub(super) fn select(
    operands: [Arc<Estimate>; 3],
    to: &[usize],
    precision: &Precision,
) -> Estimate {
    let [mask, a, b] = operands.each_ref().map(|x| (x, Broadcast::new(&x.shape, to)));
    let mut alternatives = vec![];
    let doubtful = if mask.0.is_exact() { 0 } else { shape::count(to) };
    for flat in (0..doubtful).filter(|&flat| mask.0.deviation(mask.1.at(flat)) != 0.0) {
        let sides = if mask.0.value[mask.1.at(flat)] != 0.0 { [&a, &b] } else { [&b, &a] };
        alternatives.extend(sides.into_iter().enumerate().map(|(side, (x, places))| {
            let at = places.at(flat);
            Alternative { tie: flat, side, flat, value: x.value[at], deviation: x.deviation(at) }
        }));
    }
    let out = map(operands, precision, |[mask, a, b], _| {
        let value = if mask.value != 0.0 { a.value } else { b.value };
        match a.value - b.value {
            _ if mask.variance == 0.0 => Local::new(value, [0.0, mask.value, 1.0 - mask.value]),
            jump if jump.is_finite() && mask.variance.is_finite() => {
                let other = if mask.value != 0.0 { b } else { a };
                Local::new(value, [jump, mask.value, 1.0 - mask.value]).plus(other.variance)
            }
            _ => Local::unbounded(value),
        }
    });
    Estimate { alternatives, ..out }
}

pub(super) fn index_select(
    node: &Node,
    [x, ids]: [Arc<Estimate>; 2],
    axis: usize,
    precision: &Precision,
) -> Result<Estimate> {
    let (outer, len, inner) = shape::around(&x.shape, axis);
    let positions = eager::positions(node, &ids.value, len)?;
    let out = Estimate::rearranged(
        &[&x],
        &Move::Select { axis, positions: &positions },
        node.shape(),
        0.0,
    );
    if ids.is_exact() {
        return Ok(out);
    }
    let mut jumps = vec![0.0; out.value.len()];
    for (slot, &position) in
        positions.iter().enumerate().filter(|&(slot, _)| ids.deviation(slot) > 0.0)
    {
        let reach = REACH * ids.deviation(slot);
        let rivals = || (0..len).filter(|&other| other.abs_diff(position) as f64 <= reach);
        for (block, i) in (0..outer).flat_map(|block| (0..inner).map(move |i| (block, i))) {
            let flat = (block * positions.len() + slot) * inner + i;
            let jump = |rival: usize| {
                let other = (block * len + rival) * inner + i;
                let jump =
                    (x.value[other] - out.value[flat]).abs() + REACH / 2.0 * x.deviation(other);
                if jump.is_nan() { f64::INFINITY } else { jump }
            };
            jumps[flat] = rivals().map(jump).fold(0.0, f64::max);
        }
    }
    Ok(with_jumps(out, jumps, precision))
}
