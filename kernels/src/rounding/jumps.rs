//! Operations that jump. Within an operand's error of a jump, either side is right.
//!
//! Such an element gets its sides as alternatives, exact's own first. It also gets an error of the jump's
//! size, which stands if the sides are too many to follow.

use super::local::LocalError;
use super::precision::larger;
use super::samples::pointwise::map;
use super::{Estimate, NodePrecision, REACH, TieBranch};
use crate::tensor::float::FloatFormat;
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
pub(crate) struct DiscontinuousResult {
    pub value: Vec<f64>,
    /// For each element, how far its other sides may be, or nothing yet.
    jump: Vec<f64>,
    alternatives: Vec<TieBranch>,
}

impl DiscontinuousResult {
    pub fn new(value: Vec<f64>) -> Self {
        Self { value, jump: vec![], alternatives: vec![] }
    }

    /// An element may be off by up to `jump`, or be anything if that is no number.
    pub fn doubt(&mut self, flat: usize, jump: f64) {
        self.jump.resize(self.value.len(), 0.0);
        self.jump[flat] = if jump.is_nan() { f64::INFINITY } else { jump };
    }

    /// An element may have one of these other values.
    pub fn tie(&mut self, flat: usize, others: impl Iterator<Item = f64> + Clone) {
        let own = self.value[flat];
        self.doubt(flat, others.clone().map(|other| other - own).fold(0.0, larger));
        let side = |value| TieBranch { flat, value, deviation: 0.0 };
        self.alternatives.extend([own].into_iter().chain(others).map(side));
    }

    pub fn finish(self, to: &[usize], precision: &NodePrecision) -> Estimate {
        let values = Estimate::exact(to, self.value);
        if self.jump.is_empty() {
            return values;
        }
        Estimate { alternatives: self.alternatives, ..with_jumps(values, self.jump, precision) }
    }
}

/// `x`, with each element perhaps off by its jump.
pub(crate) fn with_jumps(x: Estimate, jumps: Vec<f64>, precision: &NodePrecision) -> Estimate {
    let jumps = Estimate::exact(&x.shape, jumps);
    map([x, jumps].map(Arc::new), precision, |[x, jump], _| match jump.value {
        f64::INFINITY | f64::NEG_INFINITY => LocalError::unbounded(x.value),
        jump => LocalError::new(x.value, [1.0, 0.0]).plus(either(jump)).drifting(CROSSING * jump),
    })
}

/// A function that steps from one integer to the next. Where its argument `is_open`, it may give anything.
pub(crate) fn steps(
    x: Arc<Estimate>,
    function: &dyn Fn(f64) -> f64,
    is_open: impl Fn(f64) -> bool,
    precision: &NodePrecision,
) -> Estimate {
    staircase(x, function, &|_| 1.0, &is_open, precision)
}

/// Rounding to a format as a step of the formula, which every sound kernel takes.
pub(crate) fn quantised(
    x: Arc<Estimate>,
    format: FloatFormat,
    precision: &NodePrecision,
) -> Estimate {
    staircase(x, &|x| format.nearest(x), &|x| format.ulp(x), &|_| false, precision)
}

/// A rising function whose step away from zero at each value has this `height`.
fn staircase(
    x: Arc<Estimate>,
    function: &dyn Fn(f64) -> f64,
    height: &dyn Fn(f64) -> f64,
    is_open: &dyn Fn(f64) -> bool,
    precision: &NodePrecision,
) -> Estimate {
    let mut out = DiscontinuousResult::new(x.value.iter().map(|&x| function(x)).collect());
    let mut heights = vec![];
    // No rounding makes a square or a sigmoid negative.
    let lowest = x.positive_floor().map_or(f64::NEG_INFINITY, |_| 0.0);
    for (flat, &value) in x.value.iter().enumerate() {
        let reach = REACH * x.deviation(flat);
        if is_open(value) || reach == f64::INFINITY {
            out.doubt(flat, f64::INFINITY);
        } else if reach > 0.0 {
            let (low, high) = (function((value - reach).max(lowest)), function(value + reach));
            if low.is_finite() != high.is_finite() {
                out.doubt(flat, f64::INFINITY);
            } else if high - low == height(low.abs().min(high.abs())) {
                out.tie(flat, [if out.value[flat] == low { high } else { low }].into_iter());
            } else if high > low {
                heights.resize(x.value.len(), 0.0);
                heights[flat] = height(value);
            }
        }
    }
    if heights.is_empty() {
        return out.finish(&x.shape, precision);
    }
    let spanning = heights.iter().filter(|&&height| height > 0.0).count();
    // An error that spans several steps is passed on, with that of one step.
    let mut stepped = out.finish(&x.shape, &precision.earlier());
    let (alternatives, heights) =
        (std::mem::take(&mut stepped.alternatives), Estimate::exact(&x.shape, heights));
    let blurred = map([Arc::new(stepped), x, Arc::new(heights)], precision, |[y, _, height], _| {
        let passed = LocalError::new(y.value, [1.0, f64::from(height.value > 0.0), 0.0]);
        passed.plus(either(height.value)).drifting(CROSSING * height.value)
    });
    Estimate { alternatives, blurred: spanning, ..blurred }
}
