//! Products of quantised weights with activations in `Q8_1`, whose blocks also hold their sum.
//!
//! A weight is `step * code + offset`, and a kernel multiplies the offset by that sum. The sum is rounded to `f16`.
//! It is either that of the quantised values or, as in ggml's CUDA code, of the values before that.

use crate::graph::Program;
use crate::ops::products::dense;
use crate::ops::{self, Composite, Op, OpClass};
use crate::reference::eager;
use crate::rounding::local::LocalError;
use crate::rounding::samples::pointwise::map;
use crate::rounding::{Estimate, NodePrecision};
use crate::tensor::float::{FloatFormat, ROUNDING_IN_STEPS};
use crate::tensor::quant::{self, Quant};
use crate::{DType, HostTensor, Result};
use std::iter::repeat_n;
use std::sync::Arc;

/// The roundings to `f16` in such a term: of the sum, of the scale that it was made with, and of a product.
const ROUNDINGS: f64 = 3.0;

#[derive(Clone)]
pub(super) struct BlockSums {
    quant: Quant,
    weights: QuantisedOperand,
    activations: QuantisedOperand,
}

/// An operand of the product.
#[derive(Clone)]
struct QuantisedOperand {
    slot: usize,
    /// The node that quantises it, and then the views that lead to the product.
    path: Vec<usize>,
}

impl QuantisedOperand {
    fn of(program: &Program, product: usize, slot: usize) -> Self {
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

    /// Something that is known of each quantised value, as the product sees it.
    fn viewed(&self, program: &Program, values: Vec<f64>) -> Result<HostTensor> {
        let start = HostTensor::from_vec(values, program.nodes()[self.path[0]].shape());
        self.path[1..]
            .iter()
            .try_fold(start, |x, &id| eager::step_as(DType::F64, &program.nodes()[id], &[&x], &[]))
    }
}

impl BlockSums {
    /// Those of node `id`, if it is such a product.
    pub fn of(program: &Program, id: usize) -> Option<Self> {
        let source = |factor: &QuantisedOperand| program.nodes()[factor.path[0]].op();
        let slots =
            if *program.nodes()[id].op() == Op::Matmul { &[[0, 1], [1, 0]][..] } else { &[] };
        slots.iter().find_map(|slots| {
            let [weights, activations] = slots.map(|slot| QuantisedOperand::of(program, id, slot));
            let &Op::Composite(Composite::Quantized(quant)) = source(&weights) else { return None };
            let has_sums = matches!(
                source(&activations),
                Op::Composite(
                    Composite::FakeQuant(Quant::Q8_1) | Composite::Quantized(Quant::Q8_1)
                )
            );
            (has_sums && quant::offsets(quant, &[]).is_some()).then_some(Self {
                quant,
                weights,
                activations,
            })
        })
    }

    /// The nodes with the weights' blocks, the activations, and those before they were quantised.
    pub fn reads(&self, program: &Program) -> [usize; 3] {
        let (weights, activations) =
            (&program.nodes()[self.weights.path[0]], self.activations.path[0]);
        let before = match program.nodes()[activations].op() {
            Op::Composite(Composite::FakeQuant(_)) => program.nodes()[activations].operands()[1],
            _ => activations,
        };
        [weights.operands()[1], activations, before]
    }

    /// The product with the errors of the sums. With `is_unrounded` those are of the values before quantising.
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
        let times =
            |of_weights: &dyn Fn(f64) -> f64, of_activations: Vec<f64>| -> Result<Arc<Estimate>> {
                let weights = self
                    .weights
                    .viewed(program, offsets.iter().map(|&x| of_weights(x.into())).collect())?;
                let mut factors = [&weights, &self.activations.viewed(program, of_activations)?];
                factors.swap(0, self.weights.slot);
                let [a, b] = factors.map(|x| (x.as_slice::<f64>(), x.shape()));
                Ok(Arc::new(Estimate::exact(&product.shape, dense::matmul(a, b))))
            };
        let (len, half) = (Quant::Q8_1.block_len(), FloatFormat::of(DType::F16));
        let summed = if is_unrounded { &before } else { &rounded };
        let sums: Vec<f64> = summed.value.chunks(len).map(|block| block.iter().sum()).collect();
        // Each element of a block gets its share of what is known of the block's sum.
        let shared = |of_sum: &dyn Fn(f64) -> f64| {
            sums.iter().flat_map(|&sum| repeat_n(of_sum(sum) / len as f64, len)).collect()
        };
        let deviation = |sum: f64| ROUNDINGS.sqrt() * ROUNDING_IN_STEPS * half.ulp(sum);
        let variances = times(&|x| x * x, shared(&|sum| deviation(sum).powi(2)))?;
        // Equal sums round alike.
        let equal =
            sums.windows(2).filter(|pair| pair[0] == pair[1]).count() as f64 / sums.len() as f64;
        let drifts = times(&|x| x, shared(&|sum| equal.sqrt() * deviation(sum)))?;
        let shifts =
            times(&|x| x, summed.value.iter().zip(&rounded.value).map(|(a, b)| a - b).collect())?;
        Ok(map(
            [Arc::new(product), shifts, variances, drifts],
            precision,
            |[y, shift, variance, drift], _| {
                let local = LocalError::new(y.value, [1.0, 0.0, 0.0, 0.0]);
                match (shift.value + variance.value).is_finite() {
                    true => LocalError { value: y.value + shift.value, ..local }
                        .plus(variance.value)
                        .drifting(drift.value),
                    false => local,
                }
            },
        ))
    }
}
