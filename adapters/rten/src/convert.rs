//! Converts between `HostTensor` and rten's tensors, which hold only `f32`, `i32`, `i8` or `u8`.

use crate::AnyError;
use rten::Value;
use rten_tensor::Tensor;
use rten_tensor::prelude::*;
use tensor_parity::{DType, Element, HostTensor};

pub(crate) fn to_rten(x: &HostTensor) -> Result<Value, AnyError> {
    let shape = x.shape();
    Ok(match x.dtype() {
        DType::F16 | DType::F32 => Value::from_shape(shape, x.to_f32_vec())?,
        DType::I8 => Value::from_shape(shape, x.to_vec::<i8>())?,
        DType::U8 => Value::from_shape(shape, x.to_vec::<u8>())?,
        DType::I32 | DType::Bool => {
            Value::from_shape(shape, x.to_dtype(DType::I32).to_vec::<i32>())?
        }
        DType::I64 => {
            let narrowed = |value| {
                i32::try_from(value)
                    .map_err(|_| format!("it stores i64 as i32, too small for {value}"))
            };
            let values: Result<Vec<_>, _> = x.to_vec::<i64>().into_iter().map(narrowed).collect();
            Value::from_shape(shape, values?)?
        }
        other => return Err(format!("it has no {other}").into()),
    })
}

pub(crate) fn from_rten(value: Value) -> Result<HostTensor, AnyError> {
    fn host<T: Element>(x: &Tensor<T>) -> HostTensor {
        HostTensor::from_vec(x.to_vec(), x.shape())
    }
    Ok(match &value {
        Value::FloatTensor(x) => host(x),
        Value::Int32Tensor(x) => host(x),
        Value::Int8Tensor(x) => host(x),
        Value::UInt8Tensor(x) => host(x),
        other => return Err(format!("it gave an output of {}", other.dtype()).into()),
    })
}

/// Converts an output from the type in which rten stores `dtype` back to `dtype`. A mask that holds
/// values other than 0 and 1 stays `i32`, so that the test rejects it.
pub(crate) fn declared(x: HostTensor, dtype: DType) -> HostTensor {
    match (x.dtype(), dtype) {
        (DType::F32, DType::F16) => x.to_dtype(dtype),
        (DType::I32, DType::Bool) if x.to_vec::<i32>().iter().all(|bit| (0..=1).contains(bit)) => {
            x.to_dtype(dtype)
        }
        _ => x,
    }
}
