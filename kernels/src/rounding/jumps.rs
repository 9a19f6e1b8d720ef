//! Errors of discontinuous operations, such as comparisons, `floor` and quantisers.
//!
//! An element whose operand is within its error of a discontinuity is a *tie*: a correct kernel may
//! land on either side. The element lists these branches as its alternatives, with that of the f64
//! reference first. It also gets an error as large as the discontinuity, which remains if there are
//! too many ties to try their branches.

use super::local::LocalError;
use super::precision::larger;
use super::samples::pointwise::map;
use super::{Estimate, NodePrecision, REACH, TieBranch};
use crate::tensor::float::FloatFormat;
use std::sync::Arc;

/// The variance that models an error of up to `jump`: that of a uniform error with this bound.
#[inline]
fn jump_variance(jump: f64) -> f64 {
    jump * jump / 3.0
}

/// Of the elements whose error reaches a discontinuity, at most about this fraction cross it. They
/// may all cross in the same direction, so this fraction of the step counts as a systematic error.
const CROSSING: f64 = 0.25;

/// Collects the result of a discontinuous operation, with its ties: the elements that rounding may
/// put on either side of a discontinuity.
pub(crate) struct DiscontinuousResult {
    pub value: Vec<f64>,
    /// For each element, the signed distance to the furthest other value that a correct kernel may
    /// give. Empty until one is set.
    jump: Vec<f64>,
    alternatives: Vec<TieBranch>,
}

impl DiscontinuousResult {
    pub fn new(value: Vec<f64>) -> Self {
        Self { value, jump: vec![], alternatives: vec![] }
    }

    /// Allows an element to be off by up to `jump`, or to have any value if `jump` is Inf or NaN.
    pub fn allow_error(&mut self, flat: usize, jump: f64) {
        self.jump.resize(self.value.len(), 0.0);
        self.jump[flat] = if jump.is_nan() { f64::INFINITY } else { jump };
    }

    /// Records that an element is so near a discontinuity that a correct kernel may give any of the
    /// values in `others` instead.
    pub fn tie(&mut self, flat: usize, others: impl Iterator<Item = f64> + Clone) {
        let exact = self.value[flat];
        self.allow_error(flat, others.clone().map(|other| other - exact).fold(0.0, larger));
        let branch = |value| TieBranch { flat, value, deviation: 0.0 };
        self.alternatives.extend([exact].into_iter().chain(others).map(branch));
    }

    pub fn finish(self, to: &[usize], precision: &NodePrecision) -> Estimate {
        let values = Estimate::exact(to, self.value);
        if self.jump.is_empty() {
            return values;
        }
        Estimate { alternatives: self.alternatives, ..with_jumps(values, self.jump, precision) }
    }
}

/// `x` with an added error that allows each element to be off by its entry in `jumps`.
pub(crate) fn with_jumps(x: Estimate, jumps: Vec<f64>, precision: &NodePrecision) -> Estimate {
    let jumps = Estimate::exact(&x.shape, jumps);
    map([x, jumps].map(Arc::new), precision, |[x, jump], _| match jump.value {
        f64::INFINITY | f64::NEG_INFINITY => LocalError::unbounded(x.value),
        jump => {
            LocalError::new(x.value, [1.0, 0.0]).plus(jump_variance(jump)).drifting(CROSSING * jump)
        }
    })
}

/// The result of a rising function that steps from one integer to the next, such as `floor`. It may
/// have any value where `is_unbounded` is true of the argument.
pub(crate) fn steps(
    x: Arc<Estimate>,
    function: &dyn Fn(f64) -> f64,
    is_unbounded: impl Fn(f64) -> bool,
    precision: &NodePrecision,
) -> Estimate {
    staircase(x, function, &|_| 1.0, &is_unbounded, precision)
}

/// The result of rounding to `format` where that is part of the formula, so that every correct
/// kernel does it.
pub(crate) fn quantised(
    x: Arc<Estimate>,
    format: FloatFormat,
    precision: &NodePrecision,
) -> Estimate {
    staircase(x, &|x| format.nearest(x), &|x| format.ulp(x), &|_| false, precision)
}

/// Applies a non-decreasing step function, such as `floor`, to `x`. `height(v)` is the size of the
/// step just beyond `v`, going away from zero. `is_unbounded` marks the arguments whose result may
/// have any value.
fn staircase(
    x: Arc<Estimate>,
    function: &dyn Fn(f64) -> f64,
    height: &dyn Fn(f64) -> f64,
    is_unbounded: &dyn Fn(f64) -> bool,
    precision: &NodePrecision,
) -> Estimate {
    let mut out = DiscontinuousResult::new(x.value.iter().map(|&x| function(x)).collect());
    let mut heights = vec![];
    // An operand that is never negative, such as a square or a sigmoid, stays so under any
    // rounding.
    let lowest = x.nonneg_bound().map_or(f64::NEG_INFINITY, |_| 0.0);
    for (flat, &value) in x.value.iter().enumerate() {
        let reach = REACH * x.deviation(flat);
        if is_unbounded(value) || reach == f64::INFINITY {
            out.allow_error(flat, f64::INFINITY);
        } else if reach > 0.0 {
            let (low, high) = (function((value - reach).max(lowest)), function(value + reach));
            if low.is_finite() != high.is_finite() {
                out.allow_error(flat, f64::INFINITY);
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
    // Where the operand's error spans several steps, the possible results are not listed. The
    // element inherits that error, plus the error of one step.
    let mut stepped = out.finish(&x.shape, &precision.earlier());
    let alternatives = std::mem::take(&mut stepped.alternatives);
    let heights = Arc::new(Estimate::exact(&x.shape, heights));
    let result = map([Arc::new(stepped), x, heights], precision, |[y, _, height], _| {
        let inherited = LocalError::new(y.value, [1.0, f64::from(height.value > 0.0), 0.0]);
        inherited.plus(jump_variance(height.value)).drifting(CROSSING * height.value)
    });
    Estimate { alternatives, unresolved: spanning, ..result }
}
