//! The `fma` pass, which contracts a multiplication and an addition into a fused multiply-add.

use super::ir::{IrBuffer, IrInstruction, IrValue, KernelBody};
use crate::primitives::ScalarFunction::{Add, Fma, Mul, Neg, Sub};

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
        let (function, terms) = match &body.values[id].instruction {
            IrInstruction::Apply(function @ (Add | Sub), terms) => (*function, terms),
            _ => continue,
        };
        let product = (0..2).find_map(|slot| match &body.values[terms[slot]].instruction {
            IrInstruction::Apply(Mul, factors) if readers[terms[slot]] == 1 => {
                Some((slot, vec![factors[0], factors[1], terms[1 - slot]]))
            }
            _ => None,
        });
        let Some((slot, mut operands)) = product else { continue };
        if function == Sub {
            let negated = &mut operands[if slot == 0 { 2 } else { 0 }];
            let instruction = IrInstruction::Apply(Neg, vec![*negated]);
            *negated = body.values.len();
            body.values.push(IrValue { instruction, register: body.values[id].register });
        }
        body.values[id].instruction = IrInstruction::Apply(Fma, operands);
    }
}
