//! Operations that move elements and compute nothing.

use super::Expr;
use super::expr::position;
use tensor_parity_kernels::ops::Op;
use tensor_parity_kernels::tensor::{dtype, float, shape};

impl Expr {
    /// The same elements in row-major order, in another shape.
    #[track_caller]
    pub fn reshape(self, shape: impl AsRef<[usize]>) -> Self {
        let to = shape.as_ref();
        if self.shape() == to { self } else { self.resized(Op::Reshape, to.to_vec()) }
    }

    /// Joins all axes from `from` on into one.
    #[track_caller]
    pub fn flatten(self, from: isize) -> Self {
        let shape = self.shape();
        let from = if shape.is_empty() { 0 } else { self.axis("flatten", from) };
        self.reshape([&shape[..from], &[shape::count(&shape[from..])]].concat())
    }

    /// Removes an axis if its size is 1.
    #[track_caller]
    pub fn squeeze(self, axis: isize) -> Self {
        let (mut shape, axis) = (self.shape(), self.axis("squeeze", axis));
        if shape.remove(axis) == 1 { self.reshape(shape) } else { self }
    }

    /// Inserts an axis of size 1, which then has this position.
    #[track_caller]
    pub fn unsqueeze(self, axis: isize) -> Self {
        let mut shape = self.shape();
        let Some(at) = position(axis, shape.len() + 1) else {
            panic!("unsqueeze: shape {shape:?} cannot get an axis {axis}")
        };
        assert!(
            shape.len() < shape::MAX_RANK,
            "unsqueeze: shape {shape:?} would have more than {} axes",
            shape::MAX_RANK
        );
        shape.insert(at, 1);
        self.reshape(shape)
    }

    /// Swaps two axes.
    #[track_caller]
    pub fn transpose(self, a: isize, b: isize) -> Self {
        let mut order: Vec<isize> = (0..self.shape().len() as isize).collect();
        order.swap(self.axis("transpose", a), self.axis("transpose", b));
        self.permute(order)
    }

    /// Reorders the axes: axis `i` of the result is axis `order[i]` of this tensor.
    #[track_caller]
    pub fn permute(self, order: impl AsRef<[isize]>) -> Self {
        let mut axes = vec![];
        for &axis in order.as_ref() {
            axes.push(self.axis("permute", axis));
        }
        self.apply(Op::Permute { order: axes }, &[])
    }

    /// Repeats the tensor up to a shape that it broadcasts to.
    #[track_caller]
    pub fn broadcast_as(self, shape: impl AsRef<[usize]>) -> Self {
        self.resized(Op::Broadcast, shape.as_ref().to_vec())
    }

    /// The `len` positions from `start` along an axis.
    #[track_caller]
    pub fn narrow(self, axis: isize, start: usize, len: usize) -> Self {
        let (shape, axis) = (self.shape(), self.axis("narrow", axis));
        self.resized(Op::Narrow { axis, start }, shape::with_size(&shape, axis, len))
    }

    /// Adds positions with `value` before and after an axis.
    #[track_caller]
    pub fn pad(self, axis: isize, before: usize, after: usize, value: f64) -> Self {
        let (shape, axis) = (self.shape(), self.axis("pad", axis));
        let to = shape::with_size(
            &shape,
            axis,
            shape[axis].saturating_add(before).saturating_add(after),
        );
        self.resized(Op::Pad { axis, before, value: float::round(value, self.dtype()) }, to)
    }

    /// Joins tensors along an axis. Their other axes must agree.
    #[track_caller]
    pub fn cat(parts: &[Self], axis: isize) -> Self {
        let Some(&first) = parts.first() else { panic!("cat: there is nothing to join") };
        let dtype = parts.iter().map(|part| part.dtype()).fold(first.dtype(), dtype::promote);
        let mut operands = vec![];
        for part in parts {
            operands.push(part.to_dtype(dtype));
        }
        first.push(Op::Cat { axis: first.axis("cat", axis) }, &operands, None)
    }
}
