//! Scores how well one choice of branches for a group of ties fits a kernel's result.
//!
//! The baseline is the run in which every tie is resolved as in the f64 reference.

use crate::DType;
use crate::rounding::thresholds::{REACH, UNLIKELY};
use crate::tensor::float::{self, FloatClass, FloatFormat};

/// The cap on an element's squared difference from the kernel, in standard deviations. All larger
/// ones are equally bad, and a sum of capped squares still distinguishes one wrong element from
/// two.
const MAX_SQUARE: f64 = 1e12;

/// Totals of the squared differences between a kernel and one run of the reference, in standard
/// deviations. They cover the output elements that one group of ties affects.
#[derive(Clone, Copy, Default)]
pub(super) struct GroupResiduals {
    /// The sum of squares, in the standard deviations of the run that takes the f64 reference's
    /// branches. With that common unit, different runs can be compared.
    pub sum: f64,
    /// The sum of squares, in this run's own standard deviations.
    run_sum: f64,
    /// The largest term of `run_sum`.
    worst: f64,
    /// The number of elements that this run's branches have clearly changed from the f64 reference.
    moved: f64,
    count: f64,
}

impl GroupResiduals {
    pub const IMPOSSIBLE: Self = Self::new(f64::INFINITY, f64::INFINITY, false);

    /// The totals for a single element.
    pub const fn new(square: f64, run_square: f64, has_moved: bool) -> Self {
        let moved = has_moved as u8 as f64;
        Self { sum: square, run_sum: run_square, worst: run_square, moved, count: 1.0 }
    }

    pub fn add(&mut self, other: Self) {
        self.sum += other.sum;
        self.run_sum += other.run_sum;
        self.worst = self.worst.max(other.worst);
        self.moved += other.moved;
        self.count += other.count;
    }

    /// True if some element is off by several times the largest plausible rounding error, as
    /// happens on the wrong branch of a tie.
    pub fn has_outlier(self) -> bool {
        self.worst > (REACH * REACH).powi(2)
    }

    /// True if the differences from the kernel are no larger than rounding errors.
    pub fn is_rounding(self) -> bool {
        self.run_sum <= self.count && self.worst <= UNLIKELY * UNLIKELY
    }

    /// True if this run fits the kernel better than `other`. The closer of two runs may also allow
    /// less error, so having no element beyond `UNLIKELY` standard deviations counts for more than
    /// the sums.
    pub fn beats(self, other: Self) -> bool {
        let rank = |x: Self| (x.worst > UNLIKELY * UNLIKELY, x.sum, x.run_sum);
        rank(self) < rank(other)
    }

    /// True if this run's branches change most of the affected elements from the f64 reference.
    pub fn moves_most(self) -> bool {
        2.0 * self.moved > self.count
    }
}

/// One element of a kernel's result.
pub(super) struct ResultElement {
    pub result: f64,
    pub dtype: DType,
    /// The element's exact value and standard deviation if every tie takes the same branch as in
    /// the f64 reference.
    pub baseline: (f64, f64),
}

impl ResultElement {
    /// How far the kernel's element is from a run of the reference that gives it this exact value
    /// and standard deviation.
    pub fn residuals(&self, (value, deviation): (f64, f64)) -> GroupResiduals {
        let (unit, base_unit) = (self.unit((value, deviation)), self.unit(self.baseline));
        let comparable = if unit.is_finite() && base_unit.is_finite() { base_unit } else { unit };
        let has_moved = (value - self.baseline.0).abs() > (REACH + UNLIKELY) * comparable;
        let is_ruled_out = deviation == 0.0 && self.result != float::round(value, self.dtype);
        let run_square = self.square(value, if is_ruled_out { 0.0 } else { unit });
        GroupResiduals::new(self.square(value, comparable), run_square, has_moved)
    }

    /// The unit that residuals are measured in: the standard deviation, but at least that of
    /// rounding the result to its dtype.
    fn unit(&self, (value, deviation): (f64, f64)) -> f64 {
        let step = FloatFormat::of(self.dtype).ulp(value.abs().max(self.result.abs()));
        let of_rounding = step * float::ROUNDING_STD_ULPS;
        if self.dtype.is_float() { deviation.max(of_rounding) } else { deviation }
    }

    /// The squared difference between the kernel's element and `value`, in multiples of `unit`. An
    /// infinite `unit` gives 1, like a typical rounding error.
    fn square(&self, value: f64, unit: f64) -> f64 {
        let rounded = float::round(value, self.dtype);
        if unit == f64::INFINITY {
            1.0
        } else if !(self.result.is_finite() && rounded.is_finite()) {
            if FloatClass::of(self.result) == FloatClass::of(rounded) { 0.0 } else { MAX_SQUARE }
        } else if self.result == value {
            0.0
        } else {
            ((self.result - value) / unit).powi(2).min(MAX_SQUARE)
        }
    }
}
