//! Reading raw elements and bytes from a file, shared by all file formats. Each `what` parameter
//! names the part being read, for error messages.

use crate::tensor::{raw, shape};
use crate::{DType, Error, HostTensor, Result, bail, ensure};
use std::io::{self, ErrorKind, Read};

/// An element type in a file.
#[derive(Clone, Copy)]
pub(super) enum FileDType {
    Native(DType),
    /// A signed integer of this many bytes, for which there is no `DType`. It is read as `i64`.
    Signed(usize),
    /// An unsigned integer of this many bytes, for which there is no `DType`. It is read as `i64`.
    Unsigned(usize),
}

impl FileDType {
    pub fn size(self) -> usize {
        match self {
            Self::Native(dtype) => dtype.size(),
            Self::Signed(size) | Self::Unsigned(size) => size,
        }
    }

    /// Reads the elements of a tensor.
    pub fn read(self, file: impl Read, shape: &[usize], is_big_endian: bool) -> Result<HostTensor> {
        let mut bytes = read_exactly(file, shape::checked_count(shape)? * self.size(), "its data")?;
        // A `DType` is kept in this machine's byte order. Other integers are read as little-endian.
        let wants_big_endian = cfg!(target_endian = "big") && matches!(self, Self::Native(_));
        if is_big_endian != wants_big_endian {
            bytes.chunks_mut(self.size()).for_each(<[u8]>::reverse);
        }
        if let Self::Native(dtype) = self {
            return Ok(raw::from_bytes(&bytes, shape, dtype));
        }
        let unused_bits = 64 - 8 * self.size();
        let widen = |bits: u64| match (self, i64::try_from(bits)) {
            (Self::Signed(_), _) => Ok((bits << unused_bits) as i64 >> unused_bits),
            (_, Ok(value)) => Ok(value),
            _ => bail!("it holds {bits}, which is beyond i64"),
        };
        let values = bytes.chunks(self.size()).map(little_endian).map(widen);
        Ok(HostTensor::from_vec(values.collect::<Result<_>>()?, shape))
    }
}

/// The unsigned integer in up to 8 little-endian bytes.
pub(super) fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

pub(super) fn read_array<const N: usize>(file: &mut dyn Read, what: &str) -> Result<[u8; N]> {
    let mut bytes = [0; N];
    file.read_exact(&mut bytes).map_err(|error| unreadable(what, &error))?;
    Ok(bytes)
}

/// Reads past `len` bytes.
pub(super) fn skip(file: &mut dyn Read, len: u64, what: &str) -> Result<()> {
    match io::copy(&mut file.take(len), &mut io::sink()) {
        Ok(skipped) if skipped == len => Ok(()),
        Ok(_) => Err(unreadable(what, &ErrorKind::UnexpectedEof.into())),
        Err(error) => Err(unreadable(what, &error)),
    }
}

fn unreadable(what: &str, error: &io::Error) -> Error {
    match error.kind() {
        ErrorKind::UnexpectedEof => {
            Error::new(format_args!("it is truncated: {what} ends too soon"))
        }
        _ => Error::new(format_args!("{what} cannot be read: {error}")),
    }
}

/// Reads `len` bytes. The buffer grows only as data arrives, so a damaged header cannot cause a
/// huge allocation.
pub(super) fn read_exactly(file: impl Read, len: usize, what: &str) -> Result<Vec<u8>> {
    let mut bytes = vec![];
    let found = file.take(len as u64).read_to_end(&mut bytes);
    let found = found.map_err(|error| unreadable(what, &error))?;
    ensure!(found == len, "it is truncated: {what} should have {len} bytes, and has {found}");
    Ok(bytes)
}
