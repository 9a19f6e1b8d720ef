//! The strided inputs that `layouts` runs.

use crate::HostTensor;
use crate::config::options::Layout;
use tensor_parity_kernels::tensor::{dtype, raw, shape};

/// How far into its storage a sliced tensor starts, and by how much its rows are longer. Both are
/// odd, so that a kernel that counts on alignment shows it.
const OFFSET: usize = 3;
const GAP: usize = 5;

/// A tensor in this layout. `Broadcast` repeats its first slice, and the others keep its values.
pub(super) fn apply(layout: Layout, tensor: &HostTensor) -> HostTensor {
    let (shape, rank) = (tensor.shape(), tensor.shape().len());
    let mut strides = shape::strides(shape);
    match layout {
        _ if tensor.is_empty() => tensor.clone(),
        Layout::Broadcast => {
            // A vector is left alone: a weight that is the same throughout would hide faults.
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

/// The values laid out in a storage of `len` elements. Unused ones are NaN, or for indices 0, so
/// that a kernel that reads them gives a wrong result and does not crash.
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
