//! `max_pool2d` and `avg_pool2d`, as reductions over the elements (taps) of each window.

use super::{Conv2d, Sides, Window};
use crate::Element;
use crate::ops::lines::{extreme_of, extremes_among, mean_errors, mean_of, reduce};
use crate::ops::prelude::*;

/// The options of [`Expr::max_pool2d`] and [`Expr::avg_pool2d`]. A plain window size can be passed
/// in their place.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Pool(Window);

impl Pool {
    /// Windows of this size that do not overlap, with no padding.
    pub fn new(size: impl Into<Sides>) -> Self {
        let size = size.into().0;
        Self(Window { size, stride: size, padding: [0; 2], dilation: [1; 2] })
    }

    /// Sets the step between windows. The default is the window's size.
    pub fn stride(self, stride: impl Into<Sides>) -> Self {
        Self(Window { stride: stride.into().0, ..self.0 })
    }

    /// Sets the padding on each side, which may be at most half of the window's size.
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

pub(crate) struct MaxPool(pub Window);

impl Operation for MaxPool {
    fn info(&self) -> OpInfo {
        OpInfo { name: "max_pool2d", class: OpClass::Combination, singularity: Singularity::Smooth }
    }

    fn result_type(&self, typing: &TypeCheck<'_>) -> Result<TensorType> {
        Pooling(self.0).result(typing)
    }

    fn dependencies(&self, _: &TensorType) -> Box<dyn Dependencies + '_> {
        Box::new(Pooling(self.0))
    }

    fn eager(&self, call: &EagerStep<'_>) -> Result<HostTensor> {
        let unfolded = Pooling(self.0).unfolded(&call.out.shape);
        computed!(call, |x| {
            let windows = self.0.unfold(x[0], Element::from_f64(f64::NEG_INFINITY));
            reduce((&windows, &unfolded), 1, |taps| extreme_of(taps, Binary::Maximum))
        })
    }

    fn rounding(&self, step: &ExactStep<'_>, operands: Vec<Arc<Estimate>>) -> Result<Estimate> {
        let x = &operands[0];
        let (_, height, width) = shape::matrices(&x.shape);
        let [_, _, positions] = Pooling(self.0).unfolded(&step.out.shape);
        let in_plane: Vec<Option<usize>> = (0..height * width).map(Some).collect();
        let taps = self.0.unfold((&in_plane, &[height, width]), None);
        let covered = |result: usize| {
            let (first, position) = (result / positions * height * width, result % positions);
            taps[position..].iter().step_by(positions).flatten().map(move |at| first + at)
        };
        Ok(extremes_among(x, covered, Binary::Maximum, step))
    }

    fn lower_bound(&self, operands: &[Arc<Estimate>], _: &TensorType) -> Option<f64> {
        operands[0].nonneg_bound()
    }

    fn lower(&self, g: &mut PrimitiveGraph, operands: &[usize], to: &TensorType) -> Result<usize> {
        Ok(Pooling(self.0).lower(g, operands[0], ScalarFunction::Max, &to.shape))
    }

    fn gradient(&self, &GradientStep { x, dy, .. }: &GradientStep<'_>) -> Option<Expr> {
        // Each window's gradient goes to its first largest element. It is put in a tensor with one
        // channel for each element of the window, and a transposed convolution with one-hot filters
        // takes it back to the pixels.
        let window = self.0;
        let (image, dy) = (planes(&x.shape()), dy.reshape(planes(&dy.shape())));
        let ([height, width], mut taps) = (window.size, x.reshape(image));
        for side in [1, 0] {
            let (axis, padding) = (side as isize + 2, window.padding[side]);
            let pixels = x.positions(window.size[side], 1)
                + x.positions(dy.dim(axis), 0) * window.stride[side] as f64;
            taps = taps.pad(axis, padding, padding, f64::NEG_INFINITY).index_select(pixels, axis);
        }
        let taps = taps.transpose(3, 4).reshape([image[0], height * width, dy.dim(2), dy.dim(3)]);
        let numbers = x.positions(height * width, 2);
        let one_hot = numbers.eq(x.positions(height * width, 0).reshape([height, width]));
        let routed = dy.masked(numbers.eq(taps.argmax_keepdim(1)));
        let filters = one_hot.unsqueeze(1).to_dtype(dy.dtype());
        let conv = Conv2d { window, groups: 1 };
        Some(conv.image_gradient(routed, filters, &image).reshape(x.shape()))
    }
}

pub(crate) struct AvgPool(pub Window);

impl Operation for AvgPool {
    fn info(&self) -> OpInfo {
        OpInfo { name: "avg_pool2d", class: OpClass::Combination, singularity: Singularity::Smooth }
    }

    fn result_type(&self, typing: &TypeCheck<'_>) -> Result<TensorType> {
        Pooling(self.0).result(typing)
    }

