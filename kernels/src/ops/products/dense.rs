//! Products of plain row-major matrices, for the eager reference and for rounding rules.

use crate::ops::prelude::*;
use crate::tensor::{gemm, movement};

/// For each matrix of a batched product of shapes `a` and `b`, the indices of the two matrices that
/// it multiplies.
pub(crate) fn batch_pairs(a: &[usize], b: &[usize]) -> Vec<(usize, usize)> {
    let (a, b) = (shape::matrices(a).0, shape::matrices(b).0);
    let batch = shape::broadcast(a, b).expect("the graph checked the shapes");
    let indices = |from: &[usize]| {
        movement::expand(&Vec::from_iter(0..shape::count(from)), from, &batch).into_owned()
    };
    indices(a).into_iter().zip(indices(b)).collect()
}

/// The batched product of row-major tensors.
pub(crate) fn matmul<T: Real>((a, a_shape): Shaped<'_, T>, (b, b_shape): Shaped<'_, T>) -> Vec<T> {
    let ((_, m, k), (_, _, n)) = (shape::matrices(a_shape), shape::matrices(b_shape));
    let pairs = batch_pairs(a_shape, b_shape);
    let mut out = vec![T::ZERO; pairs.len() * m * n];
    if b_shape.len() == 2 {
        T::gemm(a, &gemm::mapped(b, n, |x| x), [pairs.len() * m, k, n], &mut out);
        return out;
    }
    for (batch, (i, j)) in pairs.into_iter().enumerate() {
        let (a, b) = (&a[i * m * k..][..m * k], &b[j * k * n..][..k * n]);
        T::gemm(a, &gemm::mapped(b, n, |x| x), [m, k, n], &mut out[batch * m * n..][..m * n]);
    }
    out
}
