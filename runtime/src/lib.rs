//! Tests fused tensor kernels under plain `cargo test`, and tells rounding from bugs.
//!
//! Write the graph that your kernel computes. [`parity_test`] runs it one operation at a time, fused
//! on the CPU and fused on the GPU, runs your own kernels beside those, and judges each against the
//! exact result. You give no tolerance: the error that rounding may cause is worked out for each
//! element.
//!
//! ```
//! use tensor_parity::prelude::*;
//!
//! #[parity_test(dtypes(f32, bf16), kernels(my_silu))]
//! fn silu(g: &Graph, #[values(1, 33)] n: usize) -> Expr {
//!     g.randn("x", [8, n]).silu()
//! }
//!
//! fn my_silu(inputs: &Inputs) -> HostTensor {
//!     let x = &inputs["x"];
//!     let y = x.to_f32_vec().iter().map(|x| x / (1.0 + (-x).exp())).collect();
//!     HostTensor::from_f32(y, x.shape(), x.dtype())
//! }
//! ```
//!
//! # Features
//!
//! | Feature | Effect |
//! |---|---|
//! | `cuda` | Runs the GPU tests, which are otherwise ignored. No toolkit is needed to build. |
//! | `cuda-emulator` | Adds tests that run the same CUDA source on the host, with a C++ compiler. |
//! | `gguf` | Adds `Packed::load`, which reads quantised weights from a GGUF file. |

#[doc(hidden)]
pub mod __private;
#[doc(hidden)]
pub mod __suite;
pub mod adapter;
mod backend;
mod case;
mod checks;
mod config;
mod diagnose;
mod harness;
mod host;
pub mod report;
mod trace;
mod variants;

pub use backend::{Backend, Eager, KernelOutputs, Request, Switch};
pub use case::Case;
pub use checks::Run;
pub use config::Rule;
pub use report::{Report, Verdict};
pub use tensor_parity_kernels::compile::Pass;
pub use tensor_parity_kernels::graph::Expr;
pub use tensor_parity_kernels::ops::{Attention, Conv, Operand, Pool, Sides};
pub use tensor_parity_kernels::tensor::quant::{Packed, Quant};
pub use tensor_parity_kernels::{DType, Element, Error, HostTensor};
pub use trace::inputs::{Float, Inputs, Output};
pub use trace::{Fill, Graph, GraphOutputs};
pub use variants::{CudaLaunch, CudaScalar, Fused};
pub use {approx, half};

/// Expands a graph function into a test for each dtype, value and variant.
///
/// The function takes a [`&Graph`](Graph), returns [`Expr`]s, and stays callable. Each further
/// parameter is marked `#[values(1, 33)]`, for a test per value, or `#[dim(1..=4097)]`, for a sweep
/// of sizes inside each test. `#[ignore]`, `#[cfg]` and doc comments carry over.
///
/// ```
/// # use tensor_parity::prelude::*;
/// #[parity_test(dtypes(f16, f32), stress, variants(eager, fused_cpu(rounding = once)))]
/// fn softmax(g: &Graph, #[dim(1..=130)] n: usize) -> Expr {
///     g.randn("x", [4, n]).softmax(-1)
/// }
/// ```
///
/// ## Options
///
#[doc = tensor_parity_macros::options_table!()]
pub use tensor_parity_macros::parity_test;

/// Makes a function an assertion of every test in its module and the modules below.
///
/// ```
/// # use tensor_parity::prelude::*;
/// #[parity_check]
/// fn is_not_negative(run: &Run) -> Result<(), String> {
///     match run.outputs()[0].to_f64_vec().into_iter().find(|&x| x < 0.0) {
///         Some(x) => Err(format!("found {x}")),
///         None => Ok(()),
///     }
/// }
/// ```
pub use tensor_parity_macros::parity_check;

/// Sets options for the tests of a module and of the modules below it, for all dtypes or for one.
///
/// The nearest setting wins: a kernel's, the attribute's, the module's, an outer module's. A numeric
/// rule is taken whole from one place and never merged. An output goes by the rule of its own dtype,
/// and a dtype with no rule gets the budget.
///
/// ```
/// # use tensor_parity::prelude::*;
/// tolerance!(bf16(ulp = 2, atol = 1e-3), f32(rtol = 1e-5, atol = 1e-6), nonfinite = forbid);
/// ```
pub use tensor_parity_macros::tolerance;

/// Makes a [`Rule`] from the options that [`tolerance!`] takes for all dtypes. The module's own
/// settings and checks hold behind it.
///
/// ```
/// # use tensor_parity::prelude::*;
/// let case = Case::new(DType::F32, |g| g.randn("x", [64]).exp());
/// assert!(case.judge_by(case.eager(), &rule!(ulp = 1, reference = exact)).passed());
/// ```
pub use tensor_parity_macros::rule;

/// Asserts that two slices, `Vec`s or [`HostTensor`]s agree, and else panics with the worst elements.
///
/// It takes `ulp`, `rtol`, `atol`, `nonfinite`, `signed_zero`, `flush_subnormals` and
/// `allow_inconclusive`. With no graph there is no budget, so without a rule here or in a
/// [`tolerance!`] the values must be equal. The expected ones may have a wider float type, and stand
/// for the inputs under `no_new_nan`.
///
/// ```
/// # use tensor_parity::prelude::*;
/// assert_parity!([0.1f32 * 3.0 * 3.0], [0.9f32], ulp = 2);
/// ```
pub use tensor_parity_macros::assert_parity;

/// A traced graph, for a [`Backend`] to walk.
pub mod graph {
    pub use tensor_parity_kernels::graph::{Node, Program};
    pub use tensor_parity_kernels::ops::custom::Custom;
    pub use tensor_parity_kernels::ops::{
        AttentionForm, Binary, Bitwise, Compare, Composite, Op, Reduction, Unary, Window,
    };
}

/// The values that the methods of [`Rule`] take.
pub mod options {
    pub use crate::config::options::{
        Accumulate, Convolution, Matmul, NonFinite, Precision, Reference, Rounding,
    };
}

/// The macros, and the types that tests and kernels use.
pub mod prelude {
    pub use crate::{
        Attention, Backend, Case, Conv, CudaLaunch, DType, Element, Error, Expr, Fill, Float,
        Graph, HostTensor, Inputs, Output, Packed, Pool, Quant, Report, Request, Run, Verdict,
        assert_parity, parity_check, parity_test, rule, tolerance,
    };
}
