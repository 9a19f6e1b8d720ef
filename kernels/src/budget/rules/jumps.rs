//! Operations that jump. Within an operand's error of a jump, either side is right.
//!
//! Such an element gets its sides as alternatives, exact's own first. It also gets an error of the jump's
//! size, which stands if the sides are too many to follow.

use super::local::{Local, Point};
use super::moves::Move;
use crate::budget::REACH;
use crate::budget::estimate::{Alternative, Estimate};
use crate::budget::precision::{Precision, larger};
use crate::budget::samples::{Broadcast, pointwise::map};
use crate::graph::Node;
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
pub(super) struct Jumps {
    pub value: Vec<f64>,
    /// For each element, how far its other sides may be, or nothing yet.
    jump: Vec<f64>,
    alternatives: Vec<Alternative>,
}

impl Jumps {
    pub fn new(value: Vec<f64>) -> Self {
        Self { value, jump: vec![], alternatives: vec![] }
    }

    /// An element may be off by up to `jump`, or be anything if that is no number.
    fn doubt(&mut self, flat: usize, jump: f64) {
        self.jump.resize(self.value.len(), 0.0);
        self.jump[flat] = if jump.is_nan() { f64::INFINITY } else { jump };
    }

    /// An element may have one of these other values.
    pub fn tie(&mut self, flat: usize, others: impl Iterator<Item = f64> + Clone) {
        let own = self.value[flat];
        self.doubt(flat, others.clone().map(|other| other - own).fold(0.0, larger));
        let side = |(side, value)| Alternative { tie: flat, side, flat, value, deviation: 0.0 };
        self.alternatives.extend([own].into_iter().chain(others).enumerate().map(side));
    }

    /// Some elements of a mask fall together, in one of these ways. The first is exact's own.
    pub fn tie_together(&mut self, flats: &[usize], ways: &[Vec<f64>]) {
        flats.iter().for_each(|&flat| self.doubt(flat, 1.0 - 2.0 * self.value[flat]));
        for (side, values) in ways.iter().enumerate() {
            let each =
                |(&flat, &value)| Alternative { tie: flats[0], side, flat, value, deviation: 0.0 };
            self.alternatives.extend(flats.iter().zip(values).map(each));
        }
    }

    pub fn finish(self, to: &[usize], precision: &Precision) -> Estimate {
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
