//! Rearranging row-major elements: broadcasts, permutations and selections. No arithmetic happens
//! here, so the eager and f64 references share this code.

use super::shape;
use crate::host::pages;
use std::borrow::Cow;

/// Row-major elements with their shape.
pub type Shaped<'a, T> = (&'a [T], &'a [usize]);

/// The elements of a strided layout, in row-major order.
pub fn strided<T: Copy>(data: &[T], shape: &[usize], strides: &[usize]) -> Vec<T> {
    fn append<T: Copy>(out: &mut Vec<T>, data: &[T], shape: &[usize], strides: &[usize]) {
        match (shape, strides) {
            ([], _) => out.push(data[0]),
            (&[size], [0]) => out.resize(out.len() + size, data[0]),
            (&[size], [1]) => out.extend_from_slice(&data[..size]),
            (&[size], &[stride]) => out.extend((0..size).map(|i| data[i * stride])),
            (&[rows, columns], &[1, stride]) => transpose(out, data, [rows, columns], stride),
            _ => (0..shape[0])
                .for_each(|i| append(out, &data[i * strides[0]..], &shape[1..], &strides[1..])),
        }
    }
    let mut out = pages::with_capacity(shape::count(shape));
    if !shape.contains(&0) {
        append(&mut out, data, shape, strides);
    }
    out
}

/// Appends a column-major matrix, whose columns start `stride` apart, in row-major order. It copies
/// a few rows at a time, so that each cache line is fetched once.
fn transpose<T: Copy>(out: &mut Vec<T>, data: &[T], [rows, columns]: [usize; 2], stride: usize) {
    const BAND: usize = 8;
    for first in (0..rows).step_by(BAND) {
        let (start, band) = (out.len(), BAND.min(rows - first));
        out.resize(start + band * columns, data[0]);
        for column in 0..columns {
            for (row, &value) in data[column * stride + first..][..band].iter().enumerate() {
                out[start + row * columns + column] = value;
            }
        }
    }
}

/// Broadcasts from one shape to another.
pub fn expand<'a, T: Copy>(data: &'a [T], from: &[usize], to: &[usize]) -> Cow<'a, [T]> {
    if data.len() == shape::count(to) {
        return Cow::Borrowed(data);
    }
    Cow::Owned(strided(data, to, &shape::broadcast_strides(from, to)))
}

/// Reorders axes: axis `i` of the result is axis `order[i]` of the operand.
pub fn permute<T: Copy>(data: &[T], shape: &[usize], order: &[usize]) -> Vec<T> {
    let pick = |values: &[usize]| order.iter().map(|&axis| values[axis]).collect::<Vec<_>>();
    strided(data, &pick(shape), &pick(&shape::strides(shape)))
}

/// Moves `axis` to the end, so that each 1-D slice along it (a line) is contiguous.
pub fn to_lines<'a, T: Copy>(data: &'a [T], shape: &[usize], axis: usize) -> Cow<'a, [T]> {
    match shape::around(shape, axis) {
        (_, 1, _) | (_, _, 1) => Cow::Borrowed(data),
        (outer, len, inner) => Cow::Owned(permute(data, &[outer, len, inner], &[0, 2, 1])),
    }
}

/// Undoes [`to_lines`]: moves the last axis back to position `axis`, which gives row-major elements
/// of `shape`.
pub fn from_lines<T: Copy>(lines: Vec<T>, shape: &[usize], axis: usize) -> Vec<T> {
    match shape::around(shape, axis) {
        (_, 1, _) | (_, _, 1) => lines,
        (outer, len, inner) => permute(&lines, &[outer, inner, len], &[0, 2, 1]),
    }
}

/// Keeps the given `positions` of `axis`, like PyTorch's `index_select`.
pub fn select<T: Copy>(data: &[T], shape: &[usize], axis: usize, positions: &[usize]) -> Vec<T> {
    let (outer, len, inner) = shape::around(shape, axis);
    let mut out = pages::with_capacity(outer * positions.len() * inner);
    for block in 0..outer {
        for position in positions {
            out.extend_from_slice(&data[(block * len + position) * inner..][..inner]);
        }
    }
    out
}

/// An operation that only moves elements. It is generic over the element type, so the same code
/// moves values, their errors and any other per-element data.
pub trait Rearrangement {
    /// The rearranged elements, with shape `to`. Elements that come from no operand, such as
    /// padding, are `fill`.
    fn apply<T: Copy>(&self, operands: &[Shaped<'_, T>], to: &[usize], fill: T) -> Vec<T>;
}
