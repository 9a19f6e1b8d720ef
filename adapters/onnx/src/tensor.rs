//! Tensors and element types as ONNX stores them.

use crate::proto;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Component, Path};
use tensor_parity::half::{bf16, f16};
use tensor_parity::{DType, Element, Error, HostTensor};

const INT32: i32 = 6;

/// ONNX's element types, each at the position of its code.
const NAMES: &str = "undefined float uint8 int8 uint16 int16 int32 int64 string bool float16 double \
    uint32 uint64 complex64 complex128 bfloat16 float8e4m3fn float8e4m3fnuz float8e5m2 \
    float8e5m2fnuz uint4 int4 float4e2m1 float8e8m0 uint2 int2";

/// Of two dtypes with one code, a model's tensors get the first.
const CODES: [(DType, i32); 13] = [
    (DType::F32, 1),
    (DType::U8, 2),
    (DType::I8, 3),
    (DType::I64, 7),
    (DType::I64, INT32),
    (DType::I32, INT32),
    (DType::Bool, 9),
    (DType::F16, 10),
    (DType::F64, 11),
    (DType::U32, 12),
    (DType::BF16, 16),
    (DType::F8E4M3, 17),
    (DType::F8E5M2, 19),
];

pub(crate) fn code(dtype: DType) -> Result<i32, Error> {
    match CODES.iter().find(|pair| pair.0 == dtype) {
        Some(&(_, code)) => Ok(code),
        None => bail!("ONNX has no {dtype}"),
    }
}

/// The dtype of a code. `int32` is widened.
pub(crate) fn dtype(code: i32) -> Result<DType, Error> {
    let name = usize::try_from(code).ok().and_then(|at| NAMES.split_whitespace().nth(at));
    match (CODES.iter().find(|pair| pair.1 == code), name) {
        (Some(&(dtype, _)), _) => Ok(dtype),
        (_, Some(name)) => bail!("the type {name} is not supported"),
        _ => bail!("the type with code {code} is not supported"),
    }
}

/// The type in which arithmetic on `dtype` is done.
pub(crate) fn working(dtype: DType) -> DType {
    if matches!(dtype, DType::F16 | DType::BF16) { DType::F32 } else { dtype }
}

pub(crate) fn is_fp8(dtype: DType) -> bool {
    dtype.is_float() && dtype.size() == 1
}

pub(crate) fn encode(name: &str, tensor: &HostTensor) -> Result<proto::Tensor, Error> {
    fn bytes<T: Element, const N: usize>(tensor: &HostTensor, of: fn(T) -> [u8; N]) -> Vec<u8> {
        tensor.to_vec().into_iter().flat_map(of).collect()
    }
    let data = match tensor.dtype() {
        DType::F16 => bytes(tensor, f16::to_le_bytes),
        DType::BF16 => bytes(tensor, bf16::to_le_bytes),
        DType::F32 => bytes(tensor, f32::to_le_bytes),
        DType::F64 => bytes(tensor, f64::to_le_bytes),
        DType::I64 => bytes(tensor, i64::to_le_bytes),
        DType::Bool => bytes(tensor, |flag: bool| [flag.into()]),
        DType::I32 => bytes(tensor, i32::to_le_bytes),
        DType::U32 => bytes(tensor, u32::to_le_bytes),
        DType::I8 | DType::U8 | DType::F8E4M3 | DType::F8E5M2 => {
            tensor.reinterpret(DType::U8).to_vec()
        }
        other => bail!("ONNX has no {other}"),
    };
    Ok(proto::Tensor {
        name: name.to_owned(),
        dims: tensor.shape().iter().map(|&size| size as i64).collect(),
        data_type: code(tensor.dtype())?,
        raw_data: Some(data.into()),
        ..Default::default()
    })
}

