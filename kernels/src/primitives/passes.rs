//! The named passes, and sets of them.

use crate::named::named;

named! {
    /// A step of the fusing compiler that can be switched by name.
    Pass {
        Elementwise "elementwise" "Computes chains of elementwise operations without storing, and so without rounding, in between.",
        Reduction "reduction" "Joins reductions with the operations before and after them, so that a softmax or a norm is one kernel.",
        Addmm "addmm" "Applies elementwise operations to a matmul's or convolution's result before it is stored.",
        Horizontal "horizontal" "Joins matmuls that have the same left operand.",
        Fma "fma" "Computes `a * b + c` with one rounding.",
        DropCasts "drop_casts" "Ignores conversions to `f16` and `bf16` inside the graph. Off by default.",
        OnePassVariance "one_pass_variance" "Computes a variance as `mean(x^2) - mean(x)^2`. Off by default.",
        Tf32 "tf32" "Rounds the `f32` operands of matrix products to 11 significant bits. Off by default.",
    }
}

/// The passes that are switched on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Passes {
    bits: u32,
    pub(crate) is_for_cpu: bool,
}

impl Passes {
    /// No pass: a kernel for each operation or more, with every result stored.
    pub const NONE: Self = Self { bits: 0, is_for_cpu: false };

    /// Whether `pass` is on.
    pub const fn has(self, pass: Pass) -> bool {
        self.bits >> pass as u32 & 1 == 1
    }

    /// The same passes, with `pass` switched on or off.
    #[must_use]
    pub const fn with(self, pass: Pass, is_on: bool) -> Self {
        Self { bits: self.bits & !(1 << pass as u32) | (is_on as u32) << pass as u32, ..self }
    }

    /// The same passes, for a plan that runs only on the CPU. Its products may then read quantised blocks.
    #[must_use]
    pub const fn for_cpu(self) -> Self {
        Self { is_for_cpu: true, ..self }
    }
}

/// The passes that only change rounding.
impl Default for Passes {
    fn default() -> Self {
        [Pass::Elementwise, Pass::Reduction, Pass::Addmm, Pass::Horizontal, Pass::Fma]
            .into_iter()
            .fold(Self::NONE, |passes, pass| passes.with(pass, true))
    }
}
