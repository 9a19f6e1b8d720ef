//! Converts between `HostTensor` and candle's `Tensor`.

use candle_core::{DType as CandleType, Device, Result, Tensor, WithDType, bail};
use std::cmp::Reverse;
use tensor_parity::half::{bf16, f16};
use tensor_parity::{DType, Element, HostTensor};

/// Copies a tensor to a candle `device`. A `bool` mask becomes `u8`. The strides and offset are
/// kept, except that an fp8 tensor becomes contiguous.
///
/// # Errors
/// If candle lacks the dtype, cannot express the strides, or cannot put the tensor on the device.
pub fn to_candle(tensor: &HostTensor, device: &Device) -> Result<Tensor> {
    fn flat<T: WithDType>(storage: &[T], device: &Device) -> Result<Tensor> {
        Tensor::from_slice(storage, storage.len(), device)
    }
    let storage = match tensor.dtype() {
        DType::F16 => flat(tensor.storage::<f16>(), device),
        DType::BF16 => flat(tensor.storage::<bf16>(), device),
        DType::F32 => flat(tensor.storage::<f32>(), device),
        DType::F64 => flat(tensor.storage::<f64>(), device),
        DType::I64 => flat(tensor.storage::<i64>(), device),
        DType::U8 => flat(tensor.storage::<u8>(), device),
        DType::I32 => flat(tensor.storage::<i32>(), device),
        DType::U32 => flat(tensor.storage::<u32>(), device),
        DType::F8E4M3 => {
            let (bytes, shape) = (tensor.reinterpret(DType::U8), tensor.shape());
            return Tensor::from_raw_buffer(bytes.as_slice(), CandleType::F8E4M3, shape, device);
        }
        DType::Bool => {
            Tensor::from_iter(tensor.storage::<bool>().iter().map(|&x| u8::from(x)), device)
        }
        other => bail!("candle has no {other}"),
    }?;
    if tensor.is_contiguous() {
        return storage.narrow(0, tensor.offset(), tensor.len())?.reshape(tensor.shape());
    }
    strided(&storage, tensor)
}

/// Views the flat `storage` with the shape, strides and offset of `like`. candle has no
/// `as_strided`, so the storage is reshaped to a dense tensor that has those strides, and then
/// narrowed, permuted and broadcast. None of those steps copies.
fn strided(storage: &Tensor, like: &HostTensor) -> Result<Tensor> {
    let (shape, strides) = (like.shape(), like.strides());
    let (mut axes, repeated): (Vec<usize>, Vec<usize>) =
        (0..shape.len()).partition(|&axis| shape[axis] > 1 && strides[axis] > 0);
    axes.sort_by_key(|&axis| Reverse(strides[axis]));

    let len = axes.first().map_or(1, |&axis| shape[axis] * strides[axis]);
    let (mut dense, mut outer) = (vec![], len);
    for &axis in &axes {
        if !outer.is_multiple_of(strides[axis]) {
            bail!("candle cannot view shape {shape:?} with strides {strides:?}");
        }
        dense.push(outer / strides[axis]);
        outer = strides[axis];
    }
    dense.push(outer);

    // The dense tensor that the view is cut from can extend past the end of the storage, so pad the
    // storage first.
    let missing = (like.offset() + len).saturating_sub(storage.elem_count());
    let storage = storage.pad_with_zeros(0, 0, missing)?.narrow(0, like.offset(), len)?;
    let mut view = storage.reshape(dense)?.narrow(axes.len(), 0, 1)?.squeeze(axes.len())?;
    for (position, &axis) in axes.iter().enumerate() {
        view = view.narrow(position, 0, shape[axis])?;
    }
    for axis in repeated {
        view = view.unsqueeze(axes.len())?;
        axes.push(axis);
    }
    let mut order: Vec<usize> = (0..axes.len()).collect();
    order.sort_by_key(|&position| axes[position]);
    view.permute(order)?.broadcast_as(shape)
}

/// Copies a candle tensor to the host. `u8` becomes a `bool` mask, since candle's comparisons
/// return `u8`, and other integers become `i64`. Use [`from_candle_as`] to keep an integer dtype.
///
/// # Errors
/// If [`HostTensor`] lacks the float dtype, or a `u8` tensor holds a value other than 0 and 1.
pub fn from_candle(tensor: &Tensor) -> Result<HostTensor> {
    match tensor.dtype() {
        CandleType::F16 => host::<f16>(tensor),
        CandleType::BF16 => host::<bf16>(tensor),
        CandleType::F32 => host::<f32>(tensor),
        CandleType::F64 => host::<f64>(tensor),
        CandleType::F8E4M3 => {
            Ok(host::<f32>(&tensor.to_dtype(CandleType::F32)?)?.to_dtype(DType::F8E4M3))
        }
        CandleType::U8 => {
            let bytes = tensor.flatten_all()?.to_vec1::<u8>()?;
            if let Some(byte) = bytes.iter().find(|&&byte| byte > 1) {
                bail!("a u8 tensor is taken as a mask, but holds {byte}; use `from_candle_as`");
            }
            Ok(HostTensor::from_vec(bytes.iter().map(|&byte| byte == 1).collect(), tensor.dims()))
        }
        dtype if dtype.is_int() => host::<i64>(&tensor.to_dtype(CandleType::I64)?),
        other => bail!("a HostTensor cannot hold {other:?}"),
    }
}

/// Copies a candle tensor to the host as `dtype`, which tells `u8` values from a mask and keeps
/// integers from becoming `i64`.
///
/// # Errors
/// If the tensor's candle dtype is not the one that [`to_candle`] gives for `dtype`.
pub fn from_candle_as(tensor: &Tensor, dtype: DType) -> Result<HostTensor> {
    match dtype {
        _ if candle_type(dtype)? != tensor.dtype() => {
            bail!("the tensor is {:?}, not {dtype}", tensor.dtype())
        }
        DType::U8 => host::<u8>(tensor),
        _ => Ok(from_candle(tensor)?.to_dtype(dtype)),
    }
}

fn host<T: WithDType + Element>(tensor: &Tensor) -> Result<HostTensor> {
    Ok(HostTensor::from_vec(tensor.flatten_all()?.to_vec1::<T>()?, tensor.dims()))
}

pub(crate) fn candle_type(dtype: DType) -> Result<CandleType> {
    Ok(match dtype {
        DType::F16 => CandleType::F16,
        DType::BF16 => CandleType::BF16,
        DType::F32 => CandleType::F32,
        DType::F64 => CandleType::F64,
        DType::I64 => CandleType::I64,
        DType::Bool | DType::U8 => CandleType::U8,
        DType::I32 => CandleType::I32,
        DType::U32 => CandleType::U32,
        DType::F8E4M3 => CandleType::F8E4M3,
        other => bail!("candle has no {other}"),
    })
}
