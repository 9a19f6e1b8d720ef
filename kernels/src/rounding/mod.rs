//! How errors of rounding are described and carried on. Each operation's rule is written in these terms.
//!
//! An [`Estimate`] has exact values with the errors that a sound implementation may have. `samples` carry
//! random errors of those sizes through the graph, where they add up or cancel as real ones do.
//! docs/budget.md explains the method.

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
