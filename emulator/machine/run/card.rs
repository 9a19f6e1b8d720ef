//! The limits of the emulated card.

use crate::job::{Fault, Settings};

#[derive(Clone, Copy)]
pub struct Card {
    /// The compute capability, such as 90.
    pub architecture: u32,
    pub multiprocessors: usize,
    /// The most shared memory that one block can have, in bytes.
    pub shared_bytes: usize,
    pub threads_per_multiprocessor: usize,
    pub blocks_per_multiprocessor: usize,
}

impl Card {
    pub const MAX_THREADS: usize = 1024;
    pub const MAX_BLOCK: [usize; 3] = [1024, 1024, 64];
    pub const MAX_GRID: [usize; 3] = [(1 << 31) - 1, 65535, 65535];
    pub const MAX_CLUSTER: usize = 16;

    /// A block can have this much shared memory unless the host asks for more.
    pub const DEFAULT_SHARED_BYTES: usize = 48 << 10;

    /// The shared memory that the system takes for each block.
    pub const RESERVED_SHARED_BYTES: usize = 1 << 10;

    /// The card that stands for a compute capability: a T4, an A100, an A10, an L40 or an H100.
    pub fn new(settings: &Settings) -> Result<Self, Fault> {
        settings.check()?;
        let architecture = settings.architecture;
        let (multiprocessors, shared_kib, threads_per_multiprocessor, blocks_per_multiprocessor) =
            match architecture {
                75 => (40, 64, 1024, 16),
                80 => (108, 163, 2048, 32),
                86 => (72, 99, 1536, 16),
                89 => (142, 99, 1536, 24),
                _ => (132, 227, 2048, 32),
            };
        let shared_bytes = shared_kib << 10;
        Ok(Self {
            architecture,
            multiprocessors,
            shared_bytes,
            threads_per_multiprocessor,
            blocks_per_multiprocessor,
        })
    }

    /// How many blocks of this size one multiprocessor runs at a time. Registers set no limit, since
    /// PTX does not say how many a kernel needs.
    pub fn occupancy(&self, threads: usize, shared_bytes: usize) -> usize {
        let by_threads = self.threads_per_multiprocessor / threads.max(1).next_multiple_of(32);
        let by_memory = (self.shared_bytes + Self::RESERVED_SHARED_BYTES)
            / (shared_bytes + Self::RESERVED_SHARED_BYTES);
        by_threads.min(by_memory).min(self.blocks_per_multiprocessor)
    }
}
