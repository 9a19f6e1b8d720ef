//! `clamp`, which needs a gradient of its own if a bound is a tensor.

use crate::ops::prelude::*;

impl Expr {
    /// `self.maximum(low).minimum(high)`, with the gradient of PyTorch's `clamp`: an element that
    /// equals a bound gets all of the gradient, and a NaN gets none.
    #[track_caller]
    pub fn clamp(self, low: impl Into<Operand>, high: impl Into<Operand>) -> Self {
        let (low, high) = (low.into(), high.into());
        let clamped = self.maximum(low).minimum(high);
        // `maximum` and `minimum` with a number already have that gradient.
        if low.tensor().or(high.tensor()).is_none() {
            return clamped;
        }
        let dtype = clamped.dtype();
        let operands = [self.to_dtype(dtype), self.rounded(low, dtype), self.rounded(high, dtype)];
        clamped.result_of(Composite::Clamp, &operands)
    }
}

/// The gradient of one of the three operands of `clamp`, in the shape of the result. Where
/// `high < low`, the result is `high`.
pub(super) fn gradient(&GradientStep { slot, operands, dy, .. }: &GradientStep<'_>) -> Expr {
    let (x, low, high) = (operands[1], operands[2], operands[3]);
    dy.masked(match slot {
        1 => x.ge(low) & x.le(high),
        2 => x.lt(low) & low.lt(high),
        _ => x.gt(high) | high.lt(low),
    })
}
