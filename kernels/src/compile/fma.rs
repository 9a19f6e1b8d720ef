//! The `fma` pass.

use super::ir::{Body, Buffer, Instruction, Value};
use crate::primitives::Function;

/// Joins each sum with a product that nothing else reads.
///
/// A product with other readers stays rounded for all of them. In `s * k - max(s * k)` the two
/// would otherwise disagree, and a softmax of large values would overflow.
pub(super) fn contract(body: &mut Body) {
    let mut readers = vec![0; body.values.len()];
    let stored = body.stores.iter().filter(|(to, _)| matches!(to.buffer, Buffer::Value(_)));
    let read = body.values.iter().flat_map(|value| value.instruction.operands());
    read.chain(stored.map(|(_, value)| value)).for_each(|&id| readers[id] += 1);

    for id in 0..body.values.len() {
        let Instruction::Apply(function @ (Function::Add | Function::Sub), ref terms) =
            body.values[id].instruction
        else {
            continue;
        };
        let product = (0..2).find_map(|side| match &body.values[terms[side]].instruction {
            Instruction::Apply(Function::Mul, factors) if readers[terms[side]] == 1 => {
                Some((side, vec![factors[0], factors[1], terms[1 - side]]))
            }
            _ => None,
        });
        let Some((side, mut operands)) = product else { continue };
        if function == Function::Sub {
            let negated = &mut operands[if side == 0 { 2 } else { 0 }];
            let instruction = Instruction::Apply(Function::Neg, vec![*negated]);
            *negated = body.values.len();
            body.values.push(Value { instruction, register: body.values[id].register });
        }
        body.values[id].instruction = Instruction::Apply(Function::Fma, operands);
    }
}
