//! Operations that other nodes spell out.
//!
//! Such a node passes on the result of those, so its value, its budget and its code follow from theirs. It
//! tells an engine what it may use its own operation for, and has rules only where the whole differs from its parts.

mod attention;
mod attention_form;
mod clamp;
mod dequantize;
mod fake_quant;
mod layers;
mod masks;
mod scales;

pub use attention::Attention;
pub use attention_form::AttentionForm;

use crate::ops::Ranking;
use crate::ops::prelude::*;
use crate::rounding::jumps;
use crate::rounding::local::StoreRounding;
use crate::tensor::float::FloatFormat;
use crate::tensor::quant::{self, Quant};

/// What an [`Op::Composite`](crate::ops::Op::Composite) stands for. The operands named here follow its first.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Composite {
    /// Operands `q, k, v`, and perhaps a mask that broadcasts to the logits.
    Attention(AttentionForm),
    /// Operands `q, k`: their scaled products, inside attention or its gradient.
    Logits(AttentionForm),
    /// Operand `x`: `log(sum(exp(x)))` along this axis, which stays with size 1.
    Logsumexp(usize),
    /// Operands `logits, targets`: one loss for each line along the last axis.
    CrossEntropy,
    /// Operands `x, weight, bias`, of which the last two are there as the flags say.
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
    /// Operands `x, ids, src`: the slices of `src` added to those of `x` along this axis.
    IndexAdd(usize),
    /// Operand `x`, with zeros above this diagonal.
    Tril(isize),
    /// Operand `x`, with zeros below this diagonal.
    Triu(isize),
    /// Operand `blocks`: the values that those bytes stand for.
    Quantized(Quant),
    /// Operand `x`, rounded to the format and back.
    FakeQuant(Quant),
    /// Operands `codes, scale, zero`: `(codes - zero) * scale`, with each of those for a block.
    Dequantize,
    /// No further operand: a kernel may store the values in this narrower dtype, and need not.
    Storable(DType),
    /// Operand `x`, rounded to this node's dtype as a step of the formula, which no kernel may skip.
    Rounded,
    /// Operand `x`: the positions of its largest elements along this axis, in any order.
    TopkUnsorted(usize),
    /// Operand `mask`: where that is not set, the elements are padding.
    OnlyWhere,
    /// Operands `y, x, dy`: the gradient of `x`, given that of `y`.
    Gradient,
    /// Operands `x, low, high`: `x` held between two bounds, of which at least one is a tensor.
    Clamp,
}

impl Composite {
    /// Returns true if the gradient goes straight to the operands, and not through the nodes that
    /// compute the result.
    pub(crate) fn has_own_gradient(self) -> bool {
        matches!(self, Self::Attention(_) | Self::Logsumexp(_) | Self::FakeQuant(_) | Self::Clamp)
    }

    /// Whether its rule of rounding reads more than the first operand.
    pub(crate) fn has_own_rule(self) -> bool {
        matches!(self, Self::Attention(_) | Self::Logits(_) | Self::Rounded | Self::TopkUnsorted(_))
    }
}

impl Operation for Composite {
    fn about(&self) -> OpInfo {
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
        };
        let edge = match self {
            Self::Rounded => Singularity::Jump,
            Self::TopkUnsorted(_) => Singularity::Choice,
            _ => Singularity::Smooth,
        };
        OpInfo { name, class: OpClass::Move, edge }
    }

    fn result(&self, typing: &TypeCheck<'_>) -> Result<TensorType> {
        let &[result, ref own @ ..] = typing.operands else { bail!("it has no operand") };
        match (*self, own) {
            (Self::Attention(form), [q, k, v, mask @ ..]) if mask.len() <= 1 => {
                ensure!(
                    form.result([q, k, v], mask.first().copied())? == *result,
                    "its result does not fit"
                );
            }
            (Self::Quantized(quant), [blocks]) => {
                let shape = quant::shape_of_bytes(quant, &result.shape)?;
                ensure!(
                    **blocks == TensorType { shape, dtype: DType::U8 },
                    "its blocks do not fit"
                );
            }
            (Self::Storable(_), []) => {}
            (Self::Attention(_) | Self::Quantized(_), _) | (_, []) => bail!("it lacks operands"),
            _ => {}
        }
        Ok(result.clone())
    }

    fn reads(&self, _: &TensorType) -> Box<dyn Dependencies + '_> {
        Box::new(*self)
    }

    fn value(&self, call: &EagerStep<'_>) -> Result<HostTensor> {
        Ok(call.operands[0].clone())
    }

    fn rounding(&self, step: &ExactStep<'_>, mut operands: Vec<Arc<Estimate>>) -> Result<Estimate> {
        let result = operands.remove(0);
        Ok(match self {
            Self::Attention(form) => form.with_doubts(result, &operands, step.precision),
            Self::Rounded => {
                jumps::quantised(operands.remove(0), FloatFormat::of(step.to.dtype), step.precision)
            }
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

    fn floor(&self, operands: &[Arc<Estimate>], _: &TensorType) -> Option<f64> {
        operands[0]
            .origin
            .lower_bound
            .filter(|&floor| floor == 0.0 || !matches!(self, Self::Storable(_)))
    }

    fn lower(&self, g: &mut PrimitiveGraph, operands: &[usize], to: &TensorType) -> Result<usize> {
        Ok(match *self {
            Self::Attention(form) => {
                form.in_primitives(g, &operands[1..], to).unwrap_or(operands[0])
            }
            Self::Quantized(quant) => {
                let values = dequantize::in_primitives(g, quant, operands[1], &to.shape);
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

    fn gradient(
        &self,
        &GradientStep { slot, operands, x, y, dy, shared }: &GradientStep<'_>,
    ) -> Option<Expr> {
        Some(match *self {
            Self::Attention(form) => {
                let steps = attention::AttentionSteps {
                    form,
                    q: operands[1],
                    k: operands[2],
                    mask: operands.get(4).copied(),
                };
                shared.get_or_init(|| attention::gradients(steps, operands[3], y, dy))[slot - 1]
            }
            Self::Clamp => clamp::gradient(slot - 1, [1, 2, 3].map(|at| operands[at]), dy)
                .summed_to(&x.shape()),
            Self::Logsumexp(_) => dy * (x - y).exp(),
            _ => dy,
        })
    }
}

impl Dependencies for Composite {
    fn sources(&self, element: &OutputElement<'_>) -> Vec<OperandElement> {
        vec![element.at(0, &element.index)]
    }

    fn mixing(&self, slot: usize, _: usize) -> MixedAxes<'_> {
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
