//! The errors that sound libraries have inside one operation, in unit roundoffs of the working type.
//!
//! Each is the bound of a uniform error. One unit in the last place is between one and two unit roundoffs.

/// A library function, or a reciprocal root. CUDA and the usual vector libraries document 1 to 2 units in the last
/// place, and this is the middle of that at its largest relative size.
pub(crate) const FUNCTION: f64 = 3.0;

/// One further step where a kernel does in two what the formula does in one, as in a product with a reciprocal or a
/// rescaled exponent. The step has a rounded factor and a rounded result, and at worst their errors add.
pub(crate) const EXTRA_STEP: f64 = 2.0;
