//! Support for hot loops on the host: large allocations, vector instructions and threads.

pub(crate) mod pages;
pub(crate) mod partitioned;
pub(crate) mod pool;
pub(crate) mod simd;
pub(crate) mod sums;
pub(crate) mod threads;
