//! Operations that jump. Within an operand's error of a jump, either side is right.
//!
//! Such an element gets its sides as alternatives, exact's own first. It also gets an error of the jump's
//! size, which stands if the sides are too many to follow.

use super::local::Local;
use super::precision::larger;
use super::samples::pointwise::map;
use super::{Alternative, Estimate, Precision, REACH};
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
pub(crate) struct Jumps {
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
pub(crate) fn with_jumps(x: Estimate, jumps: Vec<f64>, precision: &Precision) -> Estimate {
    let jumps = Estimate::exact(&x.shape, jumps);
    map([x, jumps].map(Arc::new), precision, |[x, jump], _| match jump.value {
        f64::INFINITY | f64::NEG_INFINITY => Local::unbounded(x.value),
        jump => Local::new(x.value, [1.0, 0.0]).plus(either(jump)).drifting(CROSSING * jump),
    })
}

/// A function that steps from one integer to the next. Where its argument `is_open`, it may give anything.
pub(crate) fn steps(
    x: Arc<Estimate>,
    function: &dyn Fn(f64) -> f64,
    is_open: impl Fn(f64) -> bool,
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
