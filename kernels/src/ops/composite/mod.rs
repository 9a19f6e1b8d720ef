//! Operations that are decomposed into other operations, such as attention and `cross_entropy`.
//!
//! The method of `Expr` adds the decomposition to the graph, followed by a *composite* node that
//! passes its result on. So the value, the budget and the generated code follow from the
//! decomposition. The composite node tells an engine that it may use a native operation instead,
//! and has rules of its own only where the whole differs from its parts.

mod attention;
mod attention_form;
mod clamp;
mod dequantize;
mod fake_quant;
mod layers;
mod masks;
mod near_zero;
mod scales;

pub use attention::Attention;
pub use attention_form::AttentionForm;

use crate::ops::Ranking;
use crate::ops::prelude::*;
use crate::rounding::jumps;
use crate::rounding::local::StoreRounding;
use crate::tensor::float::FloatFormat;
use crate::tensor::quant::{self, Quant};

/// The operation that an [`Op::Composite`](crate::ops::Op::Composite) node stands for.
///
/// The node's first operand is the result, as computed by simpler nodes. The operands listed here
/// come after it.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Composite {
    /// Operands `q, k, v` and an optional mask that broadcasts to the logits: scaled dot-product
    /// attention.
    Attention(AttentionForm),
    /// Operands `q, k`: the logits `q @ k^T * scale`, inside attention or its gradient.
    Logits(AttentionForm),
    /// Operand `x`: `log(sum(exp(x)))` along this axis, which stays with size 1.
    Logsumexp(usize),
    /// Operands `logits, targets`: the cross-entropy loss of each row, with the classes on the last
    /// axis.
    CrossEntropy,
    /// Operands `x`, then the weight and the bias if there are any: a group norm.
    GroupNorm {
        /// The number of groups that axis 1 is split into.
        groups: usize,
        /// Added to the variance.
        eps: f64,
        /// Whether a weight is among the operands.
        weight: bool,
        /// Whether a bias is among the operands.
        bias: bool,
    },
    /// Operands `x, ids, src`: `x` with the slices of `src` added at the indices `ids` of this
    /// axis.
    IndexAdd(usize),
    /// Operand `x`, with zeros above this diagonal.
    Tril(isize),
    /// Operand `x`, with zeros below this diagonal.
    Triu(isize),
    /// Operand `blocks`: the values that those packed bytes decode to.
    Quantized(Quant),
    /// Operand `x`, quantised to the format and dequantised again.
    FakeQuant(Quant),
    /// Operands `codes, scale, zero`: `(codes - zero) * scale`, where each scale and zero point
    /// applies to a block of codes.
    Dequantize,
    /// No further operands: marks values that a kernel may round to this lower-precision dtype, but
    /// does not have to.
    Storable(DType),
    /// Operand `x`, rounded to this node's dtype as a step of the formula. No kernel may skip that
    /// rounding.
    Rounded,
    /// Operand `x`: the indices of its largest elements along this axis, in any order.
    TopkUnsorted(usize),
    /// Operand `mask`: the elements where the mask is false are padding, and are not judged.
    OnlyWhere,
    /// Operands `y, x, dy`: the gradient of `x`, given the gradient `dy` of `y`.
    Gradient,
    /// Operands `x, low, high`: `x` clamped to two bounds, of which at least one is a tensor.
    Clamp,
    /// No further operands: the backward pass stops here.
    Detached,
}

impl Composite {
    /// Whether this operation has a gradient formula of its own. Otherwise the backward pass goes
    /// through the simpler nodes that it is decomposed into.
    pub(crate) fn has_own_gradient(self) -> bool {
        matches!(self, Self::Attention(_) | Self::Logsumexp(_) | Self::FakeQuant(_) | Self::Clamp)
    }

    /// Whether the error budget of this operation needs its original operands. Otherwise it only
    /// needs the node's first operand, which is the result as computed by simpler nodes.
    pub(crate) fn has_own_rule(self) -> bool {
        matches!(self, Self::Attention(_) | Self::Logits(_) | Self::Rounded | Self::TopkUnsorted(_))
    }
}

impl Operation for Composite {
    fn info(&self) -> OpInfo {
        let name = match self {
            Self::Attention(_) | Self::Logits(_) => "attention",
            Self::Logsumexp(_) => "logsumexp",
            Self::CrossEntropy => "cross_entropy",
            Self::GroupNorm { .. } => "group_norm",
            Self::IndexAdd(_) => "index_add",
            Self::Tril(_) => "tril",
            Self::Triu(_) => "triu",
            Self::Quantized(_) => "quantized",
            Self::FakeQuant(_) => "fake_quant",
            Self::Dequantize => "dequantize",
            Self::Storable(_) | Self::Rounded => "to_dtype",
            Self::TopkUnsorted(_) => "topk_unsorted",
            Self::OnlyWhere => "only_where",
            Self::Gradient => "grad",
            Self::Clamp => "clamp",
            Self::Detached => "detach",
        };
        let singularity = match self {
            Self::Rounded => Singularity::Jump,
            Self::TopkUnsorted(_) => Singularity::Choice,
            _ => Singularity::Smooth,
        };
        OpInfo { name, class: OpClass::Move, singularity }
    }

