//! The process that a test runs in: environment variables, memory limits, progress messages and
//! panics.

pub(crate) mod env;
pub(crate) mod memory;
pub(crate) mod ticker;
pub(crate) mod unwind;
