//! Checked memory.
//!
//! Every state space has a range of generic addresses, and `access` sends each lane to its space.

mod access;
mod global;
mod local;
mod payload;
mod shared;

pub use access::Request;
pub use global::{Allocation, GlobalMemory};
pub use local::{Call, LocalMemory, MAX_STACK_BYTES};
pub use payload::{Payload, little_endian};
pub use shared::SharedMemory;

use crate::races::{Access, Conflict};
use payload::Part;

/// The generic addresses of a state space whose own addresses have 32 bits.
#[derive(Clone, Copy)]
pub struct Window(u64);

// These lie below all buffers, in a range that the host does not use either.
pub const LOCAL: Window = Window(0x0c00 << 32);
pub const SHARED: Window = Window(0x0d00 << 32);
/// The address of a function is its position in its module.
pub const FUNCTIONS: Window = Window(0x0e00 << 32);
/// The arguments of the running kernel.
pub const PARAMETERS: Window = Window(0x0f00 << 32);

/// In a shared address, the bits from this one up choose a block of the cluster. They are 0 for the
/// thread's own block, and otherwise one more than the block's rank.
pub const RANK_SHIFT: u32 = 24;

impl Window {
    #[inline]
    pub const fn address(self, offset: u32) -> u64 {
        self.0 | offset as u64
    }

    #[inline]
    pub fn offset(self, address: u64) -> Option<u32> {
        address.wrapping_sub(self.0).try_into().ok()
    }
}

/// Why one lane's access to a state space failed.
pub enum Violation {
    OutOfBounds,
    /// The lane changes this byte of an input.
    ReadOnly(usize),
    /// The lane reads what the launch has written, through a cache that does not see writes.
    Stale,
    /// The conflict's offset is that in the whole buffer or block.
    Race(Conflict),
    /// The lane reads asynchronously what this write has left, with no `fence.proxy` in between.
    Unfenced(Access),
}

/// The result of a warp's access. An error has the first lane that failed.
type Checked<T> = Result<T, (usize, Violation)>;

/// Converts a conflict in the page that holds `offset`.
fn race(lane: usize, offset: usize) -> impl Fn(Conflict) -> (usize, Violation) {
    let page = offset - offset % crate::races::PAGE;
    move |conflict| (lane, Violation::Race(Conflict { offset: page + conflict.offset, ..conflict }))
}
