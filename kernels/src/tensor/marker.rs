//! The marker: the value that fills a buffer before a kernel runs, so that elements which the
//! kernel never wrote can be found. In a float type it is a NaN with a payload that no arithmetic
//! produces.

use super::{dtype, raw, shape};
use crate::{DType, Error, HostTensor, Result};

/// The bytes of the marker, the value that stands for unwritten memory, if `dtype` has one.
fn element(dtype: DType) -> Option<Vec<u8>> {
    let mut bytes = dtype::facts(dtype).marker?.to_le_bytes()[..dtype.size()].to_vec();
    if cfg!(target_endian = "big") {
        bytes.reverse();
    }
    Some(bytes)
}

/// The bytes that fill one element before a kernel writes it: the marker of `dtype`. A dtype with
/// no bit pattern to spare for one gets `0xf5` in every byte, which is at least an unusual value.
pub(crate) fn unwritten(dtype: DType) -> Vec<u8> {
    element(dtype).unwrap_or_else(|| vec![0xf5; dtype.size()])
}

/// The bytes that fill `count` elements before a kernel runs, so that those which it never writes
/// can be found.
pub fn bytes(dtype: DType, count: usize) -> Vec<u8> {
    unwritten(dtype).repeat(count)
}

/// A tensor that is filled with a marker value, a special NaN in float types. If an output still
/// holds that value, the report says that the element was never written. A `bool` tensor cannot
/// hold one, and is all true.
pub fn tensor(shape: &[usize], dtype: DType) -> HostTensor {
    raw::from_bytes(&bytes(dtype, shape::count(shape)), shape, dtype)
}

/// The positions of the elements in `bytes` that still hold the marker, and so were never written.
fn find(bytes: &[u8], dtype: DType) -> Vec<usize> {
    fn positions_of<const SIZE: usize>(marker: [u8; SIZE], bytes: &[u8]) -> Vec<usize> {
        let elements = bytes.as_chunks().0;
        // This first test vectorises, and most outputs have no marker.
        let is_any = elements.iter().fold(false, |any, &element| any | (element == marker));
        (0..elements.len()).take_while(|_| is_any).filter(|&at| elements[at] == marker).collect()
    }
    match element(dtype).as_deref() {
        None => vec![],
        Some(&[a]) => positions_of([a], bytes),
        Some(&[a, b]) => positions_of([a, b], bytes),
        Some(&[a, b, c, d]) => positions_of([a, b, c, d], bytes),
        Some(marker) => positions_of::<8>(marker.try_into().expect("no type is wider"), bytes),
    }
}

/// The row-major positions at which a tensor still holds the marker, and so was never written.
pub fn positions(tensor: &HostTensor) -> Vec<usize> {
    find(raw::bytes(&raw::dense(tensor)), tensor.dtype())
}

/// Fails if `dtype` is `bool` and the buffer `name` still holds the marker for unwritten memory.
/// The raw bytes have to be checked, since converting them to a tensor turns every byte into 0 or
/// 1.
pub(crate) fn check_masks(bytes: &[u8], dtype: DType, name: &str) -> Result<()> {
    if dtype == DType::Bool
        && let Some(flat) = find(bytes, dtype).first()
    {
        let message = format!("element {flat} of {name} was never written");
        return Err(Error::memory_fault(message));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tensor::dtype::DTypeKind;

    #[test]
    fn no_marker_is_a_likely_value() {
        for dtype in dtype::ALL {
            let Some(bytes) = element(dtype) else { continue };
            let value = raw::element(&tensor(&[], dtype), 0);
            let is_unlikely = match dtype::facts(dtype).kind {
                DTypeKind::Float(_) => value.is_nan(),
                DTypeKind::Integer { .. } => value.abs() > f64::from(u32::MAX),
                DTypeKind::Mask => bytes[0] > 1,
            };
            assert!(is_unlikely, "{dtype}");
        }
    }

    #[test]
    fn an_unwritten_mask_is_found_in_its_bytes() {
        let bytes = [&[0, 1], &bytes(DType::Bool, 1)[..]].concat();
        let error = check_masks(&bytes, DType::Bool, "output 0").unwrap_err();
        assert_eq!(error.to_string(), "element 2 of output 0 was never written");
        assert!(check_masks(&bytes[..2], DType::Bool, "output 0").is_ok());
    }
}
