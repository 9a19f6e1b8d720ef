//! Low-level access to a tensor's bytes and layout. These are free functions so that they do not
//! become methods of the public `HostTensor`.

use super::{AlignedBytes, Element, HostTensor, TensorStorage, shape, with_element};
use crate::DType;
use crate::host::{pages, threads};
use half::f16;
use half::slice::HalfFloatSliceExt;
use std::sync::Arc;

/// A tensor with a copy of these bytes, which hold row-major elements in the machine's byte order.
///
/// # Panics
/// If the number of bytes does not fit the shape and the dtype.
#[track_caller]
pub fn from_bytes(bytes: &[u8], shape: &[usize], dtype: DType) -> HostTensor {
    let len = bytes.len();
    assert!(len.is_multiple_of(dtype.size()), "{len} bytes are not whole elements of {dtype}");
    if dtype == DType::Bool {
        return HostTensor::from_vec(bytes.iter().map(|&byte| byte != 0).collect(), shape);
    }
    HostTensor::row_major(TensorStorage::copy(bytes), shape, dtype)
}

/// Works like [`from_bytes`], but shares the memory. A `bool` tensor is still copied, since not
/// every byte is a valid `bool`.
pub(crate) fn from_block(block: &Arc<AlignedBytes>, shape: &[usize], dtype: DType) -> HostTensor {
    if dtype == DType::Bool {
        return from_bytes(block.bytes(), shape, dtype);
    }
    HostTensor::row_major(TensorStorage::share(Arc::clone(block)), shape, dtype)
}

/// All the memory behind a tensor, including any gaps between the elements of a strided tensor.
pub fn bytes(tensor: &HostTensor) -> &[u8] {
    tensor.storage.bytes()
}

/// A tensor with the same values whose storage holds exactly its elements, in row-major order.
pub fn dense(tensor: &HostTensor) -> HostTensor {
    if tensor.is_contiguous() && bytes(tensor).len() == tensor.len() * tensor.dtype.size() {
        return tensor.clone();
    }
    with_element!(tensor.dtype, T => HostTensor::from_vec(tensor.to_vec::<T>(), &tensor.shape))
}

/// A dense copy whose storage starts on a cache line.
pub fn aligned(tensor: &HostTensor) -> HostTensor {
    from_bytes(bytes(&dense(tensor)), &tensor.shape, tensor.dtype)
}

/// A view of a tensor's storage with another shape, strides and offset. The strides and the offset
/// count elements, not bytes.
///
/// # Panics
/// If the layout reaches beyond the storage.
#[track_caller]
pub fn view(tensor: &HostTensor, shape: &[usize], strides: &[usize], offset: usize) -> HostTensor {
    let reach = |(&size, &stride): (&usize, &usize)| size.saturating_sub(1).saturating_mul(stride);
    let last = shape.iter().zip(strides).map(reach).fold(offset, usize::saturating_add);
    let len = bytes(tensor).len() / tensor.dtype.size();
    assert!(
        shape.len() == strides.len() && if shape.contains(&0) { offset <= len } else { last < len },
        "shape {shape:?} with strides {strides:?} and offset {offset} does not fit a storage of {len} elements"
    );
    HostTensor { shape: shape.to_vec(), strides: strides.to_vec(), offset, ..tensor.clone() }
}

/// A tensor with the same values in row-major order, and another shape.
pub fn reshape(tensor: &HostTensor, shape: &[usize]) -> HostTensor {
    view(&dense(tensor), shape, &shape::strides(shape), 0)
}

/// The element at row-major position `flat`.
pub fn element(tensor: &HostTensor, flat: usize) -> f64 {
    let at = tensor.offset + shape::ravel(&shape::unravel(flat, &tensor.shape), &tensor.strides);
    with_element!(tensor.dtype, T => Element::to_f64(tensor.storage::<T>()[at]))
}

/// Fills `into` with the elements of a contiguous tensor, beginning at position `start`.
pub(crate) fn read(tensor: &HostTensor, start: usize, into: &mut [f64]) {
    let range = start..start + into.len();
    match tensor.dtype {
        DType::F16 => tensor.as_slice::<f16>()[range].convert_to_f64_slice(into),
        dtype => with_element!(dtype, T => {
            let elements = into.iter_mut().zip(&tensor.as_slice::<T>()[range]);
            elements.for_each(|(to, &x)| *to = Element::to_f64(x));
        }),
    }
}

/// All elements as `f64`, in row-major order.
pub(crate) fn to_f64(tensor: &HostTensor, threads: usize) -> Vec<f64> {
    const PART: usize = 1 << 15;
    let (tensor, mut values) = (dense(tensor), pages::zeros(tensor.len()));
    let parts = (0..).step_by(PART).zip(values.chunks_mut(PART)).collect();
    threads::map_owned(threads, parts, |(start, part)| read(&tensor, start, part));
    values
}

/// Selects the slices along axis 0 that `order` lists. A slice may be listed more than once.
pub fn take_slices(tensor: &HostTensor, order: &[usize]) -> HostTensor {
    let shape = shape::with_size(&tensor.shape, 0, order.len());
    with_element!(tensor.dtype, T => {
        let taken = crate::tensor::movement::select(&tensor.ordered::<T>(), &tensor.shape, 0, order);
        HostTensor::from_vec(taken, shape)
    })
}
