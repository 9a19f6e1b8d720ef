//! Which outputs a NaN in the inputs reaches.

use super::step;
use crate::budget::measure::holds_nan;
use crate::graph::{Op, Program};
use crate::{HostTensor, Result};

/// For each output, which elements are computed from a NaN that the graph was given.
///
/// Each operation runs a second time on stand-ins that are 1.5 except where such a NaN has arrived.
/// That value makes no NaN and, unlike 1 under `powf`, hides none.
pub fn inherited_nans(program: &Program, inputs: &[HostTensor]) -> Result<Vec<Vec<bool>>> {
    let outputs = program.evaluate(|id, operands: &[&(HostTensor, Vec<bool>)]| {
        let node = &program.nodes()[id];
        let value = step(node, &operands.iter().map(|x| &x.0).collect::<Vec<_>>(), inputs)?;
        let is_given = operands.is_empty() || matches!(node.op(), Op::Pad { .. });
        let inherited = if is_given || operands.iter().any(|x| x.1.contains(&true)) {
            let stand_ins: Vec<_> = operands.iter().map(|x| stand_in(&x.0, &x.1)).collect();
            holds_nan(&step(node, &stand_ins.iter().collect::<Vec<_>>(), inputs)?)
        } else {
            vec![false; value.len()]
        };
        Ok((value, inherited))
    })?;
    Ok(outputs.into_iter().map(|(_, inherited)| inherited).collect())
}

fn stand_in(value: &HostTensor, inherited: &[bool]) -> HostTensor {
    if !value.dtype().is_float() {
        return value.clone();
    }
    let values = inherited.iter().map(|&nan| if nan { f32::NAN } else { 1.5 }).collect();
    HostTensor::from_f32(values, value.shape(), value.dtype())
}
