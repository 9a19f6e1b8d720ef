//! Element types, and the one table of what each is.

use super::float::{FloatFormat, MAX_INTEGER};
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
    /// Signed bytes. Like the next three, they wrap around.
    I8,
    /// Unsigned bytes.
    U8,
    /// Signed 32-bit integers.
    I32,
    /// Unsigned 32-bit integers.
    U32,
    /// PyTorch's `float8_e4m3fn`: 4 significant bits, up to 448. It has no Inf, and overflows to NaN.
    F8E4M3,
    /// PyTorch's `float8_e5m2`: 3 significant bits, up to 57344.
    F8E5M2,
}

/// What a type's values are.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DTypeKind {
    /// Set or not.
    Mask,
    /// Whole numbers, to which conversion truncates.
    Integer {
        /// The least that a graph computes with.
        least: f64,
        /// The greatest.
        most: f64,
    },
    /// Numbers of this format, to which conversion rounds to nearest, ties to even.
    Float(FloatFormat),
}

/// A row of the table.
#[derive(Clone, Copy, Debug)]
pub struct DTypeInfo {
    /// The name in Rust, in options and in reports.
    pub name: &'static str,
    /// The name in CUDA.
    pub cuda_name: &'static str,
    /// The size of an element.
    pub bits: usize,
    /// Its values.
    pub kind: DTypeKind,
    /// The type in which arithmetic on it is done, which holds all of its values.
    pub working: DType,
    /// The bits that stand in an element that a kernel has yet to write. No result may have them, so a
    /// type whose every pattern is a likely value has none.
    pub marker: Option<u64>,
}

/// The table.
pub const fn facts(dtype: DType) -> DTypeInfo {
    match dtype {
        DType::F16 => DTypeInfo {
            name: "f16",
            cuda_name: "__half",
            bits: 16,
            kind: DTypeKind::Float(FloatFormat::ieee(5, 11)),
            working: DType::F32,
            marker: Some(0xfff5),
        },
        DType::BF16 => DTypeInfo {
            name: "bf16",
            cuda_name: "__nv_bfloat16",
            bits: 16,
            kind: DTypeKind::Float(FloatFormat::ieee(8, 8)),
            working: DType::F32,
            marker: Some(0xfff5),
        },
        DType::F32 => DTypeInfo {
            name: "f32",
            cuda_name: "float",
            bits: 32,
            kind: DTypeKind::Float(FloatFormat::ieee(8, 24)),
            working: DType::F32,
            marker: Some(0xfff5_fff5),
        },
        DType::F64 => DTypeInfo {
            name: "f64",
            cuda_name: "double",
            bits: 64,
            kind: DTypeKind::Float(FloatFormat::ieee(11, 53)),
            working: DType::F64,
            marker: Some(0xfff5_fff5_fff5_fff5),
        },
        DType::Bool => DTypeInfo {
            name: "bool",
            cuda_name: "bool",
            bits: 8,
            kind: DTypeKind::Mask,
            working: DType::F32,
            marker: Some(0xf5),
        },
        DType::I64 => DTypeInfo {
            name: "i64",
            cuda_name: "long long",
            bits: 64,
            kind: DTypeKind::Integer { least: -MAX_INTEGER, most: MAX_INTEGER },
            working: DType::F64,
            marker: Some(0xfff5_fff5_fff5_fff5),
        },
        DType::I8 => short_integer("i8", "signed char", i8::MIN as f64, 8),
        DType::U8 => short_integer("u8", "unsigned char", 0.0, 8),
        DType::I32 => short_integer("i32", "int", i32::MIN as f64, 32),
        DType::U32 => short_integer("u32", "unsigned", 0.0, 32),
        DType::F8E4M3 => DTypeInfo {
            name: "f8e4m3",
            cuda_name: "__nv_fp8_e4m3",
            bits: 8,
            kind: DTypeKind::Float(FloatFormat {
                max: 448.0,
                has_infinity: false,
                ..FloatFormat::ieee(4, 4)
            }),
            working: DType::F32,
            marker: None,
        },
        DType::F8E5M2 => DTypeInfo {
            name: "f8e5m2",
            cuda_name: "__nv_fp8_e5m2",
            bits: 8,
            kind: DTypeKind::Float(FloatFormat::ieee(5, 3)),
            working: DType::F32,
            marker: Some(0xfd),
        },
    }
}

const fn short_integer(
    name: &'static str,
    cuda_name: &'static str,
    least: f64,
    bits: usize,
) -> DTypeInfo {
    let kind = DTypeKind::Integer { least, most: least + ((1u64 << bits) - 1) as f64 };
    DTypeInfo { name, cuda_name, bits, kind, working: DType::F64, marker: None }
}

/// Every type.
pub const ALL: [DType; 12] = {
    use DType::*;
    [F16, BF16, F32, F64, Bool, I64, I8, U8, I32, U32, F8E4M3, F8E5M2]
};

impl DType {
    /// The size of one element in bytes.
    pub const fn size(self) -> usize {
        facts(self).bits / 8
    }

    /// Whether this is one of the floating-point types.
    pub const fn is_float(self) -> bool {
        matches!(facts(self).kind, DTypeKind::Float(_))
    }
}

