//! The Rust types of tensor elements, and dispatch from a `DType` to its Rust type.

use super::float;
use super::fp8::{E4M3, E5M2};
use crate::DType;
use half::{bf16, f16};
use std::panic::{RefUnwindSafe, UnwindSafe};

mod sealed {
    pub trait Sealed {}
}

/// A Rust type that a [`HostTensor`](crate::HostTensor) can hold: `f16`, `bf16`, `f32`, `f64`,
/// `bool`, `i8`, `u8`, `i32`, `u32` or `i64`.
pub trait Element:
    sealed::Sealed + Copy + Default + Send + Sync + UnwindSafe + RefUnwindSafe + 'static
{
    /// The matching dtype.
    const DTYPE: DType;

    /// Converts from `f64`. Floats round once, to nearest. Integers truncate, and then wrap around
    /// if they have fewer than 64 bits. A `bool` is true for any value but zero.
    fn from_f64(value: f64) -> Self;

    /// Widens to `f64`.
    fn to_f64(self) -> f64;

    /// Converts as [`from_f64`](Self::from_f64) does.
    #[inline]
    fn from_f32(value: f32) -> Self {
        Self::from_f64(value.into())
    }

    /// Converts to the nearest `f32`.
    #[inline]
    fn to_f32(self) -> f32 {
        self.to_f64() as f32
    }
}

/// Implements [`Element`] from rows of: Rust type, dtype, conversion from `f64`, conversion to
/// `f64`.
macro_rules! elements {
    ($($type:ty: $dtype:ident, $from:expr, $to:expr;)*) => {$(
        impl sealed::Sealed for $type {}

        impl Element for $type {
            const DTYPE: DType = DType::$dtype;

            #[inline]
            fn from_f64(value: f64) -> Self {
                $from(value)
            }

            #[inline]
            fn to_f64(self) -> f64 {
                $to(self)
            }
        }
    )*};
}

elements! {
    f16: F16, float::to_f16, |x: f16| f64::from(x.to_f32());
    bf16: BF16, float::to_bf16, |x: bf16| f64::from(f32::from_bits(u32::from(x.to_bits()) << 16));
    f32: F32, |x| x as f32, f64::from;
    f64: F64, |x| x, |x| x;
    bool: Bool, |x| x != 0.0, f64::from;
    i64: I64, float::to_i64, |x| x as f64;
    i8: I8, |x| x as i64 as i8, f64::from;
    u8: U8, |x| x as i64 as u8, f64::from;
    i32: I32, |x| x as i64 as i32, f64::from;
    u32: U32, |x| x as i64 as u32, f64::from;
    E4M3: F8E4M3, E4M3::nearest, E4M3::value;
    E5M2: F8E5M2, E5M2::nearest, E5M2::value;
}

/// Evaluates `$body` with `$T` standing for the Rust type of `$dtype`.
macro_rules! with_element {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::tensor::with_element!(@match $dtype, $T, $body,
            F16 half::f16, BF16 half::bf16, F32 f32, F64 f64, Bool bool, I64 i64, I8 i8, U8 u8, I32 i32, U32 u32,
            F8E4M3 $crate::tensor::fp8::E4M3, F8E5M2 $crate::tensor::fp8::E5M2)
    };
    (@match $dtype:expr, $T:ident, $body:expr, $($name:ident $type:ty),*) => {
        match $dtype {$(
            $crate::DType::$name => {
                type $T = $type;
                $body
            }
        )*}
    };
}
pub(crate) use with_element;
