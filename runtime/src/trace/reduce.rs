//! Reductions.

use super::Expr;
use tensor_parity_kernels::ops::{Op, Reduction};

macro_rules! reductions {
    ($($method:ident $keepdim:ident $kind:ident $doc:literal)*) => {$(
        #[doc = $doc]
        #[track_caller]
        pub fn $method(self, axis: isize) -> Self {
            self.$keepdim(axis).squeeze(axis)
        }

        #[doc = concat!("As [`", stringify!($method), "`](Self::", stringify!($method), "), and the axis stays with size 1.")]
        #[track_caller]
        pub fn $keepdim(self, axis: isize) -> Self {
            self.reduce(Reduction::$kind, axis)
        }
    )*};
}

impl Expr {
    reductions! {
        sum sum_keepdim Sum "The sum along an axis. That of a mask is an `i64` count."
        mean mean_keepdim Mean "The mean along an axis."
        max max_keepdim Max "The largest element along an axis, or NaN if there is one."
        min min_keepdim Min "The smallest element along an axis, or NaN if there is one."
        argmax argmax_keepdim Argmax "The `i64` position of the first largest element along an axis. NaN counts as largest."
    }

    /// The variance along an axis: the squared distances from the mean over `n - correction`.
    #[track_caller]
    pub fn var(self, axis: isize, correction: usize) -> Self {
        self.var_keepdim(axis, correction).squeeze(axis)
    }

    /// As [`var`](Self::var), and the axis stays with size 1.
    #[track_caller]
    pub fn var_keepdim(self, axis: isize, correction: usize) -> Self {
        self.reduce(Reduction::Var { correction }, axis)
    }

    /// The running sums along an axis.
    #[track_caller]
    pub fn cumsum(self, axis: isize) -> Self {
        self.to_number().apply(Op::Cumsum { axis: self.axis("cumsum", axis) }, &[])
    }

    #[track_caller]
    fn reduce(self, kind: Reduction, axis: isize) -> Self {
        let axis = self.axis(Op::Reduce { kind, axis: 0 }.name(), axis);
        let x = match kind {
            Reduction::Sum => self.to_number(),
            Reduction::Mean | Reduction::Var { .. } => self.to_float(),
            _ => self,
        };
        x.apply(Op::Reduce { kind, axis }, &[])
    }
}
