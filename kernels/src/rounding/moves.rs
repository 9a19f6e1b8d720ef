//! Propagates errors through operations that only move elements, such as a transpose or a pad.

use super::Estimate;
use super::estimate::{Deviation, Provenance};
use crate::tensor::movement::{self, Rearrangement, Shaped};
use crate::tensor::shape;
use std::borrow::Cow;
use std::sync::Arc;

/// Rearranges a tensor so that each line (a slice along this axis) is contiguous.
struct ToLines(usize);

impl Rearrangement for ToLines {
    fn apply<T: Copy>(&self, operands: &[Shaped<'_, T>], _: &[usize], _: T) -> Vec<T> {
        let (data, from) = operands[0];
        movement::to_lines(data, from, self.0).into_owned()
    }
}

/// The inverse of [`ToLines`].
struct FromLines(usize);

impl Rearrangement for FromLines {
    fn apply<T: Copy>(&self, operands: &[Shaped<'_, T>], to: &[usize], _: T) -> Vec<T> {
        movement::from_lines(operands[0].0.to_vec(), to, self.0)
    }
}

/// Applies the rearrangement `how` to the array that `pick` selects from each operand, giving the
/// shape `to`. An empty array stands for one that is `fill` everywhere.
fn moved<T: Copy>(
    operands: &[&Estimate],
    (how, to): (&impl Rearrangement, &[usize]),
    pick: impl Fn(&Estimate) -> &[T],
    fill: T,
) -> Vec<T> {
    let whole = |x| match pick(x) {
        [] => Cow::Owned(vec![fill; x.value.len()]),
        array => Cow::Borrowed(array),
    };
    let arrays: Vec<_> = operands.iter().map(|&x| whole(x)).collect();
    let shaped = arrays.iter().zip(operands).map(|(array, x)| (&array[..], &x.shape[..]));
    how.apply(&shaped.collect::<Vec<_>>(), to, fill)
}

impl Estimate {
    /// The estimate for an operation that only moves elements, each with its error. `how` moves
    /// them into the shape `to`. Padding has the value `fill` and no error.
    pub(crate) fn rearranged(
        operands: &[&Self],
        how: &impl Rearrangement,
        to: &[usize],
        fill: f64,
    ) -> Self {
        let mut out = Self::exact(to, moved(operands, (how, to), |x| &x.value, fill));
        if !operands.iter().all(|x| x.is_exact()) {
            out.deviation = moved(operands, (how, to), |x| &x.deviation, Deviation::ZERO);
        }
        let samples = operands.iter().map(|x| x.samples.len()).max().unwrap_or(0);
        let sample =
            |at| moved(operands, (how, to), |x| x.samples.get(at).map_or(&[], Vec::as_slice), 0);
        out.samples = (0..samples).map(sample).collect();
        out.origin.is_narrow = operands.iter().all(|x| x.origin.is_narrow);
        out
    }

    /// The same elements in another shape.
    pub(crate) fn reshaped(self, to: &[usize]) -> Self {
        Self { shape: to.to_vec(), ..self }
    }

    /// The tensor rearranged so that each slice along `axis` is contiguous.
    pub(crate) fn to_lines(x: Arc<Self>, axis: usize) -> Arc<Self> {
        let (outer, len, inner) = shape::around(&x.shape, axis);
        if len == 1 || inner == 1 {
            return x;
        }
        Arc::new(Self::rearranged(&[&x], &ToLines(axis), &[outer, inner, len], 0.0))
    }

    /// Undoes [`to_lines`](Self::to_lines).
    pub(crate) fn from_lines(lines: Self, to: &[usize], axis: usize) -> Self {
        let (_, len, inner) = shape::around(to, axis);
        if len == 1 || inner == 1 {
            return lines.reshaped(to);
        }
        let moved = Self::rearranged(&[&lines], &FromLines(axis), to, 0.0);
        Self { squared_errors: lines.squared_errors, origin: Provenance::default(), ..moved }
    }
}
