//! The process that a test runs in: its environment, its memory, and its panics.

pub(crate) mod env;
pub(crate) mod memory;
pub(crate) mod ticker;
pub(crate) mod unwind;
