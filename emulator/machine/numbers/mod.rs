//! Floating-point arithmetic as the device does it.

pub mod exact;
pub mod fast;
mod format;
pub mod tensor_core;

pub use format::{Format, Rounding, power_of_two};
