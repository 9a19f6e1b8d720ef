//! Powers of integers. They are built from products, since `pow` need not be exact.

use crate::ops::prelude::*;

/// The number of exponent bits that are used. With a larger exponent, the power of any base but 0
/// and ±1 is far beyond 2^53.
const EXPONENT_BITS: u32 = 6;

impl Expr {
    /// Raises integers to integer powers by repeated squaring. No intermediate value is larger than
    /// the result.
    #[track_caller]
    pub(crate) fn integer_power(self, exponent: Self) -> Self {
        // A negative power truncates to 0, unless the base is ±1 and so is its own reciprocal.
        let base = (exponent.lt(0.0) * self.abs().ne(1.0)).where_cond(0.0, self);

        // For an exponent beyond `EXPONENT_BITS` bits, only its parity still matters.
        let largest_even = f64::from((1 << EXPONENT_BITS) - 2);
        let size = exponent.abs();
        let parity = size - (size.to_dtype(DType::F64) * 0.5).to_dtype(DType::I64) * 2.0;
        let mut rest = size.minimum(parity + largest_even);

        let mut power = base.eq(base).to_number();
        for bit in (0..EXPONENT_BITS).rev() {
            let weight = f64::from(1 << bit);
            let is_set = rest.ge(weight);
            power = power * power * is_set.where_cond(base, 1.0);
            rest = is_set.where_cond(rest - weight, rest);
        }
        power
    }
}
