//! The two types that the references compute in, with their functions.
//!
//! The functions come from the `libm` crate. Generated code has its own, or the platform's.

use crate::graph::{Binary, Compare, Unary};
use crate::{DType, Element, HostTensor, movement, shape};
use std::borrow::Cow;
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};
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

    fn unary(self, function: Unary) -> Self;
    fn binary(self, function: Binary, other: Self) -> Self;
    fn read(tensor: &HostTensor) -> Cow<'_, [Self]>;
    fn write(values: Vec<Self>, shape: &[usize], dtype: DType) -> HostTensor;
    /// Writes the product of two row-major matrices.
    fn gemm(a: &[Self], b: &[Self], sizes: [usize; 3], out: &mut [Self]);

    fn is_nan(self) -> bool {
        self.to_f64().is_nan()
    }

    #[inline(always)]
    fn compare(self, relation: Compare, other: Self) -> bool {
        match relation {
            Compare::Eq => self == other,
            Compare::Ne => self != other,
            Compare::Lt => self < other,
            Compare::Le => self <= other,
            Compare::Gt => self > other,
            Compare::Ge => self >= other,
        }
    }
}

macro_rules! real {
    ($type:ty, $to_vec:ident, $from_vec:ident, $gemm:ident) => {
        impl Real for $type {
            const ZERO: Self = 0.0;
            const ONE: Self = 1.0;

            #[inline(always)]
            fn unary(self, function: Unary) -> Self {
                type Math = libm::Libm<$type>;
                let x = self;
                match function {
                    Unary::Neg => -x,
                    Unary::Abs => x.abs(),
                    Unary::Sqr => x * x,
                    Unary::Sqrt => x.sqrt(),
                    Unary::Rsqrt => 1.0 / x.sqrt(),
                    Unary::Recip => 1.0 / x,
                    Unary::Exp => Math::exp(x),
                    Unary::Log => Math::log(x),
                    Unary::Sin => Math::sin(x),
                    Unary::Cos => Math::cos(x),
                    Unary::Tanh => Math::tanh(x),
                    Unary::Erf => Math::erf(x),
                    Unary::Sigmoid => 1.0 / (1.0 + Math::exp(-x)),
                    Unary::Relu => x.binary(Binary::Maximum, 0.0),
                    Unary::Silu => x / (1.0 + Math::exp(-x)),
                    Unary::Gelu => 0.5 * x * Math::erfc(-x * FRAC_1_SQRT_2 as Self),
                    Unary::GeluTanh => {
                        let scale = (FRAC_2_SQRT_PI * FRAC_1_SQRT_2) as Self;
                        x / (1.0 + Math::exp(-2.0 * scale * (x + 0.044715 * x * x * x)))
                    }
                    Unary::Floor => x.floor(),
                    Unary::Ceil => x.ceil(),
                    Unary::Round => x.round_ties_even(),
                }
            }

            #[inline(always)]
            fn binary(self, function: Binary, other: Self) -> Self {
                let (a, b) = (self, other);
                match function {
                    Binary::Add => a + b,
                    Binary::Sub => a - b,
                    Binary::Mul => a * b,
                    Binary::Div => a / b,
                    Binary::Maximum if a >= b || a.is_nan() => a,
                    Binary::Minimum if a <= b || a.is_nan() => a,
                    Binary::Maximum | Binary::Minimum => b,
                    Binary::Pow => libm::Libm::<$type>::pow(a, b),
                }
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

            fn gemm(a: &[Self], b: &[Self], [m, k, n]: [usize; 3], out: &mut [Self]) {
                assert!(a.len() == m * k && b.len() == k * n && out.len() == m * n);
                let (a, b, out) = (a.as_ptr(), b.as_ptr(), out.as_mut_ptr());
                let (a_row, row) = (k as isize, n as isize);
                // SAFETY: the three matrices are row-major and have the sizes asserted above.
                unsafe {
                    matrixmultiply::$gemm(m, k, n, 1.0, a, a_row, 1, b, row, 1, 0.0, out, row, 1)
                }
            }
        }
    };
}

real!(f32, to_f32_vec, from_f32, sgemm);
real!(f64, to_f64_vec, from_f64, dgemm);

/// The product of `a` and a function of each element of `b`, which is never held whole.
pub(crate) fn times_each<T: Copy>(
    a: &[f64],
    b: &[T],
    function: impl Fn(T) -> f64,
    [m, k, n]: [usize; 3],
) -> Vec<f64> {
    /// The rows of `b` that are taken at once.
    const SLAB: usize = 128;
    assert!(a.len() == m * k && b.len() == k * n);
    let (mut out, mut slab) = (vec![0.0; m * n], vec![]);
    for first in (0..k).step_by(SLAB).filter(|_| m > 0) {
        let depth = SLAB.min(k - first);
        slab.clear();
        slab.extend(b[first * n..][..depth * n].iter().map(|&x| function(x)));
        let (left, a_row, row) = (a[first..].as_ptr(), k as isize, n as isize);
        // SAFETY: `a` has `m` rows of `k`, of which `depth` columns from `first` on are read. The slab and `out`
        // are row-major, with `depth` and `m` rows of `n`.
        unsafe {
            matrixmultiply::dgemm(
                m,
                depth,
                n,
                1.0,
                left,
                a_row,
                1,
                slab.as_ptr(),
                row,
                1,
                1.0,
                out.as_mut_ptr(),
                row,
                1,
            )
        }
    }
    out
}

/// For each matrix of a batched product, the positions of the two matrices that it multiplies.
pub(crate) fn batch_pairs(a: &[usize], b: &[usize]) -> Vec<(usize, usize)> {
    let (a, b) = (shape::matrices(a).0, shape::matrices(b).0);
    let batch = shape::broadcast(a, b).expect("the graph checked the shapes");
    let spread = |own: &[usize]| {
        movement::expand(&(0..shape::count(own)).collect::<Vec<_>>(), own, &batch).into_owned()
    };
    spread(a).into_iter().zip(spread(b)).collect()
}

/// The batched product of row-major tensors.
pub(crate) fn matmul<T: Real>(
    (a, a_shape): movement::Operand<'_, T>,
    (b, b_shape): movement::Operand<'_, T>,
) -> Vec<T> {
    let ((_, m, k), (_, _, n)) = (shape::matrices(a_shape), shape::matrices(b_shape));
    let pairs = batch_pairs(a_shape, b_shape);
    let mut out = vec![T::ZERO; pairs.len() * m * n];
    if b_shape.len() == 2 {
        T::gemm(a, b, [pairs.len() * m, k, n], &mut out);
        return out;
    }
    for (batch, (i, j)) in pairs.into_iter().enumerate() {
        let (a, b) = (&a[i * m * k..][..m * k], &b[j * k * n..][..k * n]);
        T::gemm(a, b, [m, k, n], &mut out[batch * m * n..][..m * n]);
    }
    out
}
