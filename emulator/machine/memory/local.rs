//! The stack of one thread: its local variables, and the calls that it is in.

use super::{Checked, Part, Payload, Violation};
use crate::lanes::{self, Mask};
use crate::link::{Kernel, Place, Routine};
use crate::run::Context;
use std::ops::Range;
use std::sync::Arc;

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
    pub results: Arc<[Place]>,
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

impl Context<'_, '_> {
    /// Returns the lanes that read unwritten bytes.
    pub(super) fn load_local(&mut self, part: &Part, into: &mut Payload) -> Checked<Mask> {
        let (mut unwritten, pattern, kernel) = (0, self.filler().to_le_bytes(), self.grid.kernel);
        for lane in lanes::each(part.lanes) {
            let stack = self.warp.stack(part.thread(lane));
            if !stack.is_in_bounds(kernel, part.bytes(lane)) {
                return Err((lane, Violation::OutOfBounds));
            }
            let number = part.bytes(lane).rev().fold(0, |number, at| {
                unwritten |= Mask::from(stack.get(at).is_none()) << lane;
                number << 8 | u128::from(stack.get(at).unwrap_or(pattern[at % 2]))
            });
            into.set(lane, number);
        }
        Ok(unwritten)
    }

    /// Returns true if that changed anything.
    pub(super) fn store_local(&mut self, part: &Part, values: &Payload) -> Checked<bool> {
        let (mut has_changed, kernel) = (false, self.grid.kernel);
        for lane in lanes::each(part.lanes) {
            let stack = self.warp.stack(part.thread(lane));
            if !stack.is_in_bounds(kernel, part.bytes(lane)) {
                return Err((lane, Violation::OutOfBounds));
            }
            for (old, new) in stack.bytes_mut(part.bytes(lane)).iter_mut().zip(values.bytes(lane)) {
                has_changed |= old.replace(new) != Some(new);
            }
        }
        Ok(has_changed)
    }
}
