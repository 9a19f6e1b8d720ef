//! The `fma` pass, which contracts a multiplication and an addition into a fused multiply-add.

use super::ir::{IrBuffer, IrInstruction, IrValue, KernelBody};
use crate::primitives::ScalarFunction;

/// Turns each addition or subtraction of a product into an FMA, if nothing else reads the product.
///
/// A product with several readers stays rounded for all of them. In `s * k - max(s * k)` the two
/// uses of `s * k` would otherwise differ, and a softmax of large values would overflow.
pub(super) fn contract(body: &mut KernelBody) {
    let mut readers = vec![0; body.values.len()];
    let stored = body.stores.iter().filter(|(to, _)| matches!(to.buffer, IrBuffer::Value(_)));
    let read = body.values.iter().flat_map(|value| value.instruction.operands());
    read.chain(stored.map(|(_, value)| value)).for_each(|&id| readers[id] += 1);

    for id in 0..body.values.len() {
        let IrInstruction::Apply(function @ (ScalarFunction::Add | ScalarFunction::Sub), ref terms) =
            body.values[id].instruction
        else {
            continue;
        };
        let product = (0..2).find_map(|side| match &body.values[terms[side]].instruction {
            IrInstruction::Apply(ScalarFunction::Mul, factors) if readers[terms[side]] == 1 => {
                Some((side, vec![factors[0], factors[1], terms[1 - side]]))
            }
            _ => None,
        });
        let Some((side, mut operands)) = product else { continue };
        if function == ScalarFunction::Sub {
            let negated = &mut operands[if side == 0 { 2 } else { 0 }];
            let instruction = IrInstruction::Apply(ScalarFunction::Neg, vec![*negated]);
            *negated = body.values.len();
            body.values.push(IrValue { instruction, register: body.values[id].register });
        }
        body.values[id].instruction = IrInstruction::Apply(ScalarFunction::Fma, operands);
    }
}
