//! Arithmetic on shapes and strides.

use crate::{Result, ensure};

/// The most axes that a tensor may have.
pub const MAX_RANK: usize = 16;
/// The most elements that a tensor may have.
pub const MAX_ELEMENTS: usize = 1 << 40;

/// The number of elements.
pub fn count(shape: &[usize]) -> usize {
    shape.iter().product()
}

/// The number of elements of an untrusted shape. Fails if the shape exceeds [`MAX_RANK`] or
/// [`MAX_ELEMENTS`].
pub fn checked_count(shape: &[usize]) -> Result<usize> {
    ensure!(shape.len() <= MAX_RANK, "shape {shape:?} has more than {MAX_RANK} axes");
    // Empty axes count as 1, so that strides cannot overflow either.
    let span = shape.iter().try_fold(1usize, |span, &size| span.checked_mul(size.max(1)));
    ensure!(
        span.is_some_and(|span| span <= MAX_ELEMENTS),
        "shape {shape:?} is beyond the limit of 2^40 elements"
    );
    Ok(count(shape))
}

/// Row-major strides, in elements.
pub fn strides(shape: &[usize]) -> Vec<usize> {
    let mut strides = vec![1; shape.len()];
    for axis in (1..shape.len()).rev() {
        strides[axis - 1] = strides[axis] * shape[axis].max(1);
    }
    strides
}

/// The shape that `a` and `b` broadcast to, by NumPy's rules.
pub fn broadcast(a: &[usize], b: &[usize]) -> Option<Vec<usize>> {
    let size = |shape: &[usize], back| shape.len().checked_sub(back).map_or(1, |axis| shape[axis]);
    (1..=a.len().max(b.len()))
        .rev()
        .map(|back| match (size(a, back), size(b, back)) {
            (1, size) | (size, 1) => Some(size),
            (a, b) => (a == b).then_some(a),
        })
        .collect()
}

/// The strides that read a row-major tensor of shape `from` as one of shape `to`.
pub fn broadcast_strides(from: &[usize], to: &[usize]) -> Vec<usize> {
    let trailing = from.iter().zip(strides(from)).map(|(&size, by)| if size == 1 { 0 } else { by });
    std::iter::repeat_n(0, to.len() - from.len()).chain(trailing).collect()
}

/// The coordinates of the element at row-major position `flat`.
pub fn unravel(flat: usize, shape: &[usize]) -> Vec<usize> {
    shape.iter().zip(strides(shape)).map(|(&size, stride)| flat / stride % size.max(1)).collect()
}

/// The storage position of the element at `index`.
pub fn ravel(index: &[usize], strides: &[usize]) -> usize {
    index.iter().zip(strides).map(|(i, stride)| i * stride).sum()
}

/// Splits a shape at `axis` into `(outer, len, inner)`: the product of the sizes before the axis,
/// its own size, and the product of the sizes after it.
pub fn around(shape: &[usize], axis: usize) -> (usize, usize, usize) {
    (count(&shape[..axis]), shape[axis], count(&shape[axis + 1..]))
}

/// `shape` with the size of `axis` replaced by `size`.
pub fn with_size(shape: &[usize], axis: usize, size: usize) -> Vec<usize> {
    let mut shape = shape.to_vec();
    shape[axis] = size;
    shape
}

/// Splits the shape of a batch of matrices into `(batch axes, rows, columns)`.
pub fn matrices(shape: &[usize]) -> (&[usize], usize, usize) {
    let (batch, matrix) = shape.split_at(shape.len() - 2);
    (batch, matrix[0], matrix[1])
}
