//! Tensors and element types as ONNX stores them.

use crate::proto;
use std::borrow::Cow;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Component, Path};
use tensor_parity::{DType, Error, HostTensor, adapter};

const UINT4: i32 = 21;
const INT4: i32 = 22;

/// ONNX's element types, each at the position of its code.
const NAMES: &str = "undefined float uint8 int8 uint16 int16 int32 int64 string bool float16 double \
    uint32 uint64 complex64 complex128 bfloat16 float8e4m3fn float8e4m3fnuz float8e5m2 \
    float8e5m2fnuz uint4 int4 float4e2m1 float8e8m0 uint2 int2";

const CODES: [(DType, i32); 12] = [
    (DType::F32, 1),
    (DType::U8, 2),
    (DType::I8, 3),
    (DType::I64, 7),
    (DType::I32, 6),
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

/// The dtype of a code.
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

/// Whether a type has two integers to a byte. A weight of such a type is read as bytes.
pub(crate) fn is_nibbles(code: i32) -> bool {
    matches!(code, UINT4 | INT4)
}

/// The dtype that holds the values of a type. Integers of 4 bits are held in bytes.
pub(crate) fn held_as(code: i32) -> Result<DType, Error> {
    match code {
        UINT4 => Ok(DType::U8),
        INT4 => Ok(DType::I8),
        _ => dtype(code),
    }
}

/// The least and the greatest value of an integer type under 64 bits, or the finite ones of fp8.
pub(crate) fn limits(dtype: DType) -> Option<[f64; 2]> {
    Some(match dtype {
        DType::I8 => [i8::MIN, i8::MAX].map(f64::from),
        DType::U8 => [u8::MIN, u8::MAX].map(f64::from),
        DType::I32 => [i32::MIN, i32::MAX].map(f64::from),
        DType::U32 => [u32::MIN, u32::MAX].map(f64::from),
        DType::F8E4M3 => [-448.0, 448.0],
        DType::F8E5M2 => [-57344.0, 57344.0],
        _ => return None,
    })
}

pub(crate) fn is_fp8(dtype: DType) -> bool {
    dtype.is_float() && dtype.size() == 1
}

pub(crate) fn encode(name: &str, tensor: &HostTensor) -> Result<proto::TensorProto, Error> {
    let data = adapter::storage_bytes(&adapter::dense(tensor)).to_vec();
    Ok(proto::TensorProto {
        name: name.to_owned(),
        dims: tensor.shape().iter().map(|&size| size as i64).collect(),
        data_type: code(tensor.dtype())?,
        raw_data: Some(data.into()),
        ..Default::default()
    })
}

/// A tensor's values. Those in another file are looked for in the model's `folder`.
pub(crate) fn decode(
    tensor: &proto::TensorProto,
    folder: Option<&Path>,
) -> Result<HostTensor, Error> {
    let external = read_external(tensor, folder)?;
    let (data, shape) = (external.as_deref().or(tensor.raw_data.as_deref()), sizes(&tensor.dims)?);
    let data = data.map_or_else(|| Cow::Owned(typed_data(tensor)), Cow::Borrowed);
    ensure!(
        byte_count(tensor)? == data.len() as u64,
        "it has shape {:?} and {} bytes of data",
        tensor.dims,
        data.len()
    );
    if is_nibbles(tensor.data_type) {
        let high = data.iter().flat_map(|&byte| [byte << 4, byte]).take(shape.iter().product());
        return Ok(match tensor.data_type {
            UINT4 => HostTensor::from_vec(high.map(|byte| byte >> 4).collect(), shape),
            _ => HostTensor::from_vec(high.map(|byte| byte as i8 >> 4).collect(), shape),
        });
    }
    Ok(adapter::from_bytes(&data, &shape, dtype(tensor.data_type)?))
}

/// The bytes of the elements in a tensor's typed fields, which hold narrow types in wide ones.
fn typed_data(tensor: &proto::TensorProto) -> Vec<u8> {
    let size = dtype(tensor.data_type).map_or(1, DType::size);
    let narrow =
        tensor.int32_data.iter().map(|&x| x as u64).chain(tensor.uint64_data.iter().copied());
    let floats = tensor
        .float_data
        .iter()
        .map(|x| x.to_bits().into())
        .chain(tensor.double_data.iter().map(|x| x.to_bits()));
    let all = narrow.chain(floats).chain(tensor.int64_data.iter().map(|&x| x as u64));
    all.flat_map(|bits| bits.to_le_bytes().into_iter().take(size)).collect()
}

/// ONNX's signed sizes as a shape.
pub(crate) fn sizes(dims: &[i64]) -> Result<Vec<usize>, Error> {
    let sizes = dims.iter().map(|&size| usize::try_from(size));
    sizes.collect::<Result<_, _>>().map_err(|_| Error::new(format!("{dims:?} has a negative size")))
}

/// The bytes that a tensor's shape and type call for.
pub(crate) fn byte_count(tensor: &proto::TensorProto) -> Result<u64, Error> {
    let count = sizes(&tensor.dims)?.into_iter().fold(1, usize::saturating_mul);
    Ok(match tensor.data_type {
        UINT4 | INT4 => count.div_ceil(2),
        code => count.saturating_mul(dtype(code)?.size()),
    } as u64)
}

/// The file that holds a tensor's data, as a path from the model's `folder`, if that is not the model's own.
pub(crate) fn external_file<'a>(
    tensor: &'a proto::TensorProto,
    folder: &Path,
) -> Result<Option<&'a Path>, Error> {
    if tensor.external_data.is_empty() {
        return Ok(None);
    }
    let entry = tensor.external_data.iter().find(|entry| entry.key == "location");
    let location = Path::new(entry.map_or("", |entry| &entry.value));
    ensure!(
        location.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)),
        "its data is in {}, outside the model's folder",
        location.display()
    );
    let path = folder.join(location);
    let found = path
        .metadata()
        .map_err(|error| Error::new(format!("cannot read {}: {error}", path.display())))?;
    ensure!(found.is_file(), "cannot read {}: it is no file", path.display());
    Ok(Some(location))
}

