//! Converts tensors and element types to and from the form in which ONNX stores them.

use crate::cannot;
use crate::proto::TensorProto;
use std::borrow::Cow;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Component, Path};
use tensor_parity::{DType, Error, HostTensor, adapter};

const UINT4: i32 = 21;
const INT4: i32 = 22;

/// The names of ONNX's element types, each at the position of its code.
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

/// ONNX's code for the element type `dtype`.
pub(crate) fn code(dtype: DType) -> Result<i32, Error> {
    match CODES.iter().find(|pair| pair.0 == dtype) {
        Some(&(_, code)) => Ok(code),
        None => bail!("ONNX has no {dtype}"),
    }
}

/// The dtype for ONNX's code of an element type.
pub(crate) fn dtype(code: i32) -> Result<DType, Error> {
    let name = usize::try_from(code).ok().and_then(|at| NAMES.split_whitespace().nth(at));
    match (CODES.iter().find(|pair| pair.1 == code), name) {
        (Some(&(dtype, _)), _) => Ok(dtype),
        (_, Some(name)) => bail!("the type {name} is not supported"),
        _ => bail!("the type with code {code} is not supported"),
    }
}

/// The type in which arithmetic on `dtype` is done: f32 for f16 and bf16, and otherwise `dtype`
/// itself.
pub(crate) fn working(dtype: DType) -> DType {
    if matches!(dtype, DType::F16 | DType::BF16) { DType::F32 } else { dtype }
}

/// True for the 4-bit integer types, which ONNX packs two to a byte.
pub(crate) fn is_nibbles(code: i32) -> bool {
    matches!(code, UINT4 | INT4)
}

/// The dtype in which a graph holds values of the ONNX element type `code`. A 4-bit integer gets a
/// whole byte.
pub(crate) fn held_as(code: i32) -> Result<DType, Error> {
    match code {
        UINT4 => Ok(DType::U8),
        INT4 => Ok(DType::I8),
        _ => dtype(code),
    }
}

/// The least and greatest value of an integer type below 64 bits, or the finite range of fp8.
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

pub(crate) fn encode(name: &str, tensor: &HostTensor) -> Result<TensorProto, Error> {
    let data = adapter::storage_bytes(&adapter::dense(tensor)).to_vec();
    Ok(TensorProto {
        name: name.to_owned(),
        dims: tensor.shape().iter().map(|&size| size as i64).collect(),
        data_type: code(tensor.dtype())?,
        raw_data: Some(data.into()),
        ..Default::default()
    })
}

/// Reads a tensor's values. External data is looked for in the model's `folder`.
pub(crate) fn decode(tensor: &TensorProto, folder: Option<&Path>) -> Result<HostTensor, Error> {
    let external = read_external(tensor, folder)?;
    let (data, shape) = (external.as_deref().or(tensor.raw_data.as_deref()), sizes(&tensor.dims)?);
    let data = data.map_or_else(|| Cow::Owned(typed_data(tensor)), Cow::Borrowed);
    let (dims, len) = (&tensor.dims, data.len());
    ensure!(byte_count(tensor)? == len as u64, "it has shape {dims:?} and {len} bytes of data");
    if is_nibbles(tensor.data_type) {
        // The low nibble comes first. Shifting each down from the top of a byte extends its sign.
        let high = data.iter().flat_map(|&byte| [byte << 4, byte]).take(shape.iter().product());
        return Ok(match tensor.data_type {
            UINT4 => HostTensor::from_vec(high.map(|byte| byte >> 4).collect(), shape),
            _ => HostTensor::from_vec(high.map(|byte| byte as i8 >> 4).collect(), shape),
        });
    }
    Ok(adapter::from_bytes(&data, &shape, dtype(tensor.data_type)?))
}

/// The raw bytes of a tensor whose elements are in the typed fields, such as `int32_data`. Those
/// fields store small types in wider ones, so each value is cut to the element's size.
fn typed_data(tensor: &TensorProto) -> Vec<u8> {
    let size = dtype(tensor.data_type).map_or(1, DType::size);
    let int32s = tensor.int32_data.iter().map(|&x| x as u64);
    let uint64s = tensor.uint64_data.iter().copied();
    let floats = tensor.float_data.iter().map(|x| x.to_bits().into());
    let doubles = tensor.double_data.iter().map(|x| x.to_bits());
    let int64s = tensor.int64_data.iter().map(|&x| x as u64);
    let all = int32s.chain(uint64s).chain(floats).chain(doubles).chain(int64s);
    all.flat_map(|bits| bits.to_le_bytes().into_iter().take(size)).collect()
}

/// Converts ONNX's signed sizes to a shape.
pub(crate) fn sizes(dims: &[i64]) -> Result<Vec<usize>, Error> {
    let sizes = dims.iter().map(|&size| usize::try_from(size));
    sizes.collect::<Result<_, _>>().map_err(|_| Error::new(format!("{dims:?} has a negative size")))
}

/// The number of bytes that a tensor's shape and type call for.
pub(crate) fn byte_count(tensor: &TensorProto) -> Result<u64, Error> {
    let count = sizes(&tensor.dims)?.into_iter().fold(1, usize::saturating_mul);
    Ok(match tensor.data_type {
        UINT4 | INT4 => count.div_ceil(2),
        code => count.saturating_mul(dtype(code)?.size()),
    } as u64)
}

/// The external file that holds a tensor's data, relative to the model's `folder`, or `None` if the
/// data is in the model itself. Fails if the file is missing or lies outside the folder.
pub(crate) fn external_file<'a>(
    tensor: &'a TensorProto,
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
    let found = path.metadata().map_err(cannot("read", &path))?;
    ensure!(found.is_file(), "cannot read {}: it is no file", path.display());
    Ok(Some(location))
}

/// A copy of a tensor that holds its data itself, even if the original has external data.
pub(crate) fn inlined(tensor: &TensorProto, folder: Option<&Path>) -> Result<TensorProto, Error> {
    let raw_data = read_external(tensor, folder)?.map(Into::into).or(tensor.raw_data.clone());
    Ok(TensorProto { raw_data, external_data: vec![], data_location: 0, ..tensor.clone() })
}

/// Reads a tensor's external data, if it has any. If the model states no length, this reads as many
/// bytes as the shape and type need.
fn read_external(tensor: &TensorProto, folder: Option<&Path>) -> Result<Option<Vec<u8>>, Error> {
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
    let offset = number("offset")?.unwrap_or(0);
    let length = number("length")?.unwrap_or(byte_count(tensor)?);
    let path = folder.join(location);
    let mut bytes = vec![];
    let read = File::open(&path).and_then(|mut file| {
        file.seek(SeekFrom::Start(offset))?;
        file.take(length).read_to_end(&mut bytes)
    });
    read.map_err(cannot("read", &path))?;
    ensure!(length == bytes.len() as u64, "{} is truncated", path.display());
    Ok(Some(bytes))
}