    fn dependencies(&self, _: &TensorType) -> Box<dyn Dependencies + '_> {
        Box::new(Pooling(self.0))
    }

    fn eager(&self, call: &EagerStep<'_>) -> Result<HostTensor> {
        let unfolded = Pooling(self.0).unfolded(&call.out.shape);
        computed!(call, |x| {
            let windows = self.0.unfold(x[0], Real::ZERO);
            reduce((&windows, &unfolded), 1, |taps| mean_of(taps, |x| x))
        })
    }

    fn rounding(&self, step: &ExactStep<'_>, operands: Vec<Arc<Estimate>>) -> Result<Estimate> {
        let unfolded = Pooling(self.0).unfolded(&step.out.shape);
        let windows = Estimate::rearranged(&[&operands[0]], &self.0, &unfolded, 0.0);
        Ok(mean_errors(Arc::new(windows), 1, step.precision).reshaped(&step.out.shape))
    }

    fn lower_bound(&self, operands: &[Arc<Estimate>], _: &TensorType) -> Option<f64> {
        operands[0].nonneg_bound().and(Some(0.0))
    }

    fn lower(&self, g: &mut PrimitiveGraph, operands: &[usize], to: &TensorType) -> Result<usize> {
        let sum = Pooling(self.0).lower(g, operands[0], ScalarFunction::Add, &to.shape);
        Ok(g.map_with(ScalarFunction::Div, sum, self.0.taps() as f64))
    }

    fn gradient(&self, &GradientStep { x, dy, .. }: &GradientStep<'_>) -> Option<Expr> {
        let (conv, image) = (Conv2d { window: self.0, groups: 1 }, &x.shape());
        let [height, width] = self.0.size;
        let shares = (dy / (height * width) as f64).reshape(planes(&dy.shape()));
        let ones = dy.filled(&[1, 1, height, width], 1.0);
        Some(conv.image_gradient(shares, ones, &planes(image)).reshape(image))
    }

    fn sums(&self, _: &[&[usize]]) -> Option<Sums> {
        Some(Sums::OfElements(self.0.taps()))
    }

    fn faults(&self, _: FaultSite<'_>) -> Vec<Fault> {
        vec![Fault::Scale(1.0)]
    }
}

/// What max pooling and average pooling have in common.
struct Pooling(Window);

impl Pooling {
    /// Checks the operand and the window, and returns the result's shape and dtype. The limit on
    /// the padding ensures that every window covers a pixel.
    fn result(&self, typing: &TypeCheck<'_>) -> Result<TensorType> {
        let ([x], Window { size, padding, dilation, .. }) = (typing.exactly()?, self.0);
        let has_plane = x.shape.last_chunk::<2>().is_some_and(|plane| !plane.contains(&0));
        ensure!(has_plane, "shape {:?} has no plane to pool", x.shape);
        ensure!(dilation == [1; 2], "it takes no dilation");
        let fits = (0..2).all(|axis| padding[axis] <= size[axis] / 2);
        ensure!(fits, "padding {padding:?} is over half of size {size:?}");
        Ok(x.float()?.with_shape(self.0.slide(&x.shape)?))
    }

    /// The shape of the windows when they are copied out as by im2col, for a result of shape `to`:
    /// `[images * channels, window elements, window positions]`.
    fn unfolded(&self, to: &[usize]) -> [usize; 3] {
        let (stack, rows, columns) = shape::matrices(to);
        [shape::count(stack), self.0.taps(), rows * columns]
    }

    /// Lowers the pooling to a reduction with `op`, over a view whose first axis runs over the
    /// elements of each window.
    fn lower(&self, g: &mut PrimitiveGraph, x: usize, op: ScalarFunction, to: &[usize]) -> usize {
        let (unfolded, stack) = ([&[self.0.taps()], to].concat(), to.len() - 2);
        let i = IndexExpr::axes(&unfolded);
        let tap = i[0].unravel(&self.0.size);
        let (pixel, guards) = self.0.tap(&g.shape(x)[stack..], &tap, &i[stack + 1..]);
        let fill = g.push(PrimitiveKind::Constant(op.identity()), &[], &unfolded, g.working(x));
        let windows = g.padded(x, &unfolded, [&i[1..=stack], &pixel].concat(), guards, fill);
        let reduced = g.reduce(op, windows, 0);
        g.reshape(reduced, to)
    }
}

impl Dependencies for Pooling {
    fn sources(&self, element: &OutputElement<'_>) -> Vec<OperandElement> {
        let pixels = self.0.covered(element.operands[0].shape(), element.index.clone());
        pixels.map(|pixel| element.at(0, &pixel)).collect()
    }

    fn mixed_axes(&self, _: usize, rank: usize) -> MixedAxes<'_> {
        MixedAxes::Axes(rank - 2..rank)
    }

    fn batch_axis(&self, batch: &BatchedOperands<'_>) -> Option<usize> {
        batch.only_first().filter(|&axis| axis + 2 < batch.out_shape.len())
    }
}

/// `shape` as a batch of images with one channel each.
fn planes(shape: &[usize]) -> [usize; 4] {
    let (stack, height, width) = shape::matrices(shape);
    [shape::count(stack), 1, height, width]
}
