//! Products of plain row-major matrices, for the eager reference and for rounding rules.

use crate::ops::prelude::*;
use crate::tensor::movement;

/// The matrix product of `a` (`m` by `k`) and `b` (`k` by `n`) with `function` applied to each
/// element of `b`. The function is applied to a slab of rows at a time, to save memory.
pub(crate) fn times_each<T: Copy>(
    a: &[f64],
    b: &[T],
    function: impl Fn(T) -> f64,
    [m, k, n]: [usize; 3],
) -> Vec<f64> {
    /// The number of rows of `b` that `function` is applied to at a time.
    const SLAB: usize = 128;
    assert!(a.len() == m * k && b.len() == k * n);
    let (mut out, mut slab) = (vec![0.0; m * n], vec![]);
    for first in (0..k).step_by(SLAB).filter(|_| m > 0) {
        let depth = SLAB.min(k - first);
        slab.clear();
        slab.extend(b[first * n..][..depth * n].iter().map(|&x| function(x)));
        let (a, b, out) = (a[first..].as_ptr(), slab.as_ptr(), out.as_mut_ptr());
        let (a_row, row) = (k as isize, n as isize);
        // SAFETY: `a` has `m` rows with stride `k`, and `first + depth <= k`, so the `depth`
        // columns that are read exist. The slab and `out` are row-major, with `depth` and `m` rows
        // of `n` elements.
        unsafe { matrixmultiply::dgemm(m, depth, n, 1.0, a, a_row, 1, b, row, 1, 1.0, out, row, 1) }
    }
    out
}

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
        T::gemm(a, b, [pairs.len() * m, k, n], &mut out);
        return out;
    }
    for (batch, (i, j)) in pairs.into_iter().enumerate() {
        let (a, b) = (&a[i * m * k..][..m * k], &b[j * k * n..][..k * n]);
        T::gemm(a, b, [m, k, n], &mut out[batch * m * n..][..m * n]);
    }
    out
}
