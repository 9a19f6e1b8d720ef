//! Checks a program's kernels and buffers before they become native code, where a compiler bug
//! would corrupt memory.

use super::ir::{BufferAccess, IrBuffer};
use super::memory::{CompiledPlan, MemorySlot};
use crate::primitives::index::IndexFactor;
use crate::{Result, ensure};
use std::collections::HashMap;

pub(super) fn verify(plan: &CompiledPlan) -> Result<()> {
    const BUG: &str = "this is a bug in tensor-parity's compiler";
    let is_input = |slot: usize| matches!(plan.slots[slot], MemorySlot::Input(..));
    // The buffer that each block of memory holds after the kernels so far.
    let mut held: HashMap<usize, IrBuffer> = HashMap::new();
    for (at, kernel) in plan.kernels.iter().enumerate() {
        for (buffer, _) in kernel.writes() {
            ensure!(!is_input(plan.buffers[&buffer].0), "kernel {at} writes to an input; {BUG}");
            held.remove(&plan.buffers[&buffer].0);
        }
        for (buffer, _) in kernel.reads() {
            let is_held = |slot| is_input(slot) || held.get(&slot) == Some(&buffer);
            let is_ready = plan.buffers.get(&buffer).is_some_and(|&(slot, _)| is_held(slot));
            ensure!(is_ready, "kernel {at} reads {buffer:?} before it is written; {BUG}");
        }
        for access in kernel.loads().into_iter().chain(kernel.stores()) {
            let (buffer, len) = (access.buffer, plan.buffers[&access.buffer].1);
            ensure!(is_in_bounds(access, len), "kernel {at} reaches beyond {buffer:?}; {BUG}");
        }
        held.extend(
            kernel.writes().into_iter().map(|(buffer, _)| (plan.buffers[&buffer].0, buffer)),
        );
    }
    for (slot, kind) in plan.slots.iter().enumerate() {
        let must_be_written = matches!(kind, MemorySlot::Output(1.., _));
        ensure!(!must_be_written || held.contains_key(&slot), "no kernel writes an output; {BUG}");
    }
    Ok(())
}

/// Whether an access stays within a buffer of `len` elements. The range of an index is known
/// tightly only for a strided access without bounds checks, so all other accesses are accepted
/// unchecked.
fn is_in_bounds(access: &BufferAccess, len: usize) -> bool {
    let offset = &access.offset;
    let is_strided = access.guards.is_empty()
        && offset.terms.iter().all(|term| matches!(term.0, IndexFactor::Var(..)));
    !is_strided || offset.constant >= 0 && offset.max_value() < len as i64
}
