//! Extra errors in a product of quantised weights with `Q8_1` activations, whose blocks also store
//! the sum of their values.
//!
//! A weight is `step * code + offset`, and a kernel multiplies the offset by that stored sum, which
//! is rounded to `f16`. The sum is either of the quantised values or, as in ggml's CUDA code, of
//! the values before quantisation.

use crate::graph::Program;
use crate::ops::Composite::{FakeQuant, Quantized};
use crate::ops::products::dense;
use crate::ops::{self, Op, OpClass};
use crate::reference::eager;
use crate::rounding::local::LocalError;
use crate::rounding::samples::pointwise::map;
use crate::rounding::{Estimate, NodePrecision};
use crate::tensor::float::{FloatFormat, ROUNDING_STD_ULPS};
use crate::tensor::quant::{self, Quant};
use crate::{DType, HostTensor, Result};
use std::iter::repeat_n;
use std::sync::Arc;

/// The number of roundings to `f16` when a weight block's offset is multiplied by the stored sum of
/// an activation block: of the sum, of the scale that the sum was computed with, and of a product.
const ROUNDINGS: f64 = 3.0;

/// A matrix product in which a kernel may use the stored sums of `Q8_1` blocks.
#[derive(Clone)]
pub(super) struct BlockSums {
    quant: Quant,
    weights: QuantisedOperand,
    activations: QuantisedOperand,
}

/// A quantised operand of a matrix product.
#[derive(Clone)]
struct QuantisedOperand {
    /// Which operand of the matrix product this is: 0 or 1.
    slot: usize,
    /// The node that quantises the operand, followed by the views between it and the product.
    path: Vec<usize>,
}

impl QuantisedOperand {
    fn new(program: &Program, product: usize, slot: usize) -> Self {
        let nodes = program.nodes();
        let is_view = |id: usize| {
            ops::class(nodes[id].op()) == OpClass::Move && nodes[id].operands().len() == 1
        };
        let next = |&id: &usize| is_view(id).then(|| nodes[id].operands()[0]);
        let mut path: Vec<usize> =
            std::iter::successors(Some(nodes[product].operands()[slot]), next).collect();
        path.reverse();
        Self { slot, path }
    }

    /// Applies the operand's views to `values`, which has one number for each quantised value.
    fn viewed(&self, program: &Program, values: Vec<f64>) -> Result<HostTensor> {
        let start = HostTensor::from_vec(values, program.nodes()[self.path[0]].shape());
        let view = |x, &id: &usize| eager::step_as(DType::F64, &program.nodes()[id], &[&x], &[]);
        self.path[1..].iter().try_fold(start, view)
    }
}

impl BlockSums {
    /// Describes node `id` if it multiplies `Q8_1` activations by quantised weights with offsets.
    pub fn find(program: &Program, id: usize) -> Option<Self> {
        let source = |factor: &QuantisedOperand| program.nodes()[factor.path[0]].op();
        let slots =
            if *program.nodes()[id].op() == Op::Matmul { &[[0, 1], [1, 0]][..] } else { &[] };
        slots.iter().find_map(|slots| {
            let [weights, activations] = slots.map(|slot| QuantisedOperand::new(program, id, slot));
            let &Op::Composite(Quantized(quant)) = source(&weights) else { return None };
            let &Op::Composite(FakeQuant(format) | Quantized(format)) = source(&activations) else {
                return None;
            };
            let uses_sums = format == Quant::Q8_1 && quant::offsets(quant, &[]).is_some();
            uses_sums.then_some(Self { quant, weights, activations })
        })
    }

    /// The nodes that `applied` needs: the weights' packed blocks, the quantised activations, and
    /// the activations before quantisation.
    pub fn reads(&self, program: &Program) -> [usize; 3] {
        let (nodes, activations) = (program.nodes(), self.activations.path[0]);
        let before = match nodes[activations].op() {
            Op::Composite(FakeQuant(_)) => nodes[activations].operands()[1],
            _ => activations,
        };
        [nodes[self.weights.path[0]].operands()[1], activations, before]
    }

    /// `product` with the errors added that come from the `f16` sums stored in `Q8_1` blocks.
    /// `is_unrounded` says that the kernel sums the activations before quantisation, which also
    /// shifts the exact result.
    pub fn applied(
        &self,
        program: &Program,
        product: Estimate,
        [blocks, rounded, before]: [Arc<Estimate>; 3],
        is_unrounded: bool,
        precision: &NodePrecision,
    ) -> Result<Estimate> {
        let bytes: Vec<u8> = blocks.value.iter().map(|&byte| byte as u8).collect();
        let offsets = quant::offsets(self.quant, &bytes).expect("the format has them");
        // Repeats the matrix product, with `of_offset` of each weight's offset in place of the
        // weight, and with the given numbers in place of the activations.
        let times = |of_offset: &dyn Fn(f64) -> f64, activations: Vec<f64>| -> Result<_> {
            let weights = offsets.iter().map(|&offset| of_offset(offset.into())).collect();
            let weights = self.weights.viewed(program, weights)?;
            let mut factors = [&weights, &self.activations.viewed(program, activations)?];
            factors.swap(0, self.weights.slot);
            let [a, b] = factors.map(|x| (x.as_slice::<f64>(), x.shape()));
            Ok(Arc::new(Estimate::exact(&product.shape, dense::matmul(a, b))))
        };
        let (len, half) = (Quant::Q8_1.block_len(), FloatFormat::of(DType::F16));
        let summed = if is_unrounded { &before } else { &rounded };
        let sums: Vec<f64> = summed.value.chunks(len).map(|block| block.iter().sum()).collect();
        // Spreads `of_sum` of each block's sum evenly over the block's elements.
        let shared = |of_sum: &dyn Fn(f64) -> f64| {
            sums.iter().flat_map(|&sum| repeat_n(of_sum(sum) / len as f64, len)).collect()
        };
        let deviation = |sum: f64| ROUNDINGS.sqrt() * ROUNDING_STD_ULPS * half.ulp(sum);
        let variances = times(&|x| x * x, shared(&|sum| deviation(sum).powi(2)))?;
        // Equal sums round alike, which makes their error systematic.
        let equal =
            sums.windows(2).filter(|pair| pair[0] == pair[1]).count() as f64 / sums.len() as f64;
        let drifts = times(&|x| x, shared(&|sum| equal.sqrt() * deviation(sum)))?;
        let shifts =
            times(&|x| x, summed.value.iter().zip(&rounded.value).map(|(a, b)| a - b).collect())?;
        let operands = [Arc::new(product), shifts, variances, drifts];
        Ok(map(operands, precision, |[y, shift, variance, drift], _| {
            let inherited = |value| LocalError::new(value, [1.0, 0.0, 0.0, 0.0]);
            if !(shift.value + variance.value).is_finite() {
                return inherited(y.value);
            }
            inherited(y.value + shift.value).plus(variance.value).drifting(drift.value)
        }))
    }
}
