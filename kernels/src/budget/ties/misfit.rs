//! How well one way of a group's ties fits a kernel's result.

use crate::DType;
use crate::rounding::thresholds::{REACH, UNLIKELY};
use crate::tensor::float::{self, FloatClass, FloatFormat};

/// Beyond this one square is as bad as another, and sums of them still tell one element from two.
const WRONG: f64 = 1e12;

/// Sums over a group's elements. The errors are squared, and in deviations.
#[derive(Clone, Copy, Default)]
pub(super) struct GroupMisfit {
    /// In the deviations of exact's own way, so that ways can be compared.
    pub sum: f64,
    /// In those of this way.
    own_sum: f64,
    worst: f64,
    moved: f64,
    count: f64,
}

impl GroupMisfit {
    pub const HOPELESS: Self = Self::of(f64::INFINITY, f64::INFINITY, false);

    /// Of one element.
    pub const fn of(square: f64, own_square: f64, has_moved: bool) -> Self {
        Self {
            sum: square,
            own_sum: own_square,
            worst: own_square,
            moved: has_moved as u8 as f64,
            count: 1.0,
        }
    }

    pub fn add(&mut self, other: Self) {
        self.sum += other.sum;
        self.own_sum += other.own_sum;
        self.worst = self.worst.max(other.worst);
        self.moved += other.moved;
        self.count += other.count;
    }

    /// Whether some element is off by several times what an error can reach, as one on the wrong side of a tie is.
    pub fn has_jump(self) -> bool {
        self.worst > (REACH * REACH).powi(2)
    }

    /// Whether the errors are of the size of rounding.
    pub fn is_rounding(self) -> bool {
        self.own_sum <= self.count && self.worst <= UNLIKELY * UNLIKELY
    }

    /// Whether it fits better than `other`. The nearer of two ways may allow less, and so explain less.
    pub fn beats(self, other: Self) -> bool {
        let rank = |x: Self| (x.worst > UNLIKELY * UNLIKELY, x.sum, x.own_sum);
        rank(self) < rank(other)
    }

    /// Whether the way moves most of the group's elements.
    pub fn moves_most(self) -> bool {
        2.0 * self.moved > self.count
    }
}

/// One element of a kernel's result.
pub(super) struct ResultElement {
    pub result: f64,
    pub dtype: DType,
    /// Its value and its deviation on exact's own way.
    pub own: (f64, f64),
}

impl ResultElement {
    /// On a way that gives it this value and deviation.
    pub fn misfit(&self, (value, deviation): (f64, f64)) -> GroupMisfit {
        let (unit, own_unit) = (self.unit((value, deviation)), self.unit(self.own));
        let comparable = if unit.is_finite() && own_unit.is_finite() { own_unit } else { unit };
        let has_moved = (value - self.own.0).abs() > (REACH + UNLIKELY) * comparable;
        let is_ruled_out = deviation == 0.0 && self.result != float::round(value, self.dtype);
        let own_square = self.square(value, if is_ruled_out { 0.0 } else { unit });
        GroupMisfit::of(self.square(value, comparable), own_square, has_moved)
    }

    /// The deviation, but no less than that of the result's last rounding.
    fn unit(&self, (value, deviation): (f64, f64)) -> f64 {
        let step = FloatFormat::of(self.dtype).ulp(value.abs().max(self.result.abs()));
        if self.dtype.is_float() {
            deviation.max(step * float::ROUNDING_IN_STEPS)
        } else {
            deviation
        }
    }

    fn square(&self, value: f64, unit: f64) -> f64 {
        let rounded = float::round(value, self.dtype);
        if unit == f64::INFINITY {
            1.0
        } else if !(self.result.is_finite() && rounded.is_finite()) {
            if FloatClass::of(self.result) == FloatClass::of(rounded) { 0.0 } else { WRONG }
        } else if self.result == value {
            0.0
        } else {
            ((self.result - value) / unit).powi(2).min(WRONG)
        }
    }
}
