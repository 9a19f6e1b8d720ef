//! Operations on a window that slides over the last two axes.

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
    /// The number of taps.
    pub size: [usize; 2],
    /// The step between positions of the window.
    pub stride: [usize; 2],
    /// The padding on each side.
    pub padding: [usize; 2],
    /// The step between taps.
    pub dilation: [usize; 2],
}

/// A size for both axes of an image, or `[vertical, horizontal]`.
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

    /// How many positions the window has on a plane, if it fits at all.
    pub fn positions(&self, plane: [usize; 2]) -> Option<[usize; 2]> {
        let along = |axis: usize| {
            let reach = self.size[axis].checked_sub(1)?.checked_mul(self.dilation[axis])?;
            let padded = plane[axis].checked_add(self.padding[axis].checked_mul(2)?)?;
            Some(padded.checked_sub(reach)?.checked_sub(1)?.checked_div(self.stride[axis])? + 1)
        };
        Some([along(0)?, along(1)?])
    }

    /// An image's shape with the window's positions as its last two axes.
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

    /// The pixel that a tap reads along one `side` of a plane, which has `len` there, unless that is padding.
    #[inline]
    fn pixel(&self, side: usize, position: usize, tap: usize, len: usize) -> Option<usize> {
        let padded = position * self.stride[side] + tap * self.dilation[side];
        padded.checked_sub(self.padding[side]).filter(|&at| at < len)
    }

    /// The coordinates in a tensor of shape `from` that the window at `index` covers.
    fn covered(&self, from: &[usize], index: Vec<usize>) -> impl Iterator<Item = Vec<usize>> {
        let (stack, height, width) = shape::matrices(from);
        (0..self.taps()).filter_map(move |tap| {
            let y = self.pixel(0, index[stack.len()], tap / self.size[1], height)?;
            let x = self.pixel(1, index[stack.len() + 1], tap % self.size[1], width)?;
            Some([&index[..stack.len()], &[y, x]].concat())
        })
    }

    /// The windows over a stack of `[.., height, width]` planes, as `[.., taps, positions]`.
    /// Taps outside a plane take the value `fill`.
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

    /// In primitives: the pixel that a tap of the window at `position` reads, and the guards for padding.
    fn tap(
        &self,
        plane: &[usize],
        tap: &[IndexExpr],
        position: &[IndexExpr],
    ) -> (Vec<IndexExpr>, Vec<BoundsGuard>) {
        let along = |side: usize| {
            let pixel = position[side].clone() * self.stride[side] as i64
                + tap[side].clone() * self.dilation[side] as i64
                + -(self.padding[side] as i64);
            (pixel.clone(), BoundsGuard::new(pixel, plane[side]))
        };
        (0..2).map(along).unzip()
    }
}

impl Rearrangement for Window {
    fn apply<T: Copy>(&self, operands: &[Shaped<'_, T>], _: &[usize], fill: T) -> Vec<T> {
        self.unfold(operands[0], fill)
    }
}
