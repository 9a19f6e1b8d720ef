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

/// For each register, whether its value may decide a branch, or leaves the function in a call or an
/// atomic operation. It is empty if the function has no volatile access, since only those need it.
pub fn branch_inputs(body: &Body<'_>) -> Vec<bool> {
    if !body.instructions.iter().any(|instruction| instruction.modifiers.contains(&"volatile")) {
        return vec![];
    }
    let (mut inputs_of, mut pending) = (vec![vec![]; body.registers.len()], vec![]);
    for instruction in &body.instructions {
        let (result, sources) = instruction.result_and_sources();
        let sources = Vec::from_iter(sources.iter().flat_map(Operand::registers));
        pending.extend(instruction.guard.iter().flat_map(Operand::registers));
        let leaves = instruction.opcode == "st"
            && instruction.modifiers.iter().any(|x| x.starts_with("param"));
        if leaves || matches!(instruction.opcode, "atom" | "bar" | "barrier" | "brx" | "call") {
            pending.extend(&sources);
        }
        result
            .iter()
            .flat_map(|result| result.registers())
            .for_each(|at| inputs_of[at].extend(&sources));
    }
    let mut decides = vec![false; body.registers.len()];
    while let Some(register) = pending.pop() {
        if !std::mem::replace(&mut decides[register], true) {
            pending.extend::<&Vec<usize>>(&inputs_of[register]);
        }
    }
    decides
}
