//! Element types, and the single table of their properties.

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
    /// Signed 64-bit integers, for indices and counts. A graph computes with them exactly up to
    /// ±2^53.
    I64,
    /// Signed bytes. Arithmetic wraps around, as it does for `U8`, `I32` and `U32`.
    I8,
    /// Unsigned bytes.
    U8,
    /// Signed 32-bit integers.
    I32,
    /// Unsigned 32-bit integers.
    U32,
    /// PyTorch's `float8_e4m3fn`: 4 significant bits, up to 448. It has no Inf, and overflows to
    /// NaN.
    F8E4M3,
    /// PyTorch's `float8_e5m2`: 3 significant bits, up to 57344.
    F8E5M2,
}

/// The kind of values that a dtype has.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DTypeKind {
    /// True or false.
    Mask,
    /// Integers. Conversion to them truncates.
    Integer {
        /// The smallest value that a graph computes with.
        least: f64,
        /// The largest value that a graph computes with.
        most: f64,
    },
    /// Floats of the given format. Conversion to them rounds to nearest, ties to even.
    Float(FloatFormat),
}

/// The properties of one dtype, as [`facts`] returns them.
#[derive(Clone, Copy, Debug)]
pub struct DTypeInfo {
    /// The name in Rust, in options and in reports.
    pub name: &'static str,
    /// The name in CUDA.
    pub cuda_name: &'static str,
    /// The size of an element in bits.
    pub bits: usize,
    /// The kind and range of the values.
    pub kind: DTypeKind,
    /// The working type: the float type (f32 or f64) in which arithmetic on this dtype is done. It
    /// represents all values of this dtype exactly.
    pub working: DType,
    /// The bits of the marker, the value that outputs are filled with before a kernel runs, to
    /// detect elements that the kernel never writes. No correct result may have these bits, so this
    /// is `None` if every bit pattern is a likely value.
    pub marker: Option<u64>,
}

/// The properties of `dtype`.
pub const fn facts(dtype: DType) -> DTypeInfo {
    match dtype {
        DType::F16 => ieee_float("f16", "__half", [5, 11], 0xfff5),
        DType::BF16 => ieee_float("bf16", "__nv_bfloat16", [8, 8], 0xfff5),
        DType::F32 => ieee_float("f32", "float", [8, 24], 0xfff5_fff5),
        DType::F64 => ieee_float("f64", "double", [11, 53], 0xfff5_fff5_fff5_fff5),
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
        DType::F8E5M2 => ieee_float("f8e5m2", "__nv_fp8_e5m2", [5, 3], 0xfd),
    }
}

/// The properties of a float type with the IEEE 754 layout. `significant_bits` includes the hidden
/// bit, which makes up for the sign bit in the type's size.
const fn ieee_float(
    name: &'static str,
    cuda_name: &'static str,
    [exponent_bits, significant_bits]: [u32; 2],
    marker: u64,
) -> DTypeInfo {
    let bits = (exponent_bits + significant_bits) as usize;
    let kind = DTypeKind::Float(FloatFormat::ieee(exponent_bits, significant_bits));
    let working = if bits > 32 { DType::F64 } else { DType::F32 };
    DTypeInfo { name, cuda_name, bits, kind, working, marker: Some(marker) }
}

/// The properties of an integer type of fewer than 64 bits, whose smallest value is `least`.
const fn short_integer(
    name: &'static str,
    cuda_name: &'static str,
    least: f64,
    bits: usize,
) -> DTypeInfo {
    let kind = DTypeKind::Integer { least, most: least + ((1u64 << bits) - 1) as f64 };
    DTypeInfo { name, cuda_name, bits, kind, working: DType::F64, marker: None }
}

/// Every dtype.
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

/// The working type of `dtype`: the float type (f32 or f64) in which arithmetic on it is done.
pub const fn working(dtype: DType) -> DType {
    facts(dtype).working
}

/// Whether `dtype` is an integer type. `bool` is not.
pub const fn is_integer(dtype: DType) -> bool {
    matches!(facts(dtype).kind, DTypeKind::Integer { .. })
}

/// Whether `dtype` is an integer type whose arithmetic wraps around. `i64` does not wrap, since
/// graphs compute with it only up to ±2^53.
pub const fn wraps(dtype: DType) -> bool {
    is_integer(dtype) && facts(dtype).bits < 64
}

/// Whether `dtype` is an 8-bit float type. These only store quantised values, and nothing computes
/// in them. A conversion to one is part of the formula, and not an incidental rounding on store.
pub const fn is_fp8(dtype: DType) -> bool {
    dtype.is_float() && facts(dtype).bits == 8
}

/// The dtype that a `dtype` operand has in arithmetic: f32 for fp8, and otherwise `dtype` itself.
pub const fn computable(dtype: DType) -> DType {
    if is_fp8(dtype) { working(dtype) } else { dtype }
}

/// Whether `dtype` is a 16-bit or 8-bit float type, whose values are computed in f32 and rounded
/// when stored.
#[inline]
pub fn is_low_precision(dtype: DType) -> bool {
    dtype.is_float() && working(dtype) != dtype
}

/// Whether `wide` is of the same kind as `other` (mask, integer or float) and can represent all of
/// its values.
pub fn covers(wide: DType, other: DType) -> bool {
    match (facts(wide).kind, facts(other).kind) {
        (DTypeKind::Mask, DTypeKind::Mask) => true,
        (DTypeKind::Integer { least, most }, DTypeKind::Integer { least: low, most: high }) => {
            least <= low && high <= most
        }
        (DTypeKind::Float(wide), DTypeKind::Float(other)) => wide.covers(other),
        (DTypeKind::Mask | DTypeKind::Integer { .. } | DTypeKind::Float(_), _) => false,
    }
}

/// The result type of an operation on `a` and `b`, by PyTorch's promotion rules. Where PyTorch has
/// no rule or gives `int16`, it is `i32`, `i64` or `f32`, whichever first represents both.
pub fn promote(a: DType, b: DType) -> DType {
    match (facts(a).kind, facts(b).kind) {
        (DTypeKind::Mask, _) | (DTypeKind::Integer { .. }, DTypeKind::Float(_)) => b,
        (_, DTypeKind::Mask) | (DTypeKind::Float(_), DTypeKind::Integer { .. }) => a,
        _ if covers(a, b) => a,
        _ if covers(b, a) => b,
        _ if covers(DType::I32, a) && covers(DType::I32, b) => DType::I32,
        (DTypeKind::Integer { .. }, DTypeKind::Integer { .. }) => DType::I64,
        (DTypeKind::Float(_), DTypeKind::Float(_)) => DType::F32,
    }
}

/// The magnitudes that the `stress` option uses to make inputs of a float type numerically hard.
/// Users keep seeds to replay failures, so these values must never change.
#[derive(Clone, Copy, Debug)]
pub struct StressMagnitudes {
    /// The mean of inputs that provoke cancellation. It is large, but the type can still resolve a
    /// standard deviation of 1 around it.
    pub large_mean: f64,
    /// The magnitude of huge inputs. Its square is still finite in the type that arithmetic is done
    /// in (f32 or f64).
    pub extreme: f64,
}

/// The magnitudes with which the `stress` option makes inputs of `dtype` numerically hard, or
/// `None` if it is not a float type, since `stress` changes only floats.
pub const fn stress_sizes(dtype: DType) -> Option<StressMagnitudes> {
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
            assert!(covers(working(dtype), dtype), "{dtype}");
        }
    }
}
