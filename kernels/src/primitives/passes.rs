//! The compiler's named passes, and sets of them.

use crate::named::named;

named! {
    /// A pass of the fusing compiler, which can be switched on or off by name.
    Pass {
        Elementwise "elementwise" "Fuses chains of elementwise operations, so that intermediates are not stored or rounded to their dtype.",
        Reduction "reduction" "Fuses reductions with the operations before and after them, so that a softmax or a norm is one kernel.",
        Addmm "addmm" "Applies elementwise operations to a matmul's or convolution's result before it is stored.",
        Horizontal "horizontal" "Fuses matmuls that have the same left operand.",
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
    /// Whether the compiled kernels will run only on the CPU, where a matmul may read quantised
    /// blocks directly.
    pub(crate) is_for_cpu: bool,
}

impl Passes {
    /// All compiler passes are off: each operation gets at least one kernel, and every result is
    /// stored.
    pub const NONE: Self = Self { bits: 0, is_for_cpu: false };

    /// Whether `pass` is on.
    pub const fn has(self, pass: Pass) -> bool {
        self.bits >> pass as u32 & 1 == 1
    }

    /// This set with `pass` switched on or off.
    #[must_use]
    pub const fn with(self, pass: Pass, is_on: bool) -> Self {
        Self { bits: self.bits & !(1 << pass as u32) | (is_on as u32) << pass as u32, ..self }
    }

    /// This set of passes, for compiling kernels that will run only on the CPU. Their matrix
    /// products may then read quantised blocks directly.
    #[must_use]
    pub const fn for_cpu(self) -> Self {
        Self { is_for_cpu: true, ..self }
    }
}

/// The default is the fusion passes, which affect results only through rounding.
impl Default for Passes {
    fn default() -> Self {
        [Pass::Elementwise, Pass::Reduction, Pass::Addmm, Pass::Horizontal, Pass::Fma]
            .into_iter()
            .fold(Self::NONE, |passes, pass| passes.with(pass, true))
    }
}
