//! The table of rules.

use super::{Step, elementwise, flipped, layers, summed_to, windows};
use crate::Expr;
use crate::trace::attention::AttentionSteps;
use tensor_parity_kernels::ops::{Composite, Op, Reduction};
use tensor_parity_kernels::tensor::shape;

impl Step {
    /// The gradient of the operand in `slot`, unless the operation has none.
    pub(super) fn gradient(&mut self, op: &Op, slot: usize) -> Option<Expr> {
        let (y, dy, operands) = (self.y, self.dy, &self.operands);
        let (x, shape) = (operands[slot], operands[slot].shape());
        let zeros = || x.filled(&shape, 0.0);
        let gradient = match *op {
            Op::Unary(function) => elementwise::unary(function, x, y, dy)?,
            Op::Binary(function) => summed_to(
                elementwise::binary(function, slot, [operands[0], operands[1]], y, dy)?,
                &shape,
            ),
            Op::Composite(Composite::Clamp) => summed_to(
                elementwise::clamp(slot - 1, [operands[1], operands[2], operands[3]], dy),
                &shape,
            ),
            Op::Where => {
                summed_to(dy.masked(if slot == 1 { operands[0] } else { !operands[0] }), &shape)
            }
            Op::Cast | Op::Composite(Composite::FakeQuant(_)) => dy,

            Op::Reshape => dy.reshape(&shape),
            Op::Broadcast => summed_to(dy, &shape),
            Op::Permute { ref order } => {
                let back =
                    (0..order.len()).flat_map(|axis| order.iter().position(|&own| own == axis));
                dy.permute(back.map(|axis| axis as isize).collect::<Vec<_>>())
            }
            Op::Narrow { axis, start } => {
                dy.pad(axis as isize, start, shape[axis] - start - y.shape()[axis], 0.0)
            }
            Op::Pad { axis, before, .. } => dy.narrow(axis as isize, before, shape[axis]),
            Op::Cat { axis } => {
                let start = operands[..slot].iter().map(|part| part.shape()[axis]).sum();
                dy.narrow(axis as isize, start, shape[axis])
            }

            Op::IndexSelect { axis } => zeros().index_add(operands[1], dy, axis as isize),
            Op::Gather { axis } => zeros().scatter_add(operands[1], dy, axis as isize),
            Op::Scatter { axis, .. } if slot == 2 => dy.gather(operands[1], axis as isize),
            Op::Scatter { axis, adds: false } => dy.scatter(operands[1], 0.0, axis as isize),
            Op::Scatter { adds: true, .. } => dy,
            Op::Sort { axis, descending, .. } => {
                zeros().scatter(x.sorted(y.shape()[axis], axis, descending).1, dy, axis as isize)
            }

            Op::Reduce { kind, axis } => reduction(kind, axis as isize, x, y, dy)?,
            Op::Cumsum { axis } => {
                flipped(flipped(dy, axis as isize).cumsum(axis as isize), axis as isize)
            }
            Op::Softmax { axis, log: false } => y * (dy - (dy * y).sum_keepdim(axis as isize)),
            Op::Softmax { axis, log: true } => dy - y.exp() * dy.sum_keepdim(axis as isize),
            Op::Composite(Composite::Logsumexp(_)) => dy * (x - y).exp(),
            Op::Norm { centered, eps, weight, .. } => {
                if self.shared.is_empty() {
                    self.shared =
                        layers::norm(operands[0], weight.then(|| operands[1]), dy, centered, eps);
                }
                self.shared[slot]
            }
            Op::Composite(Composite::Attention(form)) => {
                if self.shared.is_empty() {
                    let own = AttentionSteps {
                        form,
                        q: operands[1],
                        k: operands[2],
                        mask: operands.get(4).copied(),
                    };
                    self.shared = layers::attention(own, operands[3], y, dy);
                }
                self.shared[slot - 1]
            }

            Op::Matmul if slot == 0 => summed_to(dy.matmul(operands[1].transpose(-1, -2)), &shape),
            // One weight for a whole batch gets one product.
            Op::Matmul if shape::count(&shape[..shape.len() - 2]) == 1 => {
                let rows = |x: Expr| {
                    x.reshape([shape::count(&x.shape()[..x.shape().len() - 1]), x.dim(-1)])
                };
                rows(operands[0]).transpose(0, 1).matmul(rows(dy)).reshape(&shape)
            }
            Op::Matmul => summed_to(operands[0].transpose(-1, -2).matmul(dy), &shape),
            Op::Conv2d { window, groups } if slot == 0 => {
                windows::of_image(dy, operands[1], &shape, window, groups)
            }
            Op::Conv2d { window, groups } if slot == 1 => {
                windows::of_weight(dy, operands[0], window, groups)
            }
            Op::Conv2d { .. } => summed_to(dy, &[shape[0], 1, 1]).reshape(&shape),
            Op::MaxPool2d(window) => windows::of_max_pool(dy, x, window),
            Op::AvgPool2d(window) => windows::of_avg_pool(dy, &shape, window),

            Op::Composite(_) => dy,
            _ => return None,
        };
        Some(gradient.to_dtype(x.dtype()))
    }
}

fn reduction(kind: Reduction, axis: isize, x: Expr, y: Expr, dy: Expr) -> Option<Expr> {
    let len = x.dim(axis);
    Some(match kind {
        Reduction::Sum => dy.broadcast_as(x.shape()),
        Reduction::Mean => (dy / len as f64).broadcast_as(x.shape()),
        // Equal extremes share it, as under `amax`.
        Reduction::Max | Reduction::Min => {
            let is_extreme = x.eq(y);
            dy / is_extreme.sum_keepdim(axis) * is_extreme
        }
        Reduction::Var { correction } => {
            (x - x.mean_keepdim(axis)) * (dy * (2.0 / len.saturating_sub(correction) as f64))
        }
        _ => return None,
    })
}
