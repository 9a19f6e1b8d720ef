//! Carrying errors through operations that move elements.

use crate::budget::estimate::{Deviation, Estimate, Traits};
use crate::graph::{Op, Window};
use crate::movement::{self, Operand};
use crate::{eager, shape};
use std::borrow::Cow;
use std::sync::Arc;

/// A way to move elements, which is the same for values and for their errors.
pub(super) enum Move<'a> {
    Shape(&'a Op, &'a [usize]),
    Select {
        axis: usize,
        positions: &'a [usize],
    },
    /// The elements at these row-major positions.
    Gather(&'a [usize]),
    Unfold(&'a Window),
    ToLines {
        axis: usize,
    },
    FromLines {
        to: &'a [usize],
        axis: usize,
    },
}

impl Move<'_> {
    fn apply<T: Copy>(&self, operands: &[Operand<'_, T>], fill: T) -> Vec<T> {
        let (data, from) = operands[0];
        match *self {
            Self::Shape(op, to) => movement::apply(op, operands, to, fill),
            Self::Select { axis, positions } => movement::select(data, from, axis, positions),
            Self::Gather(positions) => positions.iter().map(|&at| data[at]).collect(),
            Self::Unfold(window) => movement::unfold(data, from, window, fill),
            Self::ToLines { axis } => movement::to_lines(data, from, axis).into_owned(),
            Self::FromLines { to, axis } => movement::from_lines(data.to_vec(), to, axis),
        }
    }

    /// Moves one array of each operand. An empty one stands for `fill` throughout.
    fn apply_to<T: Copy>(
        &self,
        operands: &[&Estimate],
        pick: impl Fn(&Estimate) -> &[T],
        fill: T,
    ) -> Vec<T> {
        let whole = |x| match pick(x) {
            [] => Cow::Owned(vec![fill; x.value.len()]),
            array => Cow::Borrowed(array),
        };
        let arrays: Vec<_> = operands.iter().map(|&x| whole(x)).collect();
        let shaped = arrays.iter().zip(operands).map(|(array, x)| (&array[..], &x.shape[..]));
        self.apply(&shaped.collect::<Vec<_>>(), fill)
    }
}

impl Estimate {
    /// The result of moving elements. Padding has the value `fill` and no error.
    pub(super) fn rearranged(operands: &[&Self], how: &Move<'_>, to: &[usize], fill: f64) -> Self {
        let mut out = Self::exact(to, how.apply_to(operands, |x| &x.value, fill));
        if !operands.iter().all(|x| x.is_exact()) {
            out.deviation = how.apply_to(operands, |x| &x.deviation, Deviation::ZERO);
        }
        let samples = operands.iter().map(|x| x.samples.len()).max().unwrap_or(0);
        let sample =
            |at| how.apply_to(operands, |x| x.samples.get(at).map_or(&[], Vec::as_slice), 0);
        out.samples = (0..samples).map(sample).collect();
        out.traits.is_narrow = operands.iter().all(|x| x.traits.is_narrow);
        out
    }

    /// The result of a shape operation.
    pub(super) fn moved(op: &Op, operands: Vec<Arc<Self>>, to: &[usize]) -> Self {
        if *op == Op::Reshape {
            return Self::owned(super::one(operands)).reshaped(to);
        }
        let operands: Vec<&Self> = operands.iter().map(|x| &**x).collect();
        Self::rearranged(&operands, &Move::Shape(op, to), to, eager::padding(op))
    }

    /// The same elements in another shape.
    pub(super) fn reshaped(self, to: &[usize]) -> Self {
        Self { shape: to.to_vec(), ..self }
    }

    /// The tensor with each line along `axis` contiguous.
    pub(in crate::budget) fn to_lines(x: Arc<Self>, axis: usize) -> Arc<Self> {
        match shape::around(&x.shape, axis) {
            (_, 1, _) | (_, _, 1) => x,
            (outer, len, inner) => Arc::new(Self::rearranged(
                &[&x],
                &Move::ToLines { axis },
                &[outer, inner, len],
                0.0,
            )),
        }
    }

    /// Undoes [`to_lines`](Self::to_lines).
    pub(in crate::budget) fn from_lines(lines: Self, to: &[usize], axis: usize) -> Self {
        if let (_, 1, _) | (_, _, 1) = shape::around(to, axis) {
            return lines.reshaped(to);
        }
        let moved = Self::rearranged(&[&lines], &Move::FromLines { to, axis }, to, 0.0);
        Self { energies: lines.energies, traits: Traits::default(), ..moved }
    }
}
