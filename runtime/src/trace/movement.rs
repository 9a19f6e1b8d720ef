//! Operations that move elements and compute nothing.

use super::Expr;
use super::expr::position;
use tensor_parity_kernels::graph::Op;
use tensor_parity_kernels::{DType, dtype, float, shape};

impl Expr {
    /// The same elements in row-major order, in another shape.
    #[track_caller]
    pub fn reshape(self, shape: impl AsRef<[usize]>) -> Self {
        let (from, to) = (self.shape(), shape.as_ref());
        let fits = match shape::checked_count(to) {
            Ok(count) => count == shape::count(&from),
            Err(error) => panic!("reshape: {error}"),
        };
        assert!(fits, "reshape: shapes {from:?} and {to:?} have different numbers of elements");
        if from == to { self } else { self.apply(Op::Reshape, &[], to.to_vec()) }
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
        let (shape, given) = (self.shape(), order.as_ref());
        let order: Vec<usize> =
            given.iter().filter_map(|&axis| position(axis, shape.len())).collect();
        let is_complete =
            given.len() == shape.len() && (0..shape.len()).all(|axis| order.contains(&axis));
        assert!(is_complete, "permute: {given:?} does not name each axis of shape {shape:?} once");
        let to = order.iter().map(|&axis| shape[axis]).collect();
        self.apply(Op::Permute { order }, &[], to)
    }

    /// Repeats the tensor up to a shape that it broadcasts to.
    #[track_caller]
    pub fn broadcast_as(self, shape: impl AsRef<[usize]>) -> Self {
        let (from, to) = (self.shape(), shape.as_ref());
        assert!(
            shape::broadcast(&from, to).as_deref() == Some(to),
            "broadcast_as: shape {from:?} does not broadcast to {to:?}"
        );
        self.apply(Op::Broadcast, &[], to.to_vec())
    }

    /// The `len` positions from `start` along an axis.
    #[track_caller]
    pub fn narrow(self, axis: isize, start: usize, len: usize) -> Self {
        let (shape, axis) = (self.shape(), self.axis("narrow", axis));
        let fits = start.checked_add(len).is_some_and(|end| end <= shape[axis]);
        assert!(
            fits,
            "narrow: {len} positions from {start} are beyond axis {axis} of shape {shape:?}"
        );
        self.apply(Op::Narrow { axis, start }, &[], shape::with_size(&shape, axis, len))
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
        self.apply(Op::Pad { axis, before, value: float::round(value, self.dtype()) }, &[], to)
    }

    /// Joins tensors along an axis. Their other axes must agree.
    #[track_caller]
    pub fn cat(parts: &[Self], axis: isize) -> Self {
        let Some(&first) = parts.first() else { panic!("cat: there is nothing to join") };
        let (shape, axis) = (first.shape(), first.axis("cat", axis));
        let dtype =
            parts.iter().fold(first.dtype(), |dtype, part| dtype::promote(dtype, part.dtype()));
        let (mut operands, mut len) = (vec![], 0);
        for part in parts {
            let own = part.shape();
            let fits =
                own.len() == shape.len() && shape::with_size(&own, axis, shape[axis]) == shape;
            assert!(fits, "cat: shapes {shape:?} and {own:?} differ in more than axis {axis}");
            operands.push(part.to_dtype(dtype));
            len += own[axis];
        }
        first.push(Op::Cat { axis }, &operands, shape::with_size(&shape, axis, len), dtype)
    }

    /// The slices along an axis at the `i64` positions `ids`, whose shape takes that axis's place.
    /// A position outside the axis fails the test.
    #[track_caller]
    pub fn index_select(self, ids: Self, axis: isize) -> Self {
        assert!(
            ids.dtype() == DType::I64,
            "index_select: the indices are {}, not i64; `Fill::indices` makes some",
            ids.dtype()
        );
        let (shape, axis, flat) = (self.shape(), self.axis("index_select", axis), ids.flatten(0));
        assert!(
            shape[axis] > 0 || flat.dim(0) == 0,
            "index_select: axis {axis} of shape {shape:?} has nothing to select"
        );
        let selected = self.apply(
            Op::IndexSelect { axis },
            &[flat],
            shape::with_size(&shape, axis, flat.dim(0)),
        );
        match ids.shape() {
            own if own.len() > 1 => {
                selected.reshape([&shape[..axis], &own, &shape[axis + 1..]].concat())
            }
            _ => selected,
        }
    }
}
