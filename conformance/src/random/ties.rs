//! Random steps that provoke ties: values so near a discontinuity that rounding may go either way.
//! They compare computed values with copies of themselves, or round them to a few levels.

use super::step::{MAX_ELEMENTS, RandomStep, count};
use tensor_parity::prelude::*;

impl RandomStep<'_> {
    pub(super) fn with_ties(&mut self, x: Expr) -> Expr {
        let x = if x.dtype().is_float() { x } else { x.to_dtype(self.g.dtype()) };
        let x = self.axis_of(x).0 * self.pick(&[0.7, -1.3, 3.0]);
        let (len, count) = (x.dim(-1), count(x));
        if count == 0 || count * len.max(10) > 4 * MAX_ELEMENTS {
            return x;
        }
        let k = 1 + self.below(len.min(4));
        match self.below(8) {
            0 => x.ge(x.topk(k, -1).0.narrow(-1, k - 1, 1)).where_cond(x, 0.0),
            1 => x.unsqueeze(-1).gt(x.unsqueeze(-2)).sum(-1),
            2 => x.eq(x.max_keepdim(-1)).where_cond(self.input(&x.shape()), 0.0),
            3 => {
                let bins = (x.sigmoid() * 10.0).floor().unsqueeze(-1);
                bins.eq(self.g.arange(10).to_dtype(bins.dtype())).sum(-2)
            }
            4 => {
                let scale = (x.abs().max_keepdim(-1) + 0.01) / 127.0;
                x.quantize(scale, 0, DType::I8).dequantize(scale, 0)
            }
            5 => self.input(&x.shape()).gather(x.round().sort(-1).1, -1),
            6 => x.topk_unsorted(k, -1).1,
            _ => x.topk_unsorted(k, -1).0.softmax(-1),
        }
    }
}
