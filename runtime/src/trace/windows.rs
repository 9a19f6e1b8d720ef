//! Convolution and pooling.

use super::layers::floats;
use super::{Expr, integer_products};
use tensor_parity_kernels::DType;
use tensor_parity_kernels::ops::{Op, Window};
use tensor_parity_kernels::tensor::dtype;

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

/// The options of [`Expr::conv2d`] and [`Expr::conv1d`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Conv {
    window: Window,
    groups: usize,
}

impl Default for Conv {
    fn default() -> Self {
        Self::new()
    }
}

impl Conv {
    /// Stride 1, no padding, no dilation and one group.
    pub fn new() -> Self {
        Self {
            window: Window { size: [1; 2], stride: [1; 2], padding: [0; 2], dilation: [1; 2] },
            groups: 1,
        }
    }

    /// The step between positions of the weight.
    pub fn stride(mut self, stride: impl Into<Sides>) -> Self {
        self.window.stride = stride.into().0;
        self
    }

    /// The zeros added on each side.
    pub fn padding(mut self, padding: impl Into<Sides>) -> Self {
        self.window.padding = padding.into().0;
        self
    }

    /// The step between the weight's taps.
    pub fn dilation(mut self, dilation: impl Into<Sides>) -> Self {
        self.window.dilation = dilation.into().0;
        self
    }

    /// The number of separate groups of channels.
    pub fn groups(self, groups: usize) -> Self {
        Self { groups, ..self }
    }
}

/// The options of [`Expr::max_pool2d`] and [`Expr::avg_pool2d`]. A plain size converts to one.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Pool(Window);

impl Pool {
    /// Windows of this size that do not overlap.
    pub fn new(size: impl Into<Sides>) -> Self {
        let size = size.into().0;
        Self(Window { size, stride: size, padding: [0; 2], dilation: [1; 2] })
    }

    /// The step between windows.
    pub fn stride(self, stride: impl Into<Sides>) -> Self {
        Self(Window { stride: stride.into().0, ..self.0 })
    }

    /// The padding on each side, up to half the size.
    pub fn padding(self, padding: impl Into<Sides>) -> Self {
        Self(Window { padding: padding.into().0, ..self.0 })
    }
}

impl<T: Into<Sides>> From<T> for Pool {
    fn from(size: T) -> Self {
        Self::new(size)
    }
}

impl Expr {
    /// Convolves `[batch, channels, height, width]` with a weight of
    /// `[out, channels / groups, height, width]`, and adds a bias of `[out]` if there is one.
    #[track_caller]
    pub fn conv2d(self, weight: Self, bias: impl Into<Option<Self>>, options: Conv) -> Self {
        if self.shape().len() == 3 {
            return self.unsqueeze(0).conv2d(weight, bias, options).squeeze(0);
        }
        let size = weight.shape().last_chunk().copied().unwrap_or_default();
        let (window, groups) = (Window { size, ..options.window }, options.groups);
        let (op, bias) = (Op::Conv2d { window, groups }, bias.into());
        if let Some(product) = integer_products::product(&op, self, weight, bias) {
            return product;
        }
        let operands = floats([Some(self), Some(weight), bias]);
        operands[0].apply(op, &operands[1..])
    }

    /// Convolves `[batch, channels, length]` with a weight of `[out, channels / groups, length]`, and adds a
    /// bias of `[out]` if there is one.
    #[track_caller]
    pub fn conv1d(self, weight: Self, bias: impl Into<Option<Self>>, options: Conv) -> Self {
        let (own, filter, Window { stride, padding, dilation, .. }) =
            (self.shape(), weight.shape(), options.window);
        assert!(
            matches!((&own[..], &filter[..]), ([_, _] | [_, _, _], [_, _, _])),
            "conv1d: an input of shape {own:?} and a weight of shape {filter:?} do not both have channels and a length"
        );
        let options =
            options.stride([1, stride[1]]).padding([0, padding[1]]).dilation([1, dilation[1]]);
        self.unsqueeze(-2).conv2d(weight.unsqueeze(-2), bias, options).squeeze(-2)
    }

    /// The maximum of each window over the last two axes.
    #[track_caller]
    pub fn max_pool2d(self, pool: impl Into<Pool>) -> Self {
        let op = Op::MaxPool2d(pool.into().0);
        if dtype::is_integer(self.dtype()) {
            return self.to_dtype(DType::F64).apply(op, &[]).to_dtype(self.dtype());
        }
        self.to_float().apply(op, &[])
    }

    /// The mean of each window over the last two axes. Padding counts as zeros.
    #[track_caller]
    pub fn avg_pool2d(self, pool: impl Into<Pool>) -> Self {
        self.to_float().apply(Op::AvgPool2d(pool.into().0), &[])
    }
}
