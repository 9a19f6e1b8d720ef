//! The stack of one thread: its local variables, and the calls that it is in.

use crate::link::{Kernel, Routine};
use std::ops::Range;

/// The size of a thread's stack in bytes, which is the most that a device gives it.
pub const MAX_STACK_BYTES: usize = 512 << 10;

#[derive(Clone, Default)]
pub struct LocalMemory {
    /// Each byte, or `None` if it is unwritten. The list grows when bytes are written.
    bytes: Vec<Option<u8>>,
    pub calls: Vec<Call>,
}

/// A call of a function that has not returned yet.
#[derive(Clone)]
pub struct Call {
    /// The position of the function in `Kernel::routines`.
    pub routine: usize,
    /// The address at which its variables start.
    pub frame: usize,
    /// The position of the `call` instruction.
    pub site: u32,
    /// The function's registers from before the call, if the call is recursive.
    pub saved: Vec<u64>,
    /// Where the caller wants each result.
    pub results: std::sync::Arc<[crate::link::Place]>,
}

impl LocalMemory {
    /// Each function that the thread is in with the address of its frame, from the innermost.
    pub fn frames<'a>(&self, kernel: &'a Kernel) -> impl Iterator<Item = (&'a Routine, usize)> {
        let calls =
            self.calls.iter().rev().map(|call| (&kernel.routines[call.routine], call.frame));
        calls.chain([(kernel.entry(), 0)])
    }

    /// The address for the frame of a call of `routine`, or `None` if the stack is full.
    pub fn next_frame(&self, kernel: &Kernel, routine: &Routine) -> Option<usize> {
        let (caller, frame) = self.frames(kernel).next()?;
        Some(frame + caller.frame_bytes)
            .filter(|start| start + routine.frame_bytes <= MAX_STACK_BYTES)
    }

    /// Ends the innermost call. Its variables become unwritten.
    pub fn pop(&mut self) -> Option<Call> {
        self.calls.pop().inspect(|call| self.bytes.truncate(call.frame))
    }

    /// True if these bytes lie within one variable of a function that has not returned.
    #[inline]
    pub fn is_in_bounds(&self, kernel: &Kernel, bytes: Range<usize>) -> bool {
        self.frames(kernel).find(|(_, frame)| *frame <= bytes.start).is_some_and(
            |(routine, frame)| {
                let after = routine
                    .variables
                    .partition_point(|variable| variable.start <= bytes.start - frame);
                routine.variables[..after]
                    .last()
                    .is_some_and(|variable| bytes.end - frame <= variable.end)
            },
        )
    }

    #[inline]
    pub fn get(&self, address: usize) -> Option<u8> {
        self.bytes.get(address).copied().flatten()
    }

    #[inline]
    pub fn bytes_mut(&mut self, bytes: Range<usize>) -> &mut [Option<u8>] {
        if self.bytes.len() < bytes.end {
            self.bytes.resize(bytes.end, None);
        }
        &mut self.bytes[bytes]
    }
}
