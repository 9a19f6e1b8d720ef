//! Low-level access to a tensor's bytes and layout. These are free functions so that they do not
//! become methods of the public `HostTensor`.

use super::{AlignedBytes, Element, HostTensor, TensorStorage, shape, with_element};
use crate::DType;
use crate::host::partitioned::Partitioned;
use crate::host::{simd, threads};
use half::{bf16, f16};
use std::ops::Range;
use std::panic::RefUnwindSafe;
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

/// A tensor that shares the row-major `values` of `owner`.
pub(crate) fn from_owner<T: Send + Sync + RefUnwindSafe + 'static>(
    owner: Arc<T>,
    values: fn(&T) -> &[f64],
    shape: &[usize],
) -> HostTensor {
    HostTensor::row_major(TensorStorage::share_values(owner, values), shape, DType::F64)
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

/// A view of the positions in `range` along an axis.
pub fn narrow(tensor: &HostTensor, axis: usize, range: Range<usize>) -> HostTensor {
    let offset = tensor.offset + range.start * tensor.strides[axis];
    view(tensor, &shape::with_size(&tensor.shape, axis, range.len()), &tensor.strides, offset)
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
        DType::F16 => widen(&tensor.as_slice()[range], into, f16_value),
        DType::BF16 => widen::<bf16>(&tensor.as_slice()[range], into, Element::to_f64),
        DType::F32 => widen::<f32>(&tensor.as_slice()[range], into, Element::to_f64),
        dtype => with_element!(dtype, T => {
            let elements = into.iter_mut().zip(&tensor.as_slice::<T>()[range]);
            elements.for_each(|(to, &x)| *to = Element::to_f64(x));
        }),
    }
}

#[inline(always)]
fn widen<T: Copy>(from: &[T], into: &mut [f64], value: impl Fn(T) -> f64) {
    simd::vectorised(
        #[inline(always)]
        || into.iter_mut().zip(from).for_each(|(to, &x)| *to = value(x)),
    );
}

/// The value of `x`, computed with no branch and no call.
#[inline(always)]
fn f16_value(x: f16) -> f64 {
    /// The exponent bits of an `f16` and of an `f32`, and the difference of their biases.
    const EXPONENTS: [u32; 2] = [0x7c00, 0x7f80_0000];
    const REBIAS: u32 = (127 - 15) << 23;
    let (sign, size) = (u32::from(x.to_bits() & 0x8000) << 16, u32::from(x.to_bits() & 0x7fff));
    let normal =
        if size >= EXPONENTS[0] { size << 13 | EXPONENTS[1] } else { (size << 13) + REBIAS };
    let subnormal = size as i32 as f32 * f16::MIN_POSITIVE_SUBNORMAL.to_f32_const();
    f32::from_bits(sign | if size & EXPONENTS[0] == 0 { subnormal.to_bits() } else { normal })
        .into()
}

/// All elements as `f64`, in row-major order.
pub(crate) fn to_f64(tensor: &HostTensor, threads: usize) -> Vec<f64> {
    const PART: usize = 1 << 15;
    let tensor = if tensor.is_contiguous() { tensor.clone() } else { dense(tensor) };
    let mut values = Partitioned::new(vec![], tensor.len());
    let parts = (0..).step_by(PART).zip(values.parts(PART)).collect();
    threads::map_owned(threads, parts, |(start, part)| read(&tensor, start, part.open()));
    values.finish()
}

/// Selects the slices along axis 0 that `order` lists. A slice may be listed more than once.
pub fn take_slices(tensor: &HostTensor, order: &[usize]) -> HostTensor {
    let shape = shape::with_size(&tensor.shape, 0, order.len());
    with_element!(tensor.dtype, T => {
        let taken = crate::tensor::movement::select(&tensor.ordered::<T>(), &tensor.shape, 0, order);
        HostTensor::from_vec(taken, shape)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_f16_is_widened_to_its_value() {
        for x in (0..=u16::MAX).map(f16::from_bits) {
            assert_eq!(f16_value(x).to_bits(), f64::from(x.to_f32()).to_bits(), "{x:?}");
        }
    }
}
