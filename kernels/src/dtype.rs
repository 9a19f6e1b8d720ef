//! Element types.

use std::fmt;

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DType {
    /// IEEE half precision: 11 significant bits, up to 65504.
    F16,
    /// bfloat16: 8 significant bits and the range of `f32`.
    BF16,
    /// IEEE single precision.
    F32,
    /// IEEE double precision.
    F64,
    /// Masks, one byte each.
    Bool,
    /// Indices and counts. A graph computes with them exactly up to ±2^53.
    I64,
}

impl DType {
    /// The size of one element in bytes.
    pub const fn size(self) -> usize {
        match self {
            Self::Bool => 1,
            Self::F16 | Self::BF16 => 2,
            Self::F32 => 4,
            Self::F64 | Self::I64 => 8,
        }
    }

    /// Whether this is one of the floating-point types.
    pub const fn is_float(self) -> bool {
        !matches!(self, Self::Bool | Self::I64)
    }
}

/// The Rust name: `f16`, `bf16`, `f32`, `f64`, `bool` or `i64`.
impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::F16 => "f16",
            Self::BF16 => "bf16",
            Self::F32 => "f32",
            Self::F64 => "f64",
            Self::Bool => "bool",
            Self::I64 => "i64",
        })
    }
}

/// The type in which arithmetic on `dtype` is done. It holds every value of `dtype`.
pub const fn working(dtype: DType) -> DType {
    match dtype {
        DType::F64 | DType::I64 => DType::F64,
        DType::F16 | DType::BF16 | DType::F32 | DType::Bool => DType::F32,
    }
}

/// The type of an operation on `a` and `b`, by PyTorch's rules.
pub fn promote(a: DType, b: DType) -> DType {
    let rank = |dtype| match dtype {
        DType::Bool => 0,
        DType::I64 => 1,
        DType::F16 | DType::BF16 => 2,
        DType::F32 => 3,
        DType::F64 => 4,
    };
    match rank(a).cmp(&rank(b)) {
        std::cmp::Ordering::Less => b,
        std::cmp::Ordering::Equal if a != b => DType::F32,
        _ => a,
    }
}
