//! `f32` and `f64` behind one trait, with the maths functions that the eager and f64 references
//! use.
//!
//! The `f32` functions come from the `libm` crate, whose bits the eager results in saved failures
//! have. The `f64` ones come from `elementary` or from the platform. Generated `f32` kernels use
//! other code, so that a bug in one cannot affect both a kernel and its reference.

use super::elementary;
use super::gemm::{self, RightOperand};
use crate::{DType, Element, HostTensor};
use std::borrow::Cow;
use std::ops::{Add, Div, Mul, Neg, Sub};

/// `f32` or `f64`.
pub(crate) trait Real:
    Element
    + PartialOrd
    + Neg<Output = Self>
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
{
    const ZERO: Self;
    const ONE: Self;

    fn abs(self) -> Self;
    fn sqrt(self) -> Self;
    fn floor(self) -> Self;
    fn ceil(self) -> Self;
    fn round_ties_even(self) -> Self;
    fn exp(self) -> Self;
    fn log(self) -> Self;
    fn sin(self) -> Self;
    fn cos(self) -> Self;
    fn tanh(self) -> Self;
    fn erf(self) -> Self;
    fn erfc(self) -> Self;
    fn pow(self, exponent: Self) -> Self;
    fn mul_add(self, factor: Self, addend: Self) -> Self;

    /// A tensor's elements in row-major order, converted to this type.
    fn read(tensor: &HostTensor) -> Cow<'_, [Self]>;
    /// A tensor of `values`, rounded to `dtype`.
    fn write(values: Vec<Self>, shape: &[usize], dtype: DType) -> HostTensor;
    /// Adds the product of `a` (`m` by `k`) and `b` (`k` by `n`) to `out`. `a` and `out` are
    /// row-major, and `sizes` is `[m, k, n]`.
    fn gemm(a: &[Self], b: &RightOperand<'_, Self>, sizes: [usize; 3], out: &mut [Self]);

    #[inline(always)]
    fn is_nan(self) -> bool {
        self.to_f64().is_nan()
    }

    /// The maximum of the two values, or NaN if either is NaN.
    #[inline(always)]
    fn larger(self, other: Self) -> Self {
        if self >= other || self.is_nan() { self } else { other }
    }

    /// The minimum of the two values, or NaN if either is NaN.
    #[inline(always)]
    fn smaller(self, other: Self) -> Self {
        if self <= other || self.is_nan() { self } else { other }
    }
}

/// Implements each method by calling the function of the same name in `$owner`.
macro_rules! from {
    ($owner:ty: $($name:ident)*) => {$(
        #[inline(always)]
        fn $name(self) -> Self {
            <$owner>::$name(self)
        }
    )*};
}

/// Implements each method by calling the function of the same name in `elementary`.
macro_rules! elementary {
    ($($name:ident)*) => {$(
        #[inline(always)]
        fn $name(self) -> Self {
            elementary::$name(self)
        }
    )*};
}

macro_rules! real {
    ($type:ty, $to_vec:ident, $from_vec:ident, $panel_width:literal, $pow:path, $($functions:tt)*) => {
        impl Real for $type {
            const ZERO: Self = 0.0;
            const ONE: Self = 1.0;

            from!($type: abs sqrt floor ceil round_ties_even);
            $($functions)*

            #[inline(always)]
            fn mul_add(self, factor: Self, addend: Self) -> Self {
                <$type>::mul_add(self, factor, addend)
            }

            #[inline(always)]
            fn pow(self, exponent: Self) -> Self {
                $pow(self, exponent)
            }

            fn read(tensor: &HostTensor) -> Cow<'_, [Self]> {
                if tensor.dtype() == Self::DTYPE {
                    return tensor.ordered();
                }
                Cow::Owned(tensor.$to_vec())
            }

            fn write(values: Vec<Self>, shape: &[usize], dtype: DType) -> HostTensor {
                HostTensor::$from_vec(values, shape, dtype)
            }

            fn gemm(a: &[Self], b: &RightOperand<'_, Self>, sizes: [usize; 3], out: &mut [Self]) {
                gemm::add_product::<Self, $panel_width>(a, b, sizes, out)
            }
        }
    };
}

real! {
    f32, to_f32_vec, from_f32, 16, libm::powf,
    from!(libm::Libm<f32>: exp log sin cos tanh erf erfc);
}
real! {
    f64, to_f64_vec, from_f64, 8, f64::powf,
    from!(f64: sin cos);
    elementary!(exp log tanh erf erfc);
}
