//! The model of rounding errors, in which each operation in `ops` writes its rounding rule.
//!
//! An [`Estimate`] holds a tensor's exact values and, for each element, the standard deviation of
//! the error that a correct kernel may have. The `samples` module simulates errors of those sizes
//! and propagates them through the graph, where they add up or cancel as real ones do.
//! docs/reference/budget.md explains the method.
//!
//! These terms recur:
//!
//! - The *working type* is the type that arithmetic is done in: f32, or f64 in f64 tests.
//! - An *error sample* is one simulated set of rounding errors, with one error for each element.
//! - A *drift* is a systematic error. All elements of a result share one random factor for it, so
//!   it does not average out over them.
//! - An element is *unbounded* if a correct kernel may give any value for it, as near a pole. Its
//!   standard deviation is infinite.
//! - A *tie* is a value so near a discontinuity that rounding may go either way. Each possible
//!   outcome is a *branch* of the tie.

pub(crate) mod accuracy;
pub(crate) mod alike;
pub(crate) mod curves;
pub(crate) mod estimate;
pub(crate) mod fast_math;
pub(crate) mod identity;
pub(crate) mod jumps;
pub mod limits;
pub(crate) mod local;
mod moves;
pub(crate) mod precision;
pub(crate) mod samples;
pub(crate) mod summation;
pub(crate) mod thresholds;
pub(crate) mod wgsl;

pub use estimate::{Estimate, TieBranch};
pub(crate) use precision::NodePrecision;
pub use precision::{Contract, Convolution, Subnormals};

pub(crate) use thresholds::REACH;
