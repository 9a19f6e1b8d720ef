//! The safetensors format.

use super::stored::{FileDType, little_endian, read_exactly};
use super::{FileVersion, choose};
use crate::tensor::{dtype, raw};
use crate::{DType, Error, HostTensor, Result, bail, ensure};
use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo, TensorView};
use std::collections::{BTreeMap, HashSet};
use std::io::{Read, Seek, SeekFrom};

/// The header key that the format reserves for free-form metadata.
const RESERVED: &str = "__metadata__";

const NATIVE: [(DType, Dtype); dtype::ALL.len()] = [
    (DType::F16, Dtype::F16),
    (DType::BF16, Dtype::BF16),
    (DType::F32, Dtype::F32),
    (DType::F64, Dtype::F64),
    (DType::Bool, Dtype::BOOL),
    (DType::I64, Dtype::I64),
    (DType::I8, Dtype::I8),
    (DType::U8, Dtype::U8),
    (DType::I32, Dtype::I32),
    (DType::U32, Dtype::U32),
    (DType::F8E4M3, Dtype::F8_E4M3),
    (DType::F8E5M2, Dtype::F8_E5M2),
];

/// The offset at which a file's data starts, and its tensors by name.
fn header(mut file: impl Read + Seek) -> Result<(u64, BTreeMap<String, TensorInfo>)> {
    let len = little_endian(&read_exactly(&mut file, 8, "its header")?) as usize;
    let header = read_exactly(&mut file, len, "its header")?;
    let metadata: Metadata = serde_json::from_slice(&header)
        .map_err(|error| Error::new(format_args!("its header is damaged: {error}")))?;
    let (start, end) = (8 + len as u64, file.seek(SeekFrom::End(0)).map_err(Error::new)?);
    let (claimed, held) = (metadata.data_len() as u64, end - start);
    ensure!(
        claimed <= held,
        "it is truncated: its data should have {claimed} bytes, and has {held}"
    );
    Ok((start, metadata.tensors().into_iter().map(|(name, info)| (name, info.clone())).collect()))
}

/// Reads only the header and the requested tensor, since a model's file may be very large.
pub(super) fn read(
    mut file: impl Read + Seek,
    version: &FileVersion,
    name: Option<&str>,
) -> Result<HostTensor> {
    let (start, tensors) = &*version.parsed(|| header(&mut file))?;
    let (_, info) = choose(tensors, name)?;
    let stored = match (NATIVE.iter().find(|pair| pair.1 == info.dtype), info.dtype) {
        (Some(&(dtype, _)), _) => FileDType::Native(dtype),
        (_, Dtype::I16) => FileDType::Signed(2),
        (_, Dtype::U16 | Dtype::U64) => FileDType::Unsigned(info.dtype.bitsize() / 8),
        (_, other) => bail!("its elements are {other:?}, which is not a supported dtype"),
    };
    file.seek(SeekFrom::Start(start + info.data_offsets.0 as u64)).map_err(Error::new)?;
    stored.read(file, &info.shape, false)
}

/// Serialises named tensors to the bytes of a safetensors file.
pub fn to_safetensors(tensors: &[(String, HostTensor)]) -> Result<Vec<u8>> {
    let mut names = HashSet::new();
    for (name, _) in tensors {
        ensure!(name != RESERVED, "no tensor can be named {name:?}, which safetensors reserves");
        ensure!(names.insert(name), "two tensors are named {name:?}");
    }
    let dense: Vec<HostTensor> = tensors.iter().map(|(_, tensor)| raw::dense(tensor)).collect();
    let views = dense.iter().map(|tensor| {
        let (_, dtype) =
            NATIVE.iter().find(|pair| pair.0 == tensor.dtype()).expect("every dtype is listed");
        TensorView::new(*dtype, tensor.shape().to_vec(), raw::bytes(tensor))
    });
    let views = views.collect::<std::result::Result<Vec<_>, _>>().map_err(Error::new)?;
    safetensors::serialize(tensors.iter().map(|(name, _)| name).zip(views), None)
        .map_err(Error::new)
}
