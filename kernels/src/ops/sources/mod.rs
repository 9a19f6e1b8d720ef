//! Operations with no operands: inputs, scalars and `arange`.

mod arange;
mod complement;
mod input;
mod scalar;

pub(super) use arange::Arange;
pub(crate) use complement::Complement;
pub(super) use input::Input;
pub(super) use scalar::Scalar;
pub(crate) use scalar::ScalarRelations;
