//! Options as the macros write them down. docs/options.md explains each.

use std::fmt;
use tensor_parity_kernels::fuse::Pass;

/// A line of the user's source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub(crate) file: &'static str,
    pub(crate) line: u32,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

macro_rules! options {
    ($($(#[$doc:meta])* $name:ident: $type:ty,)*) => {
        /// The options that were given in one place.
        #[derive(Clone, Copy, Debug)]
        pub struct Options {
            /// Where they stand.
            pub place: Place,
            $($(#[$doc])* pub $name: Option<$type>,)*
        }

        impl Options {
            /// No options, at this place.
            pub const fn at(file: &'static str, line: u32) -> Self {
                Self { place: Place { file, line }, $($name: None,)* }
            }

            /// An option that both give, with different values.
            pub(crate) fn disagreement(&self, other: &Self) -> Option<&'static str> {
                let differs = [$((stringify!($name), self.$name.zip(other.$name).is_some_and(|(a, b)| a != b))),*];
                differs.into_iter().find(|option| option.1).map(|option| option.0)
            }
        }
    };
}

options! {
    /// An element passes within this many representable values of the reference.
    ulp: u64,
    /// An element passes within `atol + rtol * |reference|`.
    rtol: f64,
    /// An element passes within `atol + rtol * |reference|`.
    atol: f64,
    /// What an explicit rule compares with: `eager` or `exact`.
    reference: Reference,
    /// Judges by the rounding budget, under a module that set an explicit rule.
    budget: bool,
    /// How often the kernel may round to the dtype: `per_op` or `once`.
    rounding: Rounding,
    /// The type that the kernel keeps running sums in.
    accumulate: Accumulate,
    /// The precision of the operands of the kernel's matrix products.
    matmul: Matmul,
    /// Allows the errors of CUDA's fast intrinsics.
    fast_math: bool,
    /// Where Inf and NaN may stand: `must_match`, `no_new_nan`, `forbid` or `ignore`.
    nonfinite: NonFinite,
    /// Tells -0 from +0.
    signed_zero: bool,
    /// Allows subnormals to become zero.
    flush_subnormals: bool,
    /// Passes a test that could not have failed.
    allow_inconclusive: bool,
    /// Skips the check that a second run repeats the first.
    nondeterministic: bool,
    /// The inputs that are batched on axis 0. A sample's output must not depend on its position.
    batch_invariant: &'static [&'static str],
    /// The inputs that are batched on axis 0. A sample must give the same output alone.
    batch_size_invariant: &'static [&'static str],
    /// The first seed.
    seed: u64,
    /// How many seeds to run.
    seeds: u64,
    /// Also runs on hard input values.
    stress: StressChoice,
    /// Also runs on strided inputs.
    layouts: &'static [Layout],
    /// Switches fusion passes by name.
    fusion: &'static [(Pass, bool)],
    /// The test passes only on this verdict.
    should_fail: crate::Verdict,
}

/// What `stress` says.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct StressChoice {
    /// Whether any family runs.
    pub is_on: bool,
    /// The families to run, or none for all.
    pub only: &'static [&'static str],
    /// The families not to run.
    pub except: &'static [&'static str],
    /// The inputs that keep their values.
    pub fixed: &'static [&'static str],
}

impl StressChoice {
    /// The parts that were given.
    fn parts(self) -> impl Iterator<Item = (&'static str, &'static [&'static str])> {
        let parts = [("only", self.only), ("except", self.except), ("fixed", self.fixed)];
        parts.into_iter().filter(|(_, names)| !names.is_empty())
    }

    pub(crate) fn is_narrowed(self) -> bool {
        self.parts().next().is_some()
    }
}

impl fmt::Display for StressChoice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = self.parts().map(|(part, names)| format!("{part}({})", names.join(", ")));
        write!(f, "stress({})", parts.collect::<Vec<_>>().join(", "))
    }
}

macro_rules! choices {
    ($($(#[$doc:meta])* $enum:ident { $($variant:ident $word:literal),* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $enum {
            $(#[doc = concat!("`", $word, "`")] $variant),*
        }

        impl fmt::Display for $enum {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(match self {
                    $(Self::$variant => $word),*
                })
            }
        }
    )*};
}

choices! {
    /// The values of `reference`.
    Reference { Eager "eager", Exact "exact" }
    /// The values of `rounding`.
    Rounding { PerOp "per_op", Once "once" }
    /// The values of `accumulate`.
    Accumulate { F16 "f16", Bf16 "bf16", F32 "f32" }
    /// The values of `matmul`.
    Matmul { Tf32 "tf32", F32 "f32" }
    /// The values of `nonfinite`.
    NonFinite { MustMatch "must_match", NoNewNan "no_new_nan", Forbid "forbid", Ignore "ignore" }
    /// The values in `layouts`.
    Layout { Transposed "transposed", Sliced "sliced", Broadcast "broadcast" }
}
