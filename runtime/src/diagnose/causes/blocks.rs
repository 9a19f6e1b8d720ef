//! Locates an error in the blocks of a quantised tensor.

use super::search::CauseSearch;
use crate::HostTensor;
use crate::checks::measured::MeasuredOutput;
use crate::report::number::{counted, index};
use std::collections::BTreeSet;
use tensor_parity_kernels::Result;
use tensor_parity_kernels::ops::{Composite, Op};
use tensor_parity_kernels::tensor::shape;

/// The search for a wrongly weighted quantised block is skipped if a row has more blocks than this,
/// since each one costs a run of the graph.
const MAX_BLOCKS: usize = 32;
/// A quantised block is blamed if rescaling it leaves at most this fraction of the kernel's squared
/// error.
const MAX_RESIDUAL: f64 = 0.25;
/// The most wrong blocks of a quantised tensor that the report lists by index.
const MAX_LISTED: usize = 6;

/// Says which quantised blocks a kernel got wrong, for the report's `blocks` row. Only the last
/// block-quantised tensor before the output is examined.
pub(super) fn describe(
    search: &CauseSearch<'_>,
    result: &HostTensor,
    measured: &MeasuredOutput,
) -> Result<Option<String>> {
    let nodes = &search.program.nodes()[..=search.output];
    let blocked = |id: usize| {
        let width = *nodes[id].shape().last()?;
        let len = match *nodes[id].op() {
            Op::Composite(Composite::Quantized(quant) | Composite::FakeQuant(quant)) => {
                quant.block_len()
            }
            Op::Composite(Composite::Dequantize) => {
                width.checked_div(*nodes[nodes[id].operands()[2]].shape().last()?)?
            }
            _ => return None,
        };
        (len > 1).then_some((id, width, len))
    };
    let Some((id, width, len)) = (0..nodes.len()).rev().find_map(blocked) else { return Ok(None) };
    if result.shape() == nodes[id].shape() {
        return Ok(wrong_blocks(result, measured, len));
    }
    // Zero one block of each row at a time, and test whether a multiple of the resulting change
    // explains the error, as when a kernel skips that block or counts it twice.
    let (values, count) = (search.rerun.faultless(id)?.to_f64_vec(), width / len);
    for block in (0..count).filter(|_| (2..=MAX_BLOCKS).contains(&count)) {
        let zeroed = |(flat, &x): (usize, &f64)| if flat % width / len == block { 0.0 } else { x };
        let without = values.iter().enumerate().map(zeroed).collect();
        let without = HostTensor::from_vec(without, nodes[id].shape());
        let run = search.rerun.replacing(&[id], search.output, false, &|_, _| Ok(without.clone()));
        let Ok(changed) = run else { continue };
        let (lost, left) = search.observed.project(search.exact, &changed);
        if left <= MAX_RESIDUAL && search.observed.distinct(2 * count) == 2 * count {
            return Ok(Some(format!(
                "block {block} of the {count} in each row counts {:.2} times instead of once",
                // Adding zero turns -0 into 0.
                (100.0 * (1.0 - lost)).round() / 100.0 + 0.0
            )));
        }
    }
    Ok(None)
}

/// Lists the wrong blocks, and the wrong positions within them, for an output that itself consists
/// of blocks of `len` elements.
fn wrong_blocks(result: &HostTensor, measured: &MeasuredOutput, len: usize) -> Option<String> {
    let (mut blocks, mut offsets) = (BTreeSet::new(), BTreeSet::new());
    for (flat, x) in result.to_f64_vec().into_iter().enumerate() {
        if measured.check.judge(flat, x).is_outside() {
            blocks.insert(flat / len);
            offsets.insert(flat % len);
        }
    }
    let (&first, &last) = (offsets.first()?, offsets.last()?);
    let grid =
        shape::with_size(result.shape(), result.shape().len() - 1, result.shape().last()? / len);
    let indices = blocks.iter().take(MAX_LISTED).map(|&block| index(block, &grid));
    let listed = Vec::from_iter(indices).join(", ");
    let within = match offsets.len() {
        count if count == len => "every position".to_owned(),
        1 => format!("position {first}"),
        count if count == last - first + 1 => format!("positions {first} to {last}"),
        count => format!("{} from {first} to {last}", counted(count, "position")),
    };
    let more = if blocks.len() > MAX_LISTED { " and more" } else { "" };
    let (wrong, all) = (blocks.len(), result.len() / len);
    Some(format!("{wrong} of {all} blocks of {len} are wrong, at {within}: {listed}{more}"))
}
