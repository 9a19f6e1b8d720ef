//! Finds the output elements that a NaN in the inputs propagates to.

use super::eager::step;
use crate::graph::Program;
use crate::ops::Op;
use crate::{HostTensor, Result};

/// The value that replaces every other number while NaNs are traced through the graph. No operation
/// makes a NaN from it. It also hides no NaN, as 1 would in `powf(1, NaN)`.
const HARMLESS: f32 = 1.5;

/// For each output, which elements are computed from a NaN in the graph's inputs or constants.
///
/// Each operation runs a second time on stand-in operands, which are NaN where such a NaN has
/// arrived and a harmless number elsewhere.
pub fn inherited_nans(program: &Program, inputs: &[HostTensor]) -> Result<Vec<Vec<bool>>> {
    let outputs = program.evaluate(|id, operands: &[&(HostTensor, Vec<bool>)]| {
        let node = &program.nodes()[id];
        let value = step(node, &operands.iter().map(|x| &x.0).collect::<Vec<_>>(), inputs)?;
        let is_given = operands.is_empty() || matches!(node.op(), Op::Pad { .. });
        let inherited = if is_given || operands.iter().any(|x| x.1.contains(&true)) {
            let stand_ins: Vec<_> = operands.iter().map(|x| stand_in(&x.0, &x.1)).collect();
            let result = step(node, &stand_ins.iter().collect::<Vec<_>>(), inputs)?;
            result.to_f64_vec().into_iter().map(f64::is_nan).collect()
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
    let values = inherited.iter().map(|&nan| if nan { f32::NAN } else { HARMLESS }).collect();
    HostTensor::from_f32(values, value.shape(), value.dtype())
}