/// A tensor with its data in itself.
pub(crate) fn inlined(
    tensor: &proto::TensorProto,
    folder: Option<&Path>,
) -> Result<proto::TensorProto, Error> {
    let raw_data = read_external(tensor, folder)?.map(Into::into).or(tensor.raw_data.clone());
    Ok(proto::TensorProto { raw_data, external_data: vec![], data_location: 0, ..tensor.clone() })
}

/// With no length among the entries, the data takes the bytes that it needs, whatever follows it.
fn read_external(
    tensor: &proto::TensorProto,
    folder: Option<&Path>,
) -> Result<Option<Vec<u8>>, Error> {
    let entries = &tensor.external_data;
    ensure!(
        entries.is_empty() || folder.is_some(),
        "its data is in another file, which only `Model::load` can find"
    );
    let folder = folder.unwrap_or(Path::new(""));
    let Some(location) = external_file(tensor, folder)? else { return Ok(None) };
    let entry = |key: &str| entries.iter().find(|entry| entry.key == key).map(|entry| &entry.value);
    let number = |key: &str| {
        let number = entry(key).map(|text| text.parse::<u64>()).transpose();
        number.map_err(|_| Error::new(format!("the {key} of its data is no number")))
    };
    let (offset, length) =
        (number("offset")?.unwrap_or(0), number("length")?.unwrap_or(byte_count(tensor)?));
    let path = folder.join(location);
    let mut bytes = vec![];
    let read = File::open(&path).and_then(|mut file| {
        file.seek(SeekFrom::Start(offset))?;
        file.take(length).read_to_end(&mut bytes)
    });
    read.map_err(|error| Error::new(format!("cannot read {}: {error}", path.display())))?;
    ensure!(length == bytes.len() as u64, "{} is truncated", path.display());
    Ok(Some(bytes))
}
