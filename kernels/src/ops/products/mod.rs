//! Matrix products. `matmul` has the operation and `errors` its rounding rule, which convolution
//! and attention also use.

mod blocks;
pub(crate) mod dense;
pub(super) mod errors;
mod factors;
pub(super) mod integers;
mod matmul;
mod squares;
mod sums;
mod tensor_cores;

pub(super) use matmul::{Matmul, in_primitives};
