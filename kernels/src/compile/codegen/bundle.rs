//! Emits the innermost loop of a loop kernel. In C, each iteration may compute a *bundle* of several
//! vectors, so that the long dependency chains of `exp` and its like overlap. That changes no result.

use super::renderer::Renderer;
use crate::DType;
use crate::compile::ir::{IrInstruction, KernelBody};
use crate::primitives::ScalarFunction::{self, Erf, Exp, Log, Tanh};

/// The number of vectors in a bundle. It equals `MAX_BUNDLE` in `math.h`.
pub(super) const BUNDLE: usize = 4;

/// A loop in which the variable `counter` runs over `0..len`.
pub(super) struct InnerLoop<'a> {
    pub counter: &'a str,
    pub len: usize,
    pub body: &'a KernelBody,
    /// Emits the start of an iteration. Its flag tells whether the iteration is a part of a bundle,
    /// whose number is then in the variable `part`.
    pub start: &'a dyn Fn(&mut Renderer, bool),
    /// The values that `start` declares.
    pub given: &'a [usize],
    /// The values to compute, in order.
    pub values: &'a [usize],
    /// Emits the end of an iteration, which may read any of the values.
    pub finish: &'a dyn Fn(&mut Renderer),
}

impl InnerLoop<'_> {
    pub fn render(&self, out: &mut Renderer, has_bundles: bool) {
        let Self { counter, len, .. } = *self;
        let bundled = if has_bundles { len / BUNDLE * BUNDLE } else { 0 };
        if bundled > 0 {
            let head = format!("for (index_t bundle = 0; bundle < {bundled}; bundle += {BUNDLE})");
            out.block(head, |out| self.bundle(out));
        }
        if bundled < len {
            let head =
                format!("for (index_t {counter} = {bundled}; {counter} < {len}; {counter}++)");
            out.block(head, |out| {
                (self.start)(out, false);
                self.values.iter().for_each(|&id| out.value(self.body, id));
                (self.finish)(out);
            });
        }
    }

    /// Emits one bundle. The values are cut into segments at each function that takes a whole bundle.
    /// A segment is an unrolled loop over the parts, and hands its values on in arrays. The C
    /// compiler removes those that nothing reads.
    fn bundle(&self, out: &mut Renderer) {
        let register = |id: usize| self.body.values[id].register;
        let head = format!("FOR_BUNDLE({})", self.counter);
        let (mut held, mut rest) = (vec![], self.values);
        loop {
            let call = rest.iter().enumerate().find_map(|(at, &id)| Some((at, self.call(id)?)));
            let (segment, later) = rest.split_at(call.map_or(rest.len(), |call| call.0));
            let is_first = rest.len() == self.values.len();
            let declared = [if is_first { self.given } else { &[] }, segment].concat();
            for &id in declared.iter().chain(later.first()).filter(|_| call.is_some()) {
                out.line(format!("{}_v held{id}[{BUNDLE}];", register(id)));
            }
            out.block(&head, |out| {
                if is_first {
                    (self.start)(out, true);
                }
                for &id in &held {
                    out.line(format!("const {}_v v{id} = held{id}[part];", register(id)));
                }
                segment.iter().for_each(|&id| out.value(self.body, id));
                let Some((_, (_, operand))) = call else { return (self.finish)(out) };
                declared.iter().for_each(|id| out.line(format!("held{id}[part] = v{id};")));
                out.line(format!("held{}[part] = v{operand};", later[0]));
            });
            let Some((_, (function, _))) = call else { return };
            out.line(format!("{}_bundle(held{}, {BUNDLE});", function.name(), later[0]));
            held.extend(declared.into_iter().chain([later[0]]));
            rest = &later[1..];
        }
    }

    /// The function and the operand of value `id`, if `math.h` computes it for a whole bundle.
    fn call(&self, id: usize) -> Option<(ScalarFunction, usize)> {
        let value = &self.body.values[id];
        match (&value.instruction, value.register) {
            (IrInstruction::Apply(function @ (Exp | Log | Tanh | Erf), operands), DType::F32) => {
                Some((*function, operands[0]))
            }
            _ => None,
        }
    }
}
