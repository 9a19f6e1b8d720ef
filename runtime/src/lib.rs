//! Tests fused tensor kernels under plain `cargo test`, and tells rounding errors from bugs.
//!
//! You describe what your kernel computes as a graph of tensor operations. [`parity_test`] runs
//! that graph in several ways, called *variants*: one operation at a time (`eager`), fused on the
//! CPU, fused on the GPU, and through your own kernels. Each result is compared with a reference
//! that is computed in `f64`.
//!
//! You do not choose a tolerance. For each output element, the crate works out how much error
//! rounding can cause, which is called the element's *budget*. A kernel that exceeds the budget
//! fails, with a report on where it is wrong and, if possible, why.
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
//! # Where to start
//!
//! | To | See |
//! |---|---|
//! | Write a test and choose its options | [`parity_test`] |
//! | Describe a computation and its inputs | [`Graph`], [`Expr`], [`Fill`] |
//! | Test a Rust kernel | [`Inputs`], [`HostTensor`] |
//! | Test a CUDA kernel | [`CudaLaunch`] |
//! | Test a whole inference engine | [`Backend`] |
//! | Set explicit tolerances | [`tolerance!`], [`assert_parity!`] |
//! | Check outputs without the macro | [`Case`], [`Report`] |
//!
//! # Features
//!
//! | Feature | Effect |
//! |---|---|
//! | `cuda` | Runs the GPU tests, which are otherwise ignored. No toolkit is needed to build. |
//! | `cuda-emulator` | Adds tests that compile the same CUDA source with nvcc, and run its PTX on the CPU. |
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

/// Turns a function that builds a graph into tests: one for each combination of dtype, parameter
/// value and variant.
///
/// The function takes a [`&Graph`](Graph) and returns one or more [`Expr`]s. It can still be called
/// as an ordinary function. Mark each further parameter either with `#[values(1, 33)]`, to get a
/// test for each value, or with `#[dim(1..=4097)]`, to sweep over sizes within each test.
/// `#[ignore]`, `#[cfg]` and doc comments are passed on to the tests.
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

/// Registers a function as an extra assertion for every test in its module and submodules. The
/// function gets each [`Run`], and fails the test by returning an error.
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

/// Sets options for the tests in a module and its submodules, either for all dtypes or for one.
///
/// The most specific setting wins. In order, that is the setting of a single kernel, of the test's
/// attribute, of its module, and of an outer module. A numeric rule (such as `ulp`, `rtol` and
/// `atol`) is taken from one of these places as a whole, and is never merged with another. Each
/// output is checked by the rule for its own dtype, or by the rounding budget if that dtype has no
/// rule.
///
/// ```
/// # use tensor_parity::prelude::*;
/// tolerance!(bf16(ulp = 2, atol = 1e-3), f32(rtol = 1e-5, atol = 1e-6), nonfinite = forbid);
/// ```
pub use tensor_parity_macros::tolerance;

/// Makes a [`Rule`], for checking outputs with a [`Case`]. It takes the options that [`tolerance!`]
/// takes for all dtypes. Options that it leaves out come from the enclosing module's `tolerance!`,
/// and the module's [`parity_check`] functions apply too.
///
/// ```
/// # use tensor_parity::prelude::*;
/// let case = Case::new(DType::F32, |g| g.randn("x", [64]).exp());
/// assert!(case.judge_by(case.eager(), &rule!(ulp = 1, reference = exact)).passed());
/// ```
pub use tensor_parity_macros::rule;

/// Asserts that two slices, `Vec`s or [`HostTensor`]s agree. If they do not, it panics with a
/// report of the worst elements. The actual values come first, and the expected values second.
///
/// It takes the options `ulp`, `rtol`, `atol`, `nonfinite`, `signed_zero`, `flush_subnormals` and
/// `allow_inconclusive`. There is no graph to derive a rounding budget from, so the values must be
/// equal unless a rule is given here or in a [`tolerance!`]. The expected values may have a wider
/// float type than the actual ones. For `nonfinite = no_new_nan`, they take the place of the
/// inputs.
///
/// ```
/// # use tensor_parity::prelude::*;
/// assert_parity!([0.1f32 * 3.0 * 3.0], [0.9f32], ulp = 2);
/// ```
pub use tensor_parity_macros::assert_parity;

/// The nodes and operations of a recorded graph, for a [`Backend`] to walk.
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