/// A tensor's values. Those in another file are looked for in the model's `folder`.
pub(crate) fn decode(tensor: &proto::Tensor, folder: Option<&Path>) -> Result<HostTensor, Error> {
    let external = match (&tensor.external_data[..], folder) {
        ([], _) => None,
        (entries, Some(folder)) => Some(read_external(entries, folder, byte_count(tensor)?)?),
        (_, None) => bail!("its data is in another file, which only `Model::load` can find"),
    };
    let stored = Stored { tensor, raw: external.as_deref().or(tensor.raw_data.as_deref()) };
    let narrow = || tensor.int32_data.iter().copied();
    match dtype(tensor.data_type)? {
        DType::F16 => stored.read(f16::from_le_bytes, narrow().map(|x| f16::from_bits(x as u16))),
        DType::BF16 => {
            stored.read(bf16::from_le_bytes, narrow().map(|x| bf16::from_bits(x as u16)))
        }
        DType::F32 => stored.read(f32::from_le_bytes, tensor.float_data.iter().copied()),
        DType::F64 => stored.read(f64::from_le_bytes, tensor.double_data.iter().copied()),
        DType::Bool => stored.read(|[byte]| byte != 0, narrow().map(|x| x != 0)),
        DType::U32 => stored.read(u32::from_le_bytes, tensor.uint64_data.iter().map(|&x| x as u32)),
        dtype if dtype.size() == 1 => {
            Ok(stored.read(|[byte]| byte, narrow().map(|x| x as u8))?.reinterpret(dtype))
        }
        _ if tensor.data_type == INT32 => {
            stored.read(|bytes| i32::from_le_bytes(bytes).into(), narrow().map(i64::from))
        }
        _ => stored.read(i64::from_le_bytes, tensor.int64_data.iter().copied()),
    }
}

struct Stored<'a> {
    tensor: &'a proto::Tensor,
    raw: Option<&'a [u8]>,
}

impl Stored<'_> {
    /// The elements in the raw bytes if there are any, and else those of a typed field.
    fn read<T: Element, const N: usize>(
        &self,
        from_bytes: fn([u8; N]) -> T,
        typed: impl Iterator<Item = T>,
    ) -> Result<HostTensor, Error> {
        let values: Vec<T> = match self.raw.map(<[u8]>::as_chunks::<N>) {
            Some((elements, [])) => elements.iter().copied().map(from_bytes).collect(),
            Some(_) => bail!("its data ends within an element"),
            None => typed.collect(),
        };
        let dims = &self.tensor.dims;
        let shape = sizes(dims)?;
        let count = shape.iter().try_fold(1usize, |count, &size| count.checked_mul(size));
        ensure!(count == Some(values.len()), "it has shape {dims:?} and {} values", values.len());
        Ok(HostTensor::from_vec(values, shape))
    }
}

/// ONNX's signed sizes as a shape.
pub(crate) fn sizes(dims: &[i64]) -> Result<Vec<usize>, Error> {
    let sizes = dims.iter().map(|&size| usize::try_from(size));
    sizes.collect::<Result<_, _>>().map_err(|_| Error::new(format!("{dims:?} has a negative size")))
}

/// The bytes that a tensor's shape and type call for.
fn byte_count(tensor: &proto::Tensor) -> Result<u64, Error> {
    let element =
        if tensor.data_type == INT32 { size_of::<i32>() } else { dtype(tensor.data_type)?.size() };
    Ok(sizes(&tensor.dims)?.into_iter().fold(element, usize::saturating_mul) as u64)
}

/// With no length among the entries, the data takes the `needed` bytes, whatever follows it.
fn read_external(entries: &[proto::Entry], folder: &Path, needed: u64) -> Result<Vec<u8>, Error> {
    let entry = |key: &str| entries.iter().find(|entry| entry.key == key).map(|entry| &entry.value);
    let number = |key: &str| {
        let number = entry(key).map(|text| text.parse::<u64>()).transpose();
        number.map_err(|_| Error::new(format!("the {key} of its data is no number")))
    };
    let location = Path::new(entry("location").map_or("", String::as_str));
    ensure!(
        location.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)),
        "its data is in {}, outside the model's folder",
        location.display()
    );
    let (offset, length) = (number("offset")?.unwrap_or(0), number("length")?.unwrap_or(needed));
    let path = folder.join(location);
    let mut bytes = vec![];
    let read = File::open(&path).and_then(|mut file| {
        file.seek(SeekFrom::Start(offset))?;
        file.take(length).read_to_end(&mut bytes)
    });
    read.map_err(|error| Error::new(format!("cannot read {}: {error}", path.display())))?;
    ensure!(length == bytes.len() as u64, "{} is truncated", path.display());
    Ok(bytes)
}
