//! Operations with no operands.

mod arange;
mod input;
mod rates;
mod scalar;

pub(super) use arange::Arange;
pub(super) use input::Input;
pub(super) use scalar::Scalar;
pub(crate) use scalar::Scalars;
