//! NumPy's `.npy` format, versions 1 to 3.

use super::PICKLED;
use super::stored::{FileDType, little_endian, read_exactly};
use crate::tensor::{raw, shape};
use crate::{DType, Error, HostTensor, Result, bail, ensure};
use std::io::Read;

pub(super) const MAGIC: &[u8] = b"\x93NUMPY";

pub(super) fn read(mut file: impl Read) -> Result<HostTensor> {
    let start = read_exactly(&mut file, MAGIC.len() + 2, "its header")?;
    ensure!(start.starts_with(MAGIC), "it is not .npy data");
    let len_bytes = match start[MAGIC.len()] {
        1 => 2,
        2 | 3 => 4,
        version => {
            bail!("it has version {version} of the .npy format, and only 1 to 3 are supported")
        }
    };
    let len = little_endian(&read_exactly(&mut file, len_bytes, "its header")?) as usize;
    let header =
        String::from_utf8_lossy(&read_exactly(&mut file, len, "its header")?).replace('"', "'");

    // The header is a Python dictionary with the keys `descr`, `shape` and `fortran_order`.
    let damaged = |key: &str| Error::new(format_args!("its header has no valid {key:?}"));
    let after = |key: &str| {
        let (_, rest) = header.split_once(&format!("'{key}'")).ok_or_else(|| damaged(key))?;
        rest.trim_start().strip_prefix(':').map(str::trim_start).ok_or_else(|| damaged(key))
    };
    let between = |key: &str, open: char, close: char| {
        let rest = after(key)?.strip_prefix(open);
        rest.and_then(|rest| Some(rest.split_once(close)?.0)).ok_or_else(|| damaged(key))
    };
    ensure!(!after("descr")?.starts_with('['), "it holds a structured array, not a tensor");
    let (stored, is_big_endian) = element_type(between("descr", '\'', '\'')?)?;
    let sizes =
        between("shape", '(', ')')?.split(',').map(str::trim).filter(|size| !size.is_empty());
    let sizes: Option<Vec<usize>> =
        sizes.map(|size| size.trim_end_matches('L').parse().ok()).collect();
    let sizes = sizes.ok_or_else(|| damaged("shape"))?;
    let is_fortran = match after("fortran_order")? {
        value if value.starts_with("True") => true,
        value if value.starts_with("False") => false,
        _ => return Err(damaged("fortran_order")),
    };

    let mut tensor = stored.read(&mut file, &sizes, is_big_endian)?;
    // Inside an `.npz` archive, reading to the end triggers the check of the member's checksum.
    file.read(&mut [0]).map_err(|error| Error::new(format_args!("it is damaged: {error}")))?;
    if is_fortran {
        let reversed = |values: &[usize]| values.iter().rev().copied().collect::<Vec<_>>();
        let strides = reversed(&shape::strides(&reversed(&sizes)));
        tensor = raw::dense(&raw::view(&tensor, &sizes, &strides, 0));
    }
    Ok(tensor)
}

/// Parses a NumPy type code such as `<f4`. Returns the element type and whether it is big-endian.
fn element_type(code: &str) -> Result<(FileDType, bool)> {
    let is_big_endian =
        code.starts_with('>') || !code.starts_with('<') && cfg!(target_endian = "big");
    let stored = match code.trim_start_matches(['<', '>', '|', '=']).as_bytes() {
        b"f2" => FileDType::Native(DType::F16),
        b"f4" => FileDType::Native(DType::F32),
        b"f8" => FileDType::Native(DType::F64),
        b"b1" | b"?" => FileDType::Native(DType::Bool),
        b"i1" => FileDType::Native(DType::I8),
        b"i2" => FileDType::Signed(2),
        b"i4" => FileDType::Native(DType::I32),
        b"i8" => FileDType::Native(DType::I64),
        b"u1" => FileDType::Native(DType::U8),
        b"u2" => FileDType::Unsigned(2),
        b"u4" => FileDType::Native(DType::U32),
        b"u8" => FileDType::Unsigned(8),
        [b'O', ..] => bail!("{PICKLED}"),
        b"V2" => bail!(
            "it holds two-byte elements of no stated type; if they are bfloat16, save them with safetensors"
        ),
        b"V1" => bail!(
            "it holds one-byte elements of no stated type; if they are fp8, save them with safetensors"
        ),
        // Of the types in the `ml_dtypes` package, only `float8_e5m2` has this code.
        b"f1" => FileDType::Native(DType::F8E5M2),
        b"f12" | b"f16" => bail!(
            "it holds long doubles, whose layout differs between machines; save them as float64"
        ),
        _ => bail!(
            "its elements are of type {code:?}, and only floats, integers and bools can be read"
        ),
    };
    Ok((stored, is_big_endian))
}
