//! Finds the output elements that `only_where` marks as padding, which the verdict ignores.

use super::eager::{step, step_as};
use crate::graph::Program;
use crate::ops::{self, Composite, Op, OpClass};
use crate::tensor::{Element, movement, with_element};
use crate::{DType, HostTensor, Result};

/// For each output, a mask that is true at the elements that `only_where` excludes from the verdict
/// (its padding), or `None` if it has none. Padding is tracked through views and casts.
pub fn padding(program: &Program, inputs: &[HostTensor]) -> Result<Vec<Option<HostTensor>>> {
    if program.nodes().iter().all(|node| *node.op() != Op::Composite(Composite::OnlyWhere)) {
        return Ok(vec![None; program.outputs().len()]);
    }
    let outputs = program.evaluate(|id, operands: &[&(HostTensor, Option<HostTensor>)]| {
        let node = &program.nodes()[id];
        let value = step(node, &operands.iter().map(|x| &x.0).collect::<Vec<_>>(), inputs)?;
        let flags = |(value, padding): &(HostTensor, Option<HostTensor>)| match padding {
            Some(padding) => padding.clone(),
            None => HostTensor::from_vec(vec![false; value.len()], value.shape()),
        };
        let padding = match (node.op(), ops::class(node.op())) {
            (Op::Composite(Composite::OnlyWhere), _) => {
                let mask = &operands[1].0;
                let is_kept = movement::expand(mask.as_slice::<bool>(), mask.shape(), node.shape());
                let is_padding = is_kept.iter().map(|is_kept| !is_kept).collect();
                Some(HostTensor::from_vec(is_padding, node.shape()))
            }
            _ if operands.iter().all(|x| x.1.is_none()) => None,
            (Op::Composite(_), _) | (_, OpClass::Conversion) => operands[0].1.clone(),
            // These operations cannot be applied to the padding masks: a pad's fill value would be
            // read as a flag, and index operands have to stay indices.
            (Op::Pad { .. }, _) => None,
            (Op::IndexSelect { .. } | Op::Gather { .. } | Op::Scatter { .. }, _) => None,
            (_, OpClass::Move) => {
                let flags: Vec<_> = operands.iter().map(|x| flags(x)).collect();
                Some(step_as(DType::Bool, node, &flags.iter().collect::<Vec<_>>(), inputs)?)
            }
            _ => None,
        };
        Ok((value, padding))
    })?;
    Ok(outputs.into_iter().map(|(_, padding)| padding).collect())
}

/// `output` with zeros where the mask `padding` is true. The references have zeros there too, so
/// those elements always agree.
pub fn without_padding(output: &HostTensor, padding: &HostTensor) -> HostTensor {
    fn cleared<T: Element>(output: &HostTensor, padding: &[bool]) -> HostTensor {
        let kept = |(x, &is_padding): (T, &bool)| if is_padding { T::default() } else { x };
        let values = output.to_vec().into_iter().zip(padding).map(kept).collect();
        HostTensor::from_vec(values, output.shape())
    }
    with_element!(output.dtype(), T => cleared::<T>(output, padding.as_slice()))
}
