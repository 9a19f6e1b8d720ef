//! Converts between `HostTensor` and burn's `Tensor`.

use crate::wgpu_adapter;
use burn::tensor::kind::{Basic, Kind};
use burn::tensor::{BoolStore, DType as BurnType, Device, Tensor, TensorData};
use std::array::from_fn;
use std::cmp::Reverse;
use tensor_parity::{DType, Error, HostTensor, adapter};

const TYPES: [(DType, BurnType); 10] = [
    (DType::F16, BurnType::F16),
    (DType::BF16, BurnType::BF16),
    (DType::F32, BurnType::F32),
    (DType::F64, BurnType::F64),
    (DType::I8, BurnType::I8),
    (DType::U8, BurnType::U8),
    (DType::I32, BurnType::I32),
    (DType::U32, BurnType::U32),
    (DType::I64, BurnType::I64),
    (DType::Bool, BurnType::Bool(BoolStore::Native)),
];

/// The burn type that stores `dtype` on `device`. A mask gets the device's boolean type, and `i64`
/// gets its default integer type if the device lacks `i64`.
pub(crate) fn burn_type(dtype: DType, device: &Device) -> Result<BurnType, Error> {
    match TYPES.iter().find(|pair| pair.0 == dtype) {
        Some((DType::Bool, _)) => Ok(device.settings().bool_dtype.into()),
        Some(&(_, stored)) if device.supports_dtype(stored) => Ok(stored),
        Some((DType::I64, _)) => Ok(device.settings().int_dtype.into()),
        _ => bail!("burn has no {dtype} on this device"),
    }
}

pub(crate) fn kind(dtype: DType) -> Kind {
    match dtype {
        DType::Bool => Kind::Bool,
        _ if dtype.is_float() => Kind::Float,
        _ => Kind::Int,
    }
}

/// Copies a tensor to a burn `device`. A strided tensor becomes a view with the same strides, made
/// by slicing, permuting and expanding a dense tensor. A tensor of rank 0 gets the shape `[1]`, and
/// `i64` becomes `i32` on a device that lacks it.
///
/// # Errors
/// If `D` or `K` does not match the tensor, the device lacks its dtype, or an integer does not fit.
pub fn to_burn<const D: usize, K: Basic>(
    tensor: &HostTensor,
    device: &Device,
) -> Result<Tensor<D, K>, Error> {
    let (dtype, rank) = (tensor.dtype(), tensor.shape().len());
    if D != rank.max(1) || K::KIND != kind(dtype) {
        let (shape, rank, kind) = (tensor.shape(), rank.max(1), kind(dtype));
        let expected = format!("`Tensor<{rank}, {kind:?}>`");
        let asked = format!("`Tensor<{D}, {:?}>`", K::KIND);
        bail!("a tensor of {dtype} {shape:?} is a {expected} in burn, not a {asked}");
    }
    wgpu_adapter::name(device)?;
    if rank == 0 || tensor.is_empty() || tensor.is_contiguous() && tensor.offset() == 0 {
        return upload(tensor, device);
    }
    let shape: [usize; D] = from_fn(|axis| tensor.shape()[axis]);
    let strides = tensor.strides();
    // The view is cut from a dense tensor, whose axes are the broadcast ones and then the others by
    // falling stride.
    let mut order: [usize; D] = from_fn(|axis| axis);
    order.sort_by_key(|&axis| (strides[axis] > 0, Reverse(strides[axis])));
    let kept = order.map(|axis| if strides[axis] == 0 { 1 } else { shape[axis] });
    let steps = order.map(|axis| strides[axis]);
    // The shape of the dense tensor that the view is cut from. Each axis is long enough to fill one
    // stride of the axis before it.
    let mut whole: [usize; D] = from_fn(|at| {
        match at.checked_sub(1).and_then(|outer| steps[outer].checked_div(steps[at])) {
            Some(room) => room.max(kept[at]),
            None => kept[at],
        }
    });
    // The part of the tensor's storage offset that can be expressed as a slice of the innermost
    // axis.
    let start = match (steps[D - 1], D) {
        (1, 1) => tensor.offset(),
        (1, _) => tensor.offset().min(whole[D - 1] - kept[D - 1]),
        _ => 0,
    };
    whole[D - 1] = whole[D - 1].max(start + kept[D - 1]);

    let (first, mut bytes) = (tensor.offset() - start, adapter::storage_bytes(tensor).to_vec());
    let len = first + 1 + (0..D).map(|at| (whole[at] - 1) * steps[at]).sum::<usize>();
    bytes.resize(len * dtype.size(), 0);
    let storage = adapter::from_bytes(&bytes, &[len], dtype);
    let mut view = upload::<D, K>(&adapter::as_strided(&storage, &whole, &steps, first), device)?;
    for at in (0..D).filter(|&at| whole[at] > kept[at]) {
        view = view.narrow(at, if at == D - 1 { start } else { 0 }, kept[at]);
    }
    if !order.is_sorted() {
        let inverse = |axis| order.iter().position(|&at| at == axis).unwrap_or(axis);
        view = view.permute(from_fn::<_, D, _>(inverse));
    }
    Ok(if view.dims() == shape { view } else { view.expand(shape) })
}

/// Copies a tensor's elements to `device` in contiguous order, whatever its strides.
fn upload<const D: usize, K: Basic>(
    tensor: &HostTensor,
    device: &Device,
) -> Result<Tensor<D, K>, Error> {
    let (dtype, stored) = (tensor.dtype(), burn_type(tensor.dtype(), device)?);
    if stored == BurnType::I32
        && let Some(lost) = tensor.to_f64_vec().into_iter().find(|&x| f64::from(x as i32) != x)
    {
        bail!("burn's integers are i32 on this device, too small for {lost}");
    }
    let shape = if tensor.shape().is_empty() { vec![1] } else { tensor.shape().to_vec() };
    let given = TYPES.iter().find(|pair| pair.0 == dtype).map_or(stored, |pair| pair.1);
    let bytes = adapter::storage_bytes(&adapter::dense(tensor)).to_vec();
    Ok(Tensor::from_data(TensorData::from_bytes_vec(bytes, shape, given), (device, stored)))
}

/// Copies a burn tensor to the host, keeping its dtype. If the tensor comes from wgpu, the calling
/// kernel's error budget is based on the accuracy that WGSL guarantees.
///
/// # Errors
/// If the device fails, or a `HostTensor` lacks the dtype.
pub fn from_burn<const D: usize, K: Basic>(tensor: Tensor<D, K>) -> Result<HostTensor, Error> {
    wgpu_adapter::name(&tensor.device())?.inspect(|name| adapter::ran_wgsl(name));
    let data =
        tensor.try_into_data().map_err(|error| Error::new(format!("burn failed:\n{error}")))?;
    let shape = data.shape().to_vec();
    match TYPES.iter().find(|pair| pair.1 == data.dtype()) {
        _ if data.dtype().is_bool() => {
            Ok(HostTensor::from_vec(data.iter::<bool>().collect(), shape))
        }
        Some(&(dtype, _)) => Ok(adapter::from_bytes(data.as_bytes(), &shape, dtype)),
        None => bail!("a HostTensor cannot hold {:?}", data.dtype()),
    }
}
