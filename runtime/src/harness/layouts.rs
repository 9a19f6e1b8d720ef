//! Builds the strided inputs for the option `layouts`.

use crate::HostTensor;
use crate::config::options::Layout;
use tensor_parity_kernels::tensor::{dtype, raw, shape};

/// An input in the `sliced` layout starts `OFFSET` elements into its storage, and has `GAP` unused
/// elements after each row. Both are odd, to expose a kernel that assumes alignment.
const OFFSET: usize = 3;
const GAP: usize = 5;

/// A copy of `tensor` in `layout`. `Broadcast` repeats the first slice with a stride of 0, and so
/// changes the values. The other layouts keep them.
pub(super) fn apply(layout: Layout, tensor: &HostTensor) -> HostTensor {
    let (shape, rank) = (tensor.shape(), tensor.shape().len());
    let mut strides = shape::strides(shape);
    match layout {
        _ if tensor.is_empty() => tensor.clone(),
        Layout::Broadcast => {
            // The last axis is never broadcast, so a vector stays as it is. A weight vector with
            // one repeated value would hide faults.
            let axis = shape[..rank.saturating_sub(1)].iter().position(|&size| size > 1);
            let Some(axis) = axis else { return tensor.clone() };
            let slice = raw::dense(&raw::view(tensor, &shape[axis + 1..], &strides[axis + 1..], 0));
            strides[..=axis].fill(0);
            raw::view(&slice, shape, &strides, 0)
        }
        Layout::Transposed if rank < 2 => tensor.clone(),
        Layout::Transposed => {
            (strides[rank - 2], strides[rank - 1]) = (1, shape[rank - 2]);
            scatter(tensor, &strides, 0, tensor.len())
        }
        Layout::Sliced if rank == 0 => scatter(tensor, &[], OFFSET, 1 + 2 * OFFSET),
        Layout::Sliced => {
            let padded = shape::with_size(shape, rank - 1, shape[rank - 1] + GAP);
            scatter(tensor, &shape::strides(&padded), OFFSET, OFFSET + shape::count(&padded))
        }
    }
}

/// Copies `tensor` into a storage of `len` elements, at `strides` and `offset`. Unused elements are
/// NaN, or 0 for integers since those may be indices. A kernel that reads them then gives a wrong
/// result and does not crash.
fn scatter(tensor: &HostTensor, strides: &[usize], offset: usize, len: usize) -> HostTensor {
    let (dtype, shape) = (tensor.dtype(), tensor.shape());
    let mut storage = vec![if dtype::is_integer(dtype) { 0.0 } else { f64::NAN }; len];
    let (width, step) = (shape.last().copied().unwrap_or(1), strides.last().copied().unwrap_or(1));
    for (row, values) in tensor.to_f64_vec().chunks(width).enumerate() {
        let start = offset + shape::ravel(&shape::unravel(row * width, shape), strides);
        values.iter().enumerate().for_each(|(i, &value)| storage[start + i * step] = value);
    }
    raw::view(&HostTensor::from_f64(storage, [len], dtype), shape, strides, offset)
}
