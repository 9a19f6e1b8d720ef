//! The two references that kernels are compared with: the eager one, which rounds after each
//! operation, and the exact one in f64, which also gives the rounding budget. Neither shares
//! arithmetic with generated code.

pub mod eager;
pub(crate) mod exact;
mod nan_flow;
mod padding;
mod tiles;

pub use exact::{Budgets, Unchecked};
pub use nan_flow::inherited_nans;
pub use padding::{padding, without_padding};
pub use tiles::largest_whole_tensor;
