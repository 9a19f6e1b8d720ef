//! Tensors in GGUF files, versions 2 and 3.
//!
//! A file has a list of metadata, a list of tensors, and then the tensors' data. All metadata
//! except the alignment is skipped, so unknown keys or values in a new model cannot make loading
//! fail.

use super::stored::{read_array, read_exactly, skip};
use super::{FileVersion, choose, with_file};
use crate::tensor::quant::{self, Packed, Quant};
use crate::tensor::shape;
use crate::{Error, Result, bail, ensure};
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufReader, Read, Seek, SeekFrom};
use std::path::Path;

/// GGML's names of element types, indexed by type code. A dash stands for a withdrawn code.
const TYPES: &str = "F32 F16 Q4_0 Q4_1 - - Q5_0 Q5_1 Q8_0 Q8_1 Q2_K Q3_K Q4_K Q5_K Q6_K Q8_K IQ2_XXS IQ2_XS IQ3_XXS \
    IQ1_S IQ4_NL IQ3_S IQ2_S IQ4_XS I8 I16 I32 I64 F64 IQ1_M BF16 - - - TQ1_0 TQ2_0 - - - MXFP4";

/// The codes of the metadata types that need special handling. Values of other types are skipped by
/// their fixed size.
const UINT32: u32 = 4;
const STRING: u32 = 8;
const ARRAY: u32 = 9;

const DEFAULT_ALIGNMENT: u32 = 32;
/// The format's limit on the length of a key. Its limit for a tensor's name is lower.
const MAX_NAME_BYTES: u64 = 65535;
/// The limit on the nesting of metadata arrays.
const MAX_DEPTH: usize = 16;
/// The limit on the number of tensors. A real model has a few thousand.
const MAX_TENSORS: u64 = 1 << 20;

const HEADER: &str = "its header";

impl Packed {
    /// Reads one quantised tensor from a GGUF file. Only the header and that tensor are read. The
    /// shape is in row-major order, as in PyTorch. This needs the feature `gguf`.
    ///
    /// # Errors
    /// If the file cannot be read or is damaged, or the tensor is missing or its format is not a
    /// [`Quant`]. The message names the file and the cause.
    pub fn load(path: impl AsRef<Path>, name: &str) -> Result<Self> {
        with_file(path.as_ref(), |mut file, version| read(&mut file, version, name))
    }
}

/// An entry of the list of tensors.
struct TensorInfo {
    name: String,
    shape: Vec<usize>,
    type_code: u32,
    /// The tensor's byte offset from the start of the data section.
    offset: u64,
}

/// The offset at which a file's data starts, and its tensors by name.
fn header(file: &mut BufReader<File>) -> Result<(u64, BTreeMap<String, TensorInfo>)> {
    ensure!(&read_array(file, HEADER)? == b"GGUF", "it is not a GGUF file");
    match read_u32(file)? {
        2 | 3 => {}
        version if matches!(version.swap_bytes(), 2 | 3) => {
            bail!("it is big-endian; convert it with `gguf-convert-endian`")
        }
        version => {
            bail!("it has version {version} of the GGUF format, and only 2 and 3 are supported")
        }
    }
    let (tensor_count, key_count) = (read_u64(file)?, read_u64(file)?);
    ensure!(tensor_count <= MAX_TENSORS, "it is damaged: it claims {tensor_count} tensors");
    let alignment = alignment(file, key_count)?;
    let mut tensors = BTreeMap::new();
    for _ in 0..tensor_count {
        let tensor = tensor_info(file)?;
        tensors.entry(tensor.name.clone()).or_insert(tensor);
    }
    let data = file.stream_position().map_err(Error::new)?.next_multiple_of(alignment.into());
    Ok((data, tensors))
}

