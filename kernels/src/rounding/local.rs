//! The input and output of an elementwise operation's rounding rule, for a single element.

use super::REACH;

/// One element of an operand: its exact value and the variance of its error.
#[derive(Clone, Copy)]
pub(crate) struct OperandPoint {
    pub value: f64,
    pub variance: f64,
}

impl OperandPoint {
    /// Whether the element has a rounding error that could make it `x` in a correct kernel.
    #[inline]
    pub fn reaches(self, x: f64) -> bool {
        let gap = self.value - x;
        (self.variance > 0.0) & (gap * gap <= REACH * REACH * self.variance)
    }
}

/// How an operation's result is rounded when it is stored. The enum is as wide as an `f64`, so that
/// the loops over elements vectorise.
#[derive(Clone, Copy, PartialEq)]
#[repr(u64)]
pub(crate) enum StoreRounding {
    /// Not rounded: the result is one of the operands' values, or an integer.
    Unchanged,
    /// The result is an operand times a power of two, so it is only rounded in the subnormal range.
    Scaled,
    Rounded,
    /// The result has no error before it is stored. If the format represents it, every correct
    /// kernel gives exactly that value, so even on a discontinuity only one branch is correct.
    FromExact,
}

/// The exact result of an operation with `N` operands at one element, and the parts of its error.
#[derive(Clone, Copy)]
pub(crate) struct LocalError<const N: usize> {
    pub value: f64,
    /// The factor by which each operand's error enters the result: roughly the partial derivatives.
    pub slopes: [f64; N],
    /// The variance of the independent error that the operation adds.
    pub variance: f64,
    /// The standard deviation of a systematic error that the operation adds, with a sign for its
    /// direction at this element. All elements share one random factor for this error, so it does
    /// not average out.
    pub drift: f64,
    /// If the result is an already rounded value plus a smaller addend: that addend, which alone
    /// decides the rounding error of the sum. Otherwise NaN.
    pub addend: f64,
    /// How the result is rounded when it is stored. That error is not part of `variance`.
    pub store: StoreRounding,
    /// Whether a correct kernel may give any value for this element, as it may near a pole.
    pub is_unbounded: bool,
}

impl<const N: usize> LocalError<N> {
    /// A result that only inherits its operands' errors.
    #[inline]
    pub fn new(value: f64, slopes: [f64; N]) -> Self {
        Self {
            value,
            slopes,
            variance: 0.0,
            drift: 0.0,
            addend: f64::NAN,
            store: StoreRounding::Unchanged,
            is_unbounded: false,
        }
    }

    /// A result that may have any value, for example because an operand's error reaches a pole.
    #[inline]
    pub fn unbounded(value: f64) -> Self {
        Self { is_unbounded: true, ..Self::new(value, [0.0; N]) }
    }

    /// Adds an independent error with this variance.
    #[inline]
    pub fn plus(self, variance: f64) -> Self {
        Self { variance: self.variance + variance, ..self }
    }

    /// Adds a systematic error, which does not average out over the elements. `drift` is its
    /// standard deviation, with a sign for its direction at this element.
    #[inline]
    pub fn drifting(self, drift: f64) -> Self {
        Self { drift: self.drift + drift, ..self }
    }

    /// Sets how the result is rounded when it is stored: as `store` says, or as
    /// [`StoreRounding::FromExact`] if `is_exact` says that it has no error up to then.
    #[inline(always)]
    pub fn rounded(self, store: StoreRounding, is_exact: bool) -> Self {
        Self { store: if is_exact { StoreRounding::FromExact } else { store }, ..self }
    }

    /// Marks the result as rounded when it is stored, which adds the error of that rounding.
    #[inline]
    pub fn stored(self) -> Self {
        Self { store: StoreRounding::Rounded, ..self }
    }
}
