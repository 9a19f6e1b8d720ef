//! GGML's block quantisation formats: their byte layouts, dequantisation, and random blocks.

mod decode;
pub(crate) mod layout;
mod random;

pub(crate) use decode::offsets;
pub use decode::{DecodingFault, misread};
pub use random::{ScaleRange, random};

use crate::tensor::{raw, shape};
use crate::{DType, HostTensor, Result, bail, ensure};
use std::fmt;

/// One of GGML's block quantisation formats, with GGML's byte layout. Blocks lie along a tensor's
/// last axis. A code is one quantised value, before its scale is applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(non_camel_case_types, reason = "these are GGML's names")]
pub enum Quant {
    /// 32 codes of 4 bits, with a scale.
    Q4_0,
    /// 32 codes of 4 bits, with a scale and a minimum.
    Q4_1,
    /// 32 codes of 5 bits, with a scale.
    Q5_0,
    /// 32 codes of 5 bits, with a scale and a minimum.
    Q5_1,
    /// 32 codes of 8 bits, with a scale.
    Q8_0,
    /// 32 codes of 8 bits, with a scale and their scaled sum. It is used for activations.
    Q8_1,
    /// 256 codes of 2 bits, with a scale and a minimum for each group of 16.
    Q2_K,
    /// 256 codes of 3 bits, with a scale for each group of 16.
    Q3_K,
    /// 256 codes of 4 bits, with a scale and a minimum for each group of 32.
    Q4_K,
    /// 256 codes of 5 bits, with a scale and a minimum for each group of 32.
    Q5_K,
    /// 256 codes of 6 bits, with a scale for each group of 16.
    Q6_K,
    /// 256 codes of 8 bits, with an `f32` scale and the sum of each group of 16. It is used for
    /// activations.
    Q8_K,
    /// 32 floats of 4 bits, with a power of two as their scale.
    MXFP4,
}

impl Quant {
    /// Every format.
    pub const ALL: &[Self] = {
        use Quant::*;
        &[Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q8_1, Q2_K, Q3_K, Q4_K, Q5_K, Q6_K, Q8_K, MXFP4]
    };

    /// The number of values in a block.
    pub fn block_len(self) -> usize {
        layout::of(self).len
    }

    /// The size of a block in bytes.
    pub fn block_bytes(self) -> usize {
        layout::of(self).bytes
    }
}

/// GGML's name, such as `Q4_K`.
impl fmt::Display for Quant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// The shape of the `u8` tensor that holds the blocks of a quantised tensor of shape `shape`.
pub fn shape_of_bytes(quant: Quant, shape: &[usize]) -> Result<Vec<usize>> {
    let (len, Some(width)) = (quant.block_len(), shape.last()) else {
        bail!("shape [] has no last axis to hold blocks of {quant}")
    };
    ensure!(
        width.is_multiple_of(len),
        "the last axis of shape {shape:?} is not a multiple of {len}, the block length of {quant}"
    );
    shape::checked_count(shape)?;
    Ok(shape::with_size(shape, shape.len() - 1, width / len * quant.block_bytes()))
}

/// A quantised tensor, packed in a block format. Pass it to `Graph::packed`.
#[derive(Clone, Debug)]
pub struct Packed {
    quant: Quant,
    shape: Vec<usize>,
    bytes: HostTensor,
}

impl Packed {
    /// A quantised tensor of the given shape, from the bytes of its blocks in row-major order.
    ///
    /// # Errors
    /// If the last axis is not a multiple of the block length, or the number of bytes does not fit
    /// the shape.
    pub fn new(quant: Quant, shape: impl AsRef<[usize]>, bytes: &[u8]) -> Result<Self> {
        let shape = shape.as_ref().to_vec();
        let of_bytes = shape_of_bytes(quant, &shape)?;
        let (wanted, given) = (shape::count(&of_bytes), bytes.len());
        ensure!(
            wanted == given,
            "shape {shape:?} takes {wanted} bytes of {quant}, but {given} were given"
        );
        Ok(Self { quant, shape, bytes: raw::from_bytes(bytes, &of_bytes, DType::U8) })
    }

    /// The block format.
    pub fn quant(&self) -> Quant {
        self.quant
    }

    /// The shape of the dequantised values.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The raw blocks as a `u8` tensor, whose last axis holds the bytes of one row.
    pub fn blocks(&self) -> &HostTensor {
        &self.bytes
    }

    /// The dequantised values, as an `f32` tensor.
    pub fn values(&self) -> HostTensor {
        HostTensor::from_vec(decode::values(self.quant, self.bytes.as_slice()), &self.shape)
    }
}