fn read(file: &mut BufReader<File>, version: &FileVersion, name: &str) -> Result<Packed> {
    let (data, tensors) = &*version.parsed(|| header(file))?;
    let (_, tensor) = choose(tensors, Some(name))?;
    let format = match TYPES.split_whitespace().nth(tensor.type_code as usize) {
        None | Some("-") => format!("GGML's type {}", tensor.type_code),
        Some(format) => format.to_owned(),
    };
    let Some(&quant) = Quant::ALL.iter().find(|quant| quant.to_string() == format) else {
        bail!("{name:?} is in {format}, and only these can be read: {:?}", Quant::ALL)
    };
    let len = shape::count(&quant::shape_of_bytes(quant, &tensor.shape)?);
    let start = data.saturating_add(tensor.offset);
    let end = file.seek(SeekFrom::End(0)).map_err(Error::new)?;
    ensure!(
        start.saturating_add(len as u64) <= end,
        "it is truncated: {name:?} should have {len} bytes from byte {start} on, and the file has {end}"
    );
    file.seek(SeekFrom::Start(start)).map_err(Error::new)?;
    Packed::new(quant, &tensor.shape, &read_exactly(file, len, "its data")?)
}

/// Reads past the metadata, and returns the alignment of the data.
fn alignment(file: &mut impl Read, key_count: u64) -> Result<u32> {
    let mut alignment = DEFAULT_ALIGNMENT;
    for _ in 0..key_count {
        match (&*read_name(file)?, read_u32(file)?) {
            ("general.alignment", UINT32) => alignment = read_u32(file)?,
            ("general.alignment", _) => bail!("it is damaged: its alignment is not a uint32"),
            (_, type_code) => skip_values(file, type_code, 1, 0)?,
        }
    }
    ensure!(alignment > 0, "it is damaged: its alignment is 0");
    Ok(alignment)
}

fn skip_values(file: &mut impl Read, type_code: u32, count: u64, depth: usize) -> Result<()> {
    ensure!(depth <= MAX_DEPTH, "it is damaged: its metadata has arrays over {MAX_DEPTH} deep");
    let size = match type_code {
        0 | 1 | 7 => 1, // uint8, int8, bool
        2 | 3 => 2,     // uint16, int16
        4..=6 => 4,     // uint32, int32, float32
        10..=12 => 8,   // uint64, int64, float64
        STRING => {
            return (0..count).try_for_each(|_| {
                let len = read_u64(file)?;
                skip(file, len, HEADER)
            });
        }
        ARRAY => {
            return (0..count).try_for_each(|_| {
                let (type_code, count) = (read_u32(file)?, read_u64(file)?);
                skip_values(file, type_code, count, depth + 1)
            });
        }
        _ => bail!("it is damaged: its metadata has a value of the unknown type {type_code}"),
    };
    skip(file, count.saturating_mul(size), HEADER)
}

fn tensor_info(file: &mut impl Read) -> Result<TensorInfo> {
    let (name, rank) = (read_name(file)?, read_u32(file)?);
    ensure!(rank as usize <= shape::MAX_RANK, "it is damaged: {name:?} claims {rank} axes");
    let size = |_| Ok(usize::try_from(read_u64(file)?).unwrap_or(usize::MAX));
    let mut shape = (0..rank).map(size).collect::<Result<Vec<_>>>()?;
    shape.reverse();
    Ok(TensorInfo { name, shape, type_code: read_u32(file)?, offset: read_u64(file)? })
}

fn read_name(file: &mut impl Read) -> Result<String> {
    let len = read_u64(file)?;
    ensure!(len <= MAX_NAME_BYTES, "it is damaged: it claims a name of {len} bytes");
    Ok(String::from_utf8_lossy(&read_exactly(file, len as usize, HEADER)?).into_owned())
}

fn read_u32(file: &mut impl Read) -> Result<u32> {
    read_array(file, HEADER).map(u32::from_le_bytes)
}

fn read_u64(file: &mut impl Read) -> Result<u64> {
    read_array(file, HEADER).map(u64::from_le_bytes)
}
