//! What hot loops need of the machine: memory, vector instructions and threads.

pub(crate) mod pages;
pub(crate) mod pool;
pub(crate) mod simd;
pub(crate) mod threads;