    fn result_type(&self, typing: &TypeCheck<'_>) -> Result<TensorType> {
        let &[result, ref operands @ ..] = typing.operands else { bail!("it has no operand") };
        match (*self, operands) {
            (Self::Attention(form), [q, k, v, mask @ ..]) if mask.len() <= 1 => {
                let expected = form.result([q, k, v], mask.first().copied())?;
                ensure!(expected == *result, "its result does not fit");
            }
            (Self::Quantized(quant), [blocks]) => {
                let shape = quant::shape_of_bytes(quant, &result.shape)?;
                let expected = TensorType { shape, dtype: DType::U8 };
                ensure!(expected == **blocks, "its blocks do not fit");
            }
            (Self::Storable(_) | Self::Detached, []) => {}
            (Self::Attention(_) | Self::Quantized(_), _) | (_, []) => bail!("it lacks operands"),
            _ => {}
        }
        Ok(result.clone())
    }

    fn dependencies(&self, _: &TensorType) -> Box<dyn Dependencies + '_> {
        Box::new(*self)
    }

    fn eager(&self, call: &EagerStep<'_>) -> Result<HostTensor> {
        Ok(call.operands[0].clone())
    }

    fn rounding(&self, step: &ExactStep<'_>, mut operands: Vec<Arc<Estimate>>) -> Result<Estimate> {
        let result = operands.remove(0);
        Ok(match self {
            Self::Attention(form) => form.allow_non_finite(result, &operands, step.precision),
            Self::Rounded => jumps::quantised(
                operands.remove(0),
                FloatFormat::of(step.out.dtype),
                step.precision,
            ),
            &Self::TopkUnsorted(axis) => Ranking::unsorted(axis).positions(&operands[0], step),
            Self::Logits(form) => form.logit_errors(result, array(operands), step.precision),
            &Self::Storable(dtype) if !step.precision.once => {
                pointwise!([result], &step.precision.storing_in(dtype), |[x], _| {
                    LocalError::new(x.value, [1.0])
                        .rounded(StoreRounding::Rounded, x.variance == 0.0)
                })
            }
            _ => Estimate::owned(result),
        })
    }

    fn lower_bound(&self, operands: &[Arc<Estimate>], _: &TensorType) -> Option<f64> {
        // Rounding to a lower precision may cross any bound other than zero.
        let is_kept = |&bound: &f64| bound == 0.0 || !matches!(self, Self::Storable(_));
        operands[0].origin.lower_bound.filter(is_kept)
    }

    fn lower(&self, g: &mut PrimitiveGraph, operands: &[usize], to: &TensorType) -> Result<usize> {
        Ok(match *self {
            Self::Attention(form) => form.lower(g, &operands[1..], to).unwrap_or(operands[0]),
            Self::Quantized(quant) => {
                let values = dequantize::lower(g, quant, operands[1], &to.shape);
                if matches!(g.nodes[operands[1]].kind, PrimitiveKind::Input(_)) {
                    g.blocks.insert(values, (quant, operands[1]));
                }
                values
            }
            Self::FakeQuant(Quant::Q8_K) if to.dtype == DType::F32 => {
                g.q8_k.insert(operands[0]);
                operands[0]
            }
            _ => operands[0],
        })
    }

    fn gradient(&self, step: &GradientStep<'_>) -> Option<Expr> {
        let GradientStep { slot, x, y, dy, shared, .. } = *step;
        Some(match *self {
            Self::Attention(form) => {
                shared.get_or_init(|| attention::gradients(form, step))[slot - 1]
            }
            Self::Clamp => clamp::gradient(step).summed_to(&x.shape()),
            Self::Logsumexp(_) => dy * (x - y).exp(),
            _ => dy,
        })
    }
}

impl Dependencies for Composite {
    fn sources(&self, element: &OutputElement<'_>) -> Vec<OperandElement> {
        vec![element.at(0, &element.index)]
    }

    fn mixed_axes(&self, slot: usize, _: usize) -> MixedAxes<'_> {
        match (*self, slot) {
            (Self::TopkUnsorted(axis), 1) => MixedAxes::Axes(axis..axis + 1),
            (Self::TopkUnsorted(_), _) => MixedAxes::Unread,
            (_, 0) => MixedAxes::NONE,
            _ => MixedAxes::Unread,
        }
    }

    fn batch_axis(&self, batch: &BatchedOperands<'_>) -> Option<usize> {
        batch.operands[0].1
    }
}
