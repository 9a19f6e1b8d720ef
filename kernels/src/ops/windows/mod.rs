//! Convolution and pooling: operations on a window that slides over the last two axes.
//!
//! A *plane* is one matrix of those two axes. A *tap* is one element of the window, and a
//! *position* is one placement of the window on a plane.

mod conv;
mod pool;
mod transforms;

pub use conv::Conv;
pub(super) use conv::Conv2d;
pub use pool::Pool;
pub(super) use pool::{AvgPool, MaxPool};

use crate::host::pages;
use crate::ops::prelude::*;
use crate::primitives::index::BoundsGuard;

/// A window that slides over the last two axes. Each field is `[vertical, horizontal]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    /// The number of elements (taps) in the window.
    pub size: [usize; 2],
    /// The step between positions of the window.
    pub stride: [usize; 2],
    /// The padding on each side.
    pub padding: [usize; 2],
    /// The step between the window's elements.
    pub dilation: [usize; 2],
}

/// A size, stride, padding or dilation: one number for both axes of an image, or
/// `[vertical, horizontal]`.
#[derive(Clone, Copy, Debug)]
pub struct Sides([usize; 2]);

impl From<usize> for Sides {
    fn from(both: usize) -> Self {
        Self([both; 2])
    }
}

impl From<[usize; 2]> for Sides {
    fn from(each: [usize; 2]) -> Self {
        Self(each)
    }
}

impl Window {
    fn taps(&self) -> usize {
        self.size[0] * self.size[1]
    }

    /// The number of positions of the window along each axis of a `[height, width]` plane. `None`
    /// if the window does not fit.
    pub fn positions(&self, plane: [usize; 2]) -> Option<[usize; 2]> {
        let along = |axis: usize| {
            let reach = self.size[axis].checked_sub(1)?.checked_mul(self.dilation[axis])?;
            let padded = plane[axis].checked_add(self.padding[axis].checked_mul(2)?)?;
            Some(padded.checked_sub(reach)?.checked_sub(1)?.checked_div(self.stride[axis])? + 1)
        };
        Some([along(0)?, along(1)?])
    }

    /// The result's shape: that of `image`, with the window's positions as the last two axes.
    fn slide(&self, image: &[usize]) -> Result<Vec<usize>> {
        let Self { size, stride, padding, dilation } = self;
        let (stack, height, width) = shape::matrices(image);
        match self.positions([height, width]) {
            Some(positions) if !dilation.contains(&0) => Ok([stack, &positions].concat()),
            _ => bail!(
                "a window of {size:?} with stride {stride:?}, padding {padding:?} and dilation {dilation:?} \
                 does not fit shape {image:?}"
            ),
        }
    }

    /// The coordinate that element `tap` of the window reads when the window is at `position`,
    /// along the vertical (`axis` 0) or horizontal axis of an image whose size there is `len`.
    /// `None` if that is in the padding.
    #[inline]
    fn pixel(&self, axis: usize, position: usize, tap: usize, len: usize) -> Option<usize> {
        let padded = position * self.stride[axis] + tap * self.dilation[axis];
        padded.checked_sub(self.padding[axis]).filter(|&at| at < len)
    }

    /// The coordinates that the window covers in a tensor of shape `from`, for the result at
    /// `index`.
    fn covered(&self, from: &[usize], index: Vec<usize>) -> impl Iterator<Item = Vec<usize>> {
        let (stack, height, width) = shape::matrices(from);
        (0..self.taps()).filter_map(move |tap| {
            let y = self.pixel(0, index[stack.len()], tap / self.size[1], height)?;
            let x = self.pixel(1, index[stack.len() + 1], tap % self.size[1], width)?;
            Some([&index[..stack.len()], &[y, x]].concat())
        })
    }

    /// Copies the windows of a `[.., height, width]` tensor to one of shape
    /// `[.., window elements, window positions]`, as im2col does. Elements in the padding get the
    /// value `fill`.
    fn unfold<T: Copy>(&self, (data, from): Shaped<'_, T>, fill: T) -> Vec<T> {
        let (stack, height, width) = shape::matrices(from);
        let [rows, columns] =
            self.positions([height, width]).expect("the graph checked the window");
        let mut out = pages::with_capacity(shape::count(stack) * self.taps() * rows * columns);
        for plane in 0..shape::count(stack) {
            for tap in 0..self.taps() {
                for row in 0..rows {
                    let y = self.pixel(0, row, tap / self.size[1], height);
                    out.extend((0..columns).map(|column| {
                        let x = self.pixel(1, column, tap % self.size[1], width);
                        y.zip(x).map_or(fill, |(y, x)| data[(plane * height + y) * width + x])
                    }));
                }
            }
        }
        out
    }

    /// Index expressions for the pixel that element `tap` of the window reads when the window is at
    /// `position`, and the bounds checks that fail in the padding. `plane` is the image's
    /// `[height, width]`.
    fn tap(
        &self,
        plane: &[usize],
        tap: &[IndexExpr],
        position: &[IndexExpr],
    ) -> (Vec<IndexExpr>, Vec<BoundsGuard>) {
        let along = |axis: usize| {
            let pixel = position[axis].clone() * self.stride[axis] as i64
                + tap[axis].clone() * self.dilation[axis] as i64
                + -(self.padding[axis] as i64);
            (pixel.clone(), BoundsGuard::new(pixel, plane[axis]))
        };
        (0..2).map(along).unzip()
    }
}

impl Rearrangement for Window {
    fn apply<T: Copy>(&self, operands: &[Shaped<'_, T>], _: &[usize], fill: T) -> Vec<T> {
        self.unfold(operands[0], fill)
    }
}
