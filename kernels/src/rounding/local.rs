//! What an elementwise operation does at one element.

use super::REACH;

/// One element of an operand.
#[derive(Clone, Copy)]
pub(crate) struct OperandPoint {
    pub value: f64,
    pub variance: f64,
}

impl OperandPoint {
    /// Whether a sound implementation might have `x` here.
    #[inline]
    pub fn reaches(self, x: f64) -> bool {
        let gap = self.value - x;
        (self.variance > 0.0) & (gap * gap <= REACH * REACH * self.variance)
    }
}

/// Whether a result is rounded when it is stored. It is as wide as a value, so that rules vectorise.
#[derive(Clone, Copy, PartialEq)]
#[repr(u64)]
pub(crate) enum StoreRounding {
    /// It is one of the operands' values, or an integer.
    Unchanged,
    /// It has the digits of an operand, so only the subnormal range can round it.
    Scaled,
    Rounded,
    /// It is free of error so far. If the format holds it, every sound implementation gives exactly that,
    /// and a jump that it stands on has only one right side.
    FromExact,
}

/// What an operation does at one element.
#[derive(Clone, Copy)]
pub(crate) struct LocalError<const N: usize> {
    pub value: f64,
    /// How much of each operand's error arrives.
    pub slopes: [f64; N],
    /// The variance that the operation adds.
    pub variance: f64,
    /// The deviation of an added error that pulls all elements at once, with its direction here.
    pub drift: f64,
    /// If the rounding is that of adding this to a stored value, and else NaN.
    pub addend: f64,
    /// How the result itself is rounded, on top of that.
    pub store: StoreRounding,
    /// Whether a sound result may be anything.
    pub is_open: bool,
}

impl<const N: usize> LocalError<N> {
    /// A result that adds no error.
    #[inline]
    pub fn new(value: f64, slopes: [f64; N]) -> Self {
        Self {
            value,
            slopes,
            variance: 0.0,
            drift: 0.0,
            addend: f64::NAN,
            store: StoreRounding::Unchanged,
            is_open: false,
        }
    }

    /// A result that may be anything, because an operand is within its error of a pole.
    #[inline]
    pub fn unbounded(value: f64) -> Self {
        Self { is_open: true, ..Self::new(value, [0.0; N]) }
    }

    #[inline]
    pub fn plus(self, variance: f64) -> Self {
        Self { variance: self.variance + variance, ..self }
    }

    #[inline]
    pub fn drifting(self, drift: f64) -> Self {
        Self { drift: self.drift + drift, ..self }
    }

    /// A result that is rounded as `store` says, unless it `is_exact` so far.
    #[inline(always)]
    pub fn rounded(self, store: StoreRounding, is_exact: bool) -> Self {
        Self { store: if is_exact { StoreRounding::FromExact } else { store }, ..self }
    }

    /// Adds the rounding of the result.
    #[inline]
    pub fn stored(self) -> Self {
        Self { store: StoreRounding::Rounded, ..self }
    }
}
