//! The memory that host code has allocated through CUDA.

use crate::job::{Buffer, Fault, Role};
use crate::memory::GlobalMemory;
use std::collections::BTreeMap;

/// New memory repeats these bytes. They make a NaN in every float type of 16 bits or more, and
/// tensor-parity knows an element that was never written by them.
const UNWRITTEN: [u8; 2] = [0xf5, 0xff];

/// The values of `cudaMemoryType`.
#[derive(Clone, Copy, PartialEq)]
#[repr(u32)]
pub enum MemoryKind {
    Pageable,
    Pinned,
    Device,
    Managed,
}

pub struct Heap {
    /// The kind and the length of each allocation, by its address.
    allocations: BTreeMap<u64, (MemoryKind, usize)>,
    /// The bytes that are allocated on the device, and the most that have been.
    pub used: usize,
    pub peak: usize,
}

impl Heap {
    pub const fn new() -> Self {
        Self { allocations: BTreeMap::new(), used: 0, peak: 0 }
    }

    pub fn allocate(
        &mut self,
        memory: &mut GlobalMemory,
        kind: MemoryKind,
        bytes: usize,
    ) -> Result<u64, Fault> {
        let mut contents = UNWRITTEN.repeat(bytes.div_ceil(UNWRITTEN.len()));
        contents.truncate(bytes);
        let buffer = Buffer {
            name: "an allocation".into(),
            contents,
            element_bytes: 1,
            start: 0,
            role: Role::Scratch,
        };
        let address = if kind == MemoryKind::Device {
            memory.allocate(buffer)
        } else {
            memory.share_with_host(buffer)
        }?;
        self.allocations.insert(address, (kind, bytes));
        self.used += if kind == MemoryKind::Pinned { 0 } else { bytes };
        self.peak = self.peak.max(self.used);
        Ok(address)
    }

    /// Pinned memory has functions of its own to free it.
    pub fn free(
        &mut self,
        memory: &mut GlobalMemory,
        address: u64,
        as_pinned: bool,
    ) -> Result<(), Fault> {
        let reason = match self.allocations.get(&address) {
            None => "which it has freed already or never allocated",
            Some((MemoryKind::Pinned, _)) if !as_pinned => {
                "which is pinned memory and needs `cudaFreeHost`"
            }
            Some((MemoryKind::Device | MemoryKind::Managed, _)) if as_pinned => {
                "which is not pinned memory and needs `cudaFree`"
            }
            Some(&(_, bytes)) => {
                self.used -= if as_pinned { 0 } else { bytes };
                self.allocations.remove(&address);
                memory.remove(address);
                return Ok(());
            }
        };
        Err(Fault::memory(format!("host code frees {address:#x}, {reason}")))
    }

    pub fn free_all(&mut self, memory: &mut GlobalMemory) {
        std::mem::replace(self, Self::new())
            .allocations
            .into_keys()
            .for_each(|address| _ = memory.remove(address));
    }

    /// An address past the end of the device's memory counts as the device's, and is left for its use to report.
    pub fn kind_of(&self, memory: &GlobalMemory, address: u64) -> MemoryKind {
        let holder = memory
            .nearest(address)
            .filter(|buffer| address.wrapping_sub(buffer.address) < buffer.len() as u64);
        match holder {
            _ if GlobalMemory::is_device_address(address) => MemoryKind::Device,
            // Only `__managed__` variables are shared with the host and not allocated here.
            Some(buffer) => {
                self.allocations.get(&buffer.address).map_or(MemoryKind::Managed, |entry| entry.0)
            }
            None => MemoryKind::Pageable,
        }
    }
}
