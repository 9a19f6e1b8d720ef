//! The errors that correct maths libraries make inside one operation, in unit roundoffs of the
//! working type (f32, or f64 in f64 tests).
//!
//! Each constant is the bound of a uniformly distributed error. One ulp is between one and two unit
//! roundoffs.

/// The error of a library function or a reciprocal square root. CUDA and the usual vector libraries
/// document 1 to 2 ulp. This is 1.5 ulp at the largest relative size of an ulp.
pub(crate) const FUNCTION: f64 = 3.0;

/// The extra error when a kernel takes two steps where the formula has one, such as multiplying by
/// a reciprocal or rescaling an exponent. The extra step has a rounded factor and a rounded result,
/// and at worst those two errors add up.
pub(crate) const EXTRA_STEP: f64 = 2.0;
