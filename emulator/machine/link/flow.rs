//! Analyses of how control and data flow through a function.

use crate::ptx::{Body, Instruction, Operand};

/// The positions of the instructions that a branch leads to, in order.
pub fn joins(body: &Body<'_>) -> Vec<usize> {
    let mut joins =
        Vec::from_iter(body.instructions.iter().flat_map(Instruction::targets).copied());
    joins.sort_unstable();
    joins
}

/// For each instruction, its rank and whether it is a join. See `Step`.
///
/// The ranks are a reverse postorder, so both sides of a branch rank before the instruction where
/// they join, wherever the compiler has put them. The search visits the latest successor first,
/// which ranks the exit of a loop after its body.
pub fn ranks(body: &Body<'_>) -> Vec<(u32, bool)> {
    let count = body.instructions.len();
    let successors = |at: usize| {
        let instruction = &body.instructions[at];
        let leaves = instruction.guard.is_none()
            && matches!(instruction.opcode, "bra" | "brx" | "ret" | "exit");
        let mut all = Vec::from_iter(
            instruction.targets().iter().copied().chain((!leaves).then_some(at + 1)),
        );
        all.sort_unstable();
        all
    };
    let (mut ranks, mut is_seen, mut next) =
        (vec![(0, false); count], vec![false; count], count as u32);
    let mut stack = vec![(0, successors(0))];
    is_seen[0] = true;
    while let Some((at, unvisited)) = stack.last_mut() {
        match unvisited.pop() {
            Some(to) if !std::mem::replace(&mut is_seen[to], true) => {
                stack.push((to, successors(to)))
            }
            Some(_) => {}
            None => {
                next -= 1;
                ranks[*at].0 = next;
                stack.pop();
            }
        }
    }
    let calls = body
        .instructions
        .iter()
        .enumerate()
        .filter(|(_, instruction)| instruction.opcode == "call");
    joins(body).into_iter().chain(calls.map(|(at, _)| at + 1)).for_each(|at| ranks[at].1 = true);
    ranks
}

/// What the value in a register is for, where that decides how strict a load of it is.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Data,
    /// It may decide a branch, or it leaves the function. A volatile load of it polls a flag.
    Decision,
    /// It is only a guess for `atom.cas`, which checks it. So a load of it may race with other atomics.
    Guess,
}

/// The purpose of each register. The list is empty if no load of the function needs it.
pub fn purposes(body: &Body<'_>) -> Vec<Purpose> {
    let has = |instruction: &Instruction<'_>, name: &str| {
        instruction.modifiers.iter().any(|own| own.starts_with(name))
    };
    if !body
        .instructions
        .iter()
        .any(|instruction| has(instruction, "volatile") || has(instruction, "cas"))
    {
        return vec![];
    }
    let leaves = |instruction: &&Instruction<'_>| {
        matches!(instruction.opcode, "atom" | "bar" | "barrier" | "brx" | "call")
            || instruction.opcode == "st" && has(instruction, "param")
    };
    let passed = body
        .instructions
        .iter()
        .filter(leaves)
        .flat_map(|instruction| instruction.result_and_sources().1);
    let guards = body.instructions.iter().flat_map(|instruction| &instruction.guard);
    let decisions = sources_of(body, passed.chain(guards), |_| true);

    let swaps = body.instructions.iter().filter(|instruction| has(instruction, "cas"));
    let guesses = sources_of(body, swaps.filter_map(|swap| swap.operands.get(2)), |opcode| {
        matches!(opcode, "mov" | "cvt")
    });
    let purpose = |(is_guess, is_decision)| match is_guess {
        true => Purpose::Guess,
        false if is_decision => Purpose::Decision,
        false => Purpose::Data,
    };
    guesses.into_iter().zip(decisions).map(purpose).collect()
}

/// For each register, whether its value reaches one of `operands` through the instructions that
/// `is_followed`. A value is followed through a variable too, if that is accessed by its name.
fn sources_of<'a>(
    body: &Body<'a>,
    operands: impl Iterator<Item = &'a Operand<'a>>,
    is_followed: impl Fn(&str) -> bool,
) -> Vec<bool> {
    let is_named = |instruction: &&Instruction<'_>| match &instruction.operands[..] {
        [address, _] => instruction.opcode == "st" && address.registers().is_empty(),
        _ => false,
    };
    let named_stores = Vec::from_iter(body.instructions.iter().filter(is_named));
    let mut inputs_of = vec![vec![]; body.registers.len()];
    for instruction in
        body.instructions.iter().filter(|instruction| is_followed(instruction.opcode))
    {
        let (Some(result), sources) = instruction.result_and_sources() else { continue };
        let stores = named_stores.iter().filter(|store| sources.first() == store.operands.first());
        let inputs = Vec::from_iter(
            sources
                .iter()
                .chain(stores.map(|store| &store.operands[1]))
                .flat_map(Operand::registers),
        );
        result.registers().into_iter().for_each(|at| inputs_of[at].extend(&inputs));
    }
    let (mut reaches, mut pending) =
        (vec![false; body.registers.len()], Vec::from_iter(operands.flat_map(Operand::registers)));
    while let Some(register) = pending.pop() {
        if !std::mem::replace(&mut reaches[register], true) {
            pending.extend::<&Vec<usize>>(&inputs_of[register]);
        }
    }
    reaches
}