/// The name in lower case, as in Rust: `bf16`, `bool`, `i32` or `f8e4m3`.
impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(facts(*self).name)
    }
}

/// The type in which arithmetic on `dtype` is done.
pub const fn working(dtype: DType) -> DType {
    facts(dtype).working
}

/// Whether it holds whole numbers. A mask does not.
pub const fn is_integer(dtype: DType) -> bool {
    matches!(facts(dtype).kind, DTypeKind::Integer { .. })
}

/// Whether it is an integer type whose arithmetic wraps around. That of `i64` never gets so far.
pub const fn wraps(dtype: DType) -> bool {
    is_integer(dtype) && facts(dtype).bits < 64
}

/// Whether it is a float type of one byte. Those are for quantised values: nothing computes in them, and
/// converting to one is a step of the formula and no accident of storage.
pub const fn is_fp8(dtype: DType) -> bool {
    dtype.is_float() && facts(dtype).bits == 8
}

/// The type that values of `dtype` take part in arithmetic as.
pub const fn computable(dtype: DType) -> DType {
    if is_fp8(dtype) { working(dtype) } else { dtype }
}

/// Whether it is a float type that only stores values, which are computed in a wider one.
#[inline]
pub fn is_narrow(dtype: DType) -> bool {
    dtype.is_float() && working(dtype) != dtype
}

/// Whether `wide` is of the same kind as `other`, and has every value of it.
pub fn holds(wide: DType, other: DType) -> bool {
    match (facts(wide).kind, facts(other).kind) {
        (DTypeKind::Mask, DTypeKind::Mask) => true,
        (DTypeKind::Integer { least, most }, DTypeKind::Integer { least: low, most: high }) => {
            least <= low && high <= most
        }
        (DTypeKind::Float(wide), DTypeKind::Float(other)) => wide.holds(other),
        (DTypeKind::Mask | DTypeKind::Integer { .. } | DTypeKind::Float(_), _) => false,
    }
}

/// The type of an operation on `a` and `b`, by PyTorch's rules. Where that has none, or `int16`, it is the least
/// that holds both.
pub fn promote(a: DType, b: DType) -> DType {
    match (facts(a).kind, facts(b).kind) {
        (DTypeKind::Mask, _) | (DTypeKind::Integer { .. }, DTypeKind::Float(_)) => b,
        (_, DTypeKind::Mask) | (DTypeKind::Float(_), DTypeKind::Integer { .. }) => a,
        _ if holds(a, b) => a,
        _ if holds(b, a) => b,
        _ if holds(DType::I32, a) && holds(DType::I32, b) => DType::I32,
        (DTypeKind::Integer { .. }, DTypeKind::Integer { .. }) => DType::I64,
        (DTypeKind::Float(_), DTypeKind::Float(_)) => DType::F32,
    }
}

/// The sizes at which a float type is hard to compute in. Users keep seeds, so they never change.
#[derive(Clone, Copy, Debug)]
pub struct StressMagnitudes {
    /// A mean beside which the type still resolves a spread of 1.
    pub large_mean: f64,
    /// A size whose square still fits the working type.
    pub extreme: f64,
}

/// The sizes for `stress`, which changes only floats.
pub const fn hard_sizes(dtype: DType) -> Option<StressMagnitudes> {
    let (large_mean, extreme) = match dtype {
        DType::F16 => (1000.0, 8e3),
        DType::BF16 => (100.0, 1e15),
        DType::F32 => (1e4, 1e15),
        DType::F64 => (1e8, 1e50),
        DType::F8E4M3 => (8.0, 64.0),
        DType::F8E5M2 => (4.0, 8e3),
        DType::Bool | DType::I64 | DType::I8 | DType::U8 | DType::I32 | DType::U32 => return None,
    };
    Some(StressMagnitudes { large_mean, extreme })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tensor::with_element;
    use half::{bf16, f16};

    #[test]
    fn each_size_is_that_of_the_rust_type() {
        for dtype in ALL {
            assert_eq!(dtype.size(), with_element!(dtype, T => size_of::<T>()), "{dtype}");
        }
    }

    #[test]
    fn each_format_has_the_limits_of_the_rust_type() {
        let limits = |dtype| {
            let format = FloatFormat::of(dtype);
            [2.0 * format.unit, format.min_normal, format.max]
        };
        assert_eq!(limits(DType::F16), [f16::EPSILON, f16::MIN_POSITIVE, f16::MAX].map(f64::from));
        assert_eq!(
            limits(DType::BF16),
            [bf16::EPSILON, bf16::MIN_POSITIVE, bf16::MAX].map(f64::from)
        );
        assert_eq!(limits(DType::F32), [f32::EPSILON, f32::MIN_POSITIVE, f32::MAX].map(f64::from));
        assert_eq!(limits(DType::F64), [f64::EPSILON, f64::MIN_POSITIVE, f64::MAX]);
    }

    #[test]
    fn a_working_type_has_every_value_of_its_floats() {
        for dtype in ALL.into_iter().filter(|dtype| dtype.is_float()) {
            assert!(holds(working(dtype), dtype), "{dtype}");
        }
    }
}
