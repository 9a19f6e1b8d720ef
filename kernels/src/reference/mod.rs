//! The two runs of a graph that kernels are compared with. Neither shares arithmetic with generated code.

pub mod eager;
pub(crate) mod exact;
mod nan_flow;
mod padding;

pub use exact::{Budgets, Unchecked};
pub use nan_flow::inherited_nans;
pub use padding::{padding, without_padding};
