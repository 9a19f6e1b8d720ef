//! Eager operations on sliding windows.

use super::lines;
use crate::graph::{Reduction, Window};
use crate::movement::{self, Operand};
use crate::real::{self, Real};
use crate::shape;

/// The shapes under which a convolution is the batched product `filters @ patches`.
pub(crate) struct ConvShapes {
    /// `[groups, out channels of a group, depth]`
    pub filters: [usize; 3],
    /// `[batch, groups, depth, positions]`
    pub patches: [usize; 4],
}

impl ConvShapes {
    pub(crate) fn new(x: &[usize], weight: &[usize], window: &Window, groups: usize) -> Self {
        let positions = window.positions([x[2], x[3]]).expect("the graph checked the window");
        let depth = shape::count(&weight[1..]);
        Self {
            filters: [groups, weight[0] / groups, depth],
            patches: [x[0], groups, depth, shape::count(&positions)],
        }
    }
}

pub(super) fn conv<T: Real>(
    x: Operand<'_, T>,
    weight: Operand<'_, T>,
    window: &Window,
    groups: usize,
) -> Vec<T> {
    let shapes = ConvShapes::new(x.1, weight.1, window, groups);
    let patches = movement::unfold(x.0, x.1, window, T::ZERO);
    real::matmul((weight.0, &shapes.filters), (&patches, &shapes.patches))
}

pub(super) fn max_pool<T: Real>(x: Operand<'_, T>, window: &Window, to: &[usize]) -> Vec<T> {
    pool(Reduction::Max, x, window, to, T::from_f64(f64::NEG_INFINITY))
}

pub(super) fn avg_pool<T: Real>(x: Operand<'_, T>, window: &Window, to: &[usize]) -> Vec<T> {
    pool(Reduction::Mean, x, window, to, T::ZERO)
}

fn pool<T: Real>(
    kind: Reduction,
    x: Operand<'_, T>,
    window: &Window,
    to: &[usize],
    fill: T,
) -> Vec<T> {
    let (stack, rows, columns) = shape::matrices(to);
    let windows = movement::unfold(x.0, x.1, window, fill);
    lines::reduce(kind, (&windows, &[shape::count(stack), window.taps(), rows * columns]), 1)
}
