//! Assigns registers to slots.
//!
//! Compilers write PTX with a new register for nearly every result, so a large kernel has tens of
//! thousands. Registers that are never live together share a slot, which keeps a warp's registers
//! in the processor's cache.

use super::flow;
use crate::ptx::{Body, Instruction, Operand};
use crate::registers::Slot;
use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// The instructions from the first to the last at which a register may hold a value that is needed.
#[derive(Clone, Copy)]
struct Lifetime {
    first: usize,
    last: usize,
    /// True if the first of them sets the register in every lane that reaches it.
    starts_with_write: bool,
}

/// Returns the slot of each register. `counts` has the numbers of narrow and of wide slots in use.
pub fn assign(body: &Body<'_>, counts: &mut [u32; 2]) -> Vec<Slot> {
    let lifetimes = lifetimes(body);
    let mut slots = Vec::from_iter(body.registers.iter().map(|ty| Slot::sink(ty.bits() == 64)));
    let mut order =
        Vec::from_iter(lifetimes.iter().enumerate().filter_map(|(at, x)| Some(((*x)?, at))));
    order.sort_by_key(|(lifetime, _)| lifetime.first);
    // For each bank, its slots with the last instruction that needs them.
    let mut occupied = [BinaryHeap::new(), BinaryHeap::new()];
    for (lifetime, register) in order {
        let bank = usize::from(slots[register].is_wide);
        let index = match occupied[bank].peek() {
            Some(&Reverse((last, index))) if last < lifetime.first => {
                occupied[bank].pop();
                index
            }
            _ => {
                counts[bank] += 1;
                counts[bank] - 1
            }
        };
        occupied[bank].push(Reverse((lifetime.last, index)));
        slots[register].index = index;
    }
    slots
}

fn lifetimes(body: &Body<'_>) -> Vec<Option<Lifetime>> {
    let mut all = vec![None; body.registers.len()];
    let mut mention = |operand: &Operand<'_>, at, starts_with_write| {
        for register in operand.registers() {
            all[register].get_or_insert(Lifetime { first: at, last: at, starts_with_write }).last =
                at;
        }
    };
    let signature = || body.parameters.iter().chain(&body.results);
    signature().for_each(|operand| mention(operand, 0, false));
    for (at, instruction) in body.instructions.iter().enumerate() {
        let (result, sources) = instruction.result_and_sources();
        sources.iter().chain(&instruction.guard).for_each(|operand| mention(operand, at, false));
        result.inspect(|operand| mention(operand, at, instruction.guard.is_none()));
    }
    signature().for_each(|operand| mention(operand, body.instructions.len(), false));

    let (loops, joins) = (loops(&body.instructions), flow::joins(body));
    for lifetime in all.iter_mut().flatten() {
        // If no branch leads into its lifetime, every read comes after the first write.
        let next_join = joins.partition_point(|&join| join <= lifetime.first);
        if lifetime.starts_with_write
            && joins.get(next_join).is_none_or(|&join| join > lifetime.last)
        {
            continue;
        }
        let touched =
            loops.iter().filter(|(first, last)| *first <= lifetime.last && lifetime.first <= *last);
        let (first, last) =
            touched.fold((lifetime.first, lifetime.last), |a, b| (a.0.min(b.0), a.1.max(b.1)));
        (lifetime.first, lifetime.last) = (first, last);
    }
    all
}

/// The first and last instruction of each range that backward branches span. Ranges that overlap
/// are merged.
fn loops(instructions: &[Instruction<'_>]) -> Vec<(usize, usize)> {
    let mut merged: Vec<(usize, usize)> = vec![];
    for (at, instruction) in instructions.iter().enumerate() {
        let Some(mut first) = instruction.targets().iter().copied().min().filter(|&to| to <= at)
        else {
            continue;
        };
        while let Some((earlier, _)) = merged.pop_if(|(_, last)| *last >= first) {
            first = first.min(earlier);
        }
        merged.push((first, at));
    }
    merged
}
