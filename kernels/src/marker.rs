//! The value that stands in memory that a kernel has yet to write.

use crate::tensor::raw;
use crate::{DType, HostTensor, shape};

/// Repeated, these bytes are a NaN in every float type, and one that no arithmetic makes.
pub const PATTERN: [u8; 2] = 0xfff5_u16.to_ne_bytes();

/// `len` bytes of the pattern.
pub fn bytes(len: usize) -> Vec<u8> {
    let mut bytes = PATTERN.repeat(len.div_ceil(2));
    bytes.truncate(len);
    bytes
}

/// Whether the bytes of one element are the marker's.
pub fn is_marker(element: &[u8]) -> bool {
    match element {
        [mask] => PATTERN.contains(mask),
        _ => element.chunks(2).all(|pair| pair == PATTERN),
    }
}

/// A tensor that holds the marker throughout. A mask cannot, and is all set.
pub fn tensor(shape: &[usize], dtype: DType) -> HostTensor {
    raw::from_bytes(&bytes(shape::count(shape) * dtype.size()), shape, dtype)
}

/// The row-major positions at which a tensor holds the marker.
pub fn positions(tensor: &HostTensor) -> Vec<usize> {
    let dense = raw::dense(tensor);
    let elements = raw::bytes(&dense).chunks(tensor.dtype().size());
    elements.enumerate().filter(|(_, element)| is_marker(element)).map(|(flat, _)| flat).collect()
}
