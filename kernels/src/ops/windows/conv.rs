//! `conv2d` and `conv1d`, as a batched matrix product of the filters and the image's patches
//! (im2col).

use super::{Sides, Window, transforms};
use crate::ops::prelude::*;
use crate::ops::products::{self, dense, errors};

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
        let window = Window { size: [1; 2], stride: [1; 2], padding: [0; 2], dilation: [1; 2] };
        Self { window, groups: 1 }
    }

    /// Sets the step between positions of the filter.
    pub fn stride(mut self, stride: impl Into<Sides>) -> Self {
        self.window.stride = stride.into().0;
        self
    }

    /// Sets the number of zeros that are added on each side of the input.
    pub fn padding(mut self, padding: impl Into<Sides>) -> Self {
        self.window.padding = padding.into().0;
        self
    }

    /// Sets the step between the filter's elements.
    pub fn dilation(mut self, dilation: impl Into<Sides>) -> Self {
        self.window.dilation = dilation.into().0;
        self
    }

    /// Splits the input and output channels into this many groups, which are convolved separately.
    pub fn groups(self, groups: usize) -> Self {
        Self { groups, ..self }
    }
}

impl Expr {
    /// Convolves an input of shape `[batch, channels, height, width]` with a weight of shape
    /// `[out, channels / groups, height, width]`, and adds an optional bias of shape `[out]`. The
    /// input's batch axis may be left out.
    #[track_caller]
    pub fn conv2d(self, weight: Self, bias: impl Into<Option<Self>>, options: Conv) -> Self {
        if self.shape().len() == 3 {
            return self.unsqueeze(0).conv2d(weight, bias, options).squeeze(0);
        }
        let size = weight.shape().last_chunk().copied().unwrap_or_default();
        let (window, groups) = (Window { size, ..options.window }, options.groups);
        let (op, bias) = (Op::Conv2d { window, groups }, bias.into());
        if let Some(product) = products::integers::product(&op, self, weight, bias) {
            return product;
        }
        let operands = floats([Some(self), Some(weight), bias]);
        operands[0].apply(op, &operands[1..])
    }

    /// Convolves an input of shape `[batch, channels, length]` with a weight of shape
    /// `[out, channels / groups, length]`, and adds an optional bias of shape `[out]`. The input's
    /// batch axis may be left out.
    #[track_caller]
    pub fn conv1d(self, weight: Self, bias: impl Into<Option<Self>>, options: Conv) -> Self {
        let (input, filter) = (self.shape(), weight.shape());
        let Window { stride, padding, dilation, .. } = options.window;
        assert!(
            matches!(input.len(), 2 | 3) && filter.len() == 3,
            "conv1d: an input of shape {input:?} and a weight of shape {filter:?} do not both have channels and a length"
        );
        let options =
            options.stride([1, stride[1]]).padding([0, padding[1]]).dilation([1, dilation[1]]);
        self.unsqueeze(-2).conv2d(weight.unsqueeze(-2), bias, options).squeeze(-2)
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Conv2d {
    pub window: Window,
    pub groups: usize,
}

impl Operation for Conv2d {
    fn info(&self) -> OpInfo {
        OpInfo { name: "conv2d", class: OpClass::Combination, singularity: Singularity::Smooth }
    }

    fn result_type(&self, typing: &TypeCheck<'_>) -> Result<TensorType> {
        let (&[x, weight] | &[x, weight, _]) = typing.operands else {
            bail!("its number of operands is {}, not 2 or 3", typing.operands.len());
        };
        let (image, filter, groups) = (&x.shape, &weight.shape, self.groups);
        let fits = image.len() == 4
            && filter.len() == 4
            && filter[2..] == self.window.size
            && groups > 0
            && Some(image[1]) == filter[1].checked_mul(groups)
            && filter[0].is_multiple_of(groups);
        ensure!(
            fits,
            "an input of shape {image:?} and a weight of shape {filter:?} do not fit with groups = {groups}"
        );
        if let Some(TensorType { shape: bias, .. }) = typing.operands.get(2) {
            let fits = *bias == filter[..1];
            ensure!(fits, "a bias of shape {bias:?} does not fit a weight of shape {filter:?}");
        }
        same_dtype(typing.operands)?;
        Ok(x.float()?.with_shape(shape::with_size(&self.window.slide(image)?, 1, filter[0])))
    }

    fn dependencies(&self, _: &TensorType) -> Box<dyn Dependencies + '_> {
        Box::new(*self)
    }

    fn eager(&self, call: &EagerStep<'_>) -> Result<HostTensor> {
        computed!(call, |x| self.eager(x, &call.out.shape))
    }

    fn rounding(&self, step: &ExactStep<'_>, mut operands: Vec<Arc<Estimate>>) -> Result<Estimate> {
        let reshaped = |x: Arc<Estimate>, to: &[usize]| Arc::new(Estimate::owned(x).reshaped(to));
        let (to, precision, window) = (&step.out.shape, step.precision, &self.window);
        let bias = operands.split_off(2).pop();
        let [x, weight] = array(operands);
        let transform_errors = transforms::variances(*self, [&x, &weight], to, precision);
        let shapes = self.shapes(&weight.shape, to);
        let patches = match (window.size, window.stride, window.padding) {
            ([1, 1], [1, 1], [0, 0]) => reshaped(x, &shapes.patches),
            _ => Arc::new(Estimate::rearranged(&[&x], window, &shapes.patches, 0.0)),
        };
        let factors = [reshaped(weight, &shapes.filters), patches];
        let sums = |precision: &NodePrecision| {
            let Some(variances) = transform_errors else {
                return errors::matmul(factors, precision).reshaped(to);
            };
            let direct = errors::matmul(factors, &precision.earlier()).reshaped(to);
            pointwise!([direct, variances].map(Arc::new), precision, |[y, variance], _| {
                LocalError::new(y.value, [1.0, 0.0]).plus(variance.value)
            })
        };
        let Some(bias) = bias else { return Ok(sums(precision)) };
        // A kernel may round the result to 16 bits before it adds the bias, as cuDNN does.
        let sums = sums(&precision.earlier());
        Ok(Binary::Add.errors([Arc::new(sums), reshaped(bias, &[to[1], 1, 1])], precision))
    }

    fn lower(&self, g: &mut PrimitiveGraph, operands: &[usize], to: &TensorType) -> Result<usize> {
        let y = self.lower_product(g, operands, to);
        let Some(&bias) = operands.get(2) else { return Ok(y) };
        let bias = g.reshape(bias, &[to.shape[1], 1, 1]);
        Ok(g.map(ScalarFunction::Add, &[y, bias]))
    }

    fn gradient(&self, step: &GradientStep<'_>) -> Option<Expr> {
        let GradientStep { slot, operands, x, dy, .. } = *step;
        Some(match slot {
            0 => self.image_gradient(dy, operands[1], &x.shape()),
            1 => self.weight_gradient(dy, operands[0]),
            _ => dy.summed_to(&[x.dim(0), 1, 1]).reshape(x.shape()),
        })
    }

    fn sums(&self, shapes: &[&[usize]]) -> Option<Sums> {
        Some(Sums::OfProducts(shape::count(&shapes[1][1..])))
    }

    fn faults(&self, site: FaultSite<'_>) -> Vec<Fault> {
        [&[Fault::Scale(1.0)], site.tf32_faults()].concat()
    }
}

impl Dependencies for Conv2d {
    fn sources(&self, element: &OutputElement<'_>) -> Vec<OperandElement> {
        let (image, filter) = (element.operands[0].shape(), element.operands[1].shape());
        let (out, depth) = (element.index[1], shape::count(&filter[1..]));
        let first = out / (element.shape[1] / self.groups) * filter[1];
        let pixels = (first..first + filter[1]).flat_map(|channel| {
            self.window.covered(image, shape::with_size(&element.index, 1, channel))
        });
        let weights = (0..depth).map(|i| (1, out * depth + i));
        let bias = element.operands.get(2).map(|_| (2, out));
        pixels.map(|pixel| element.at(0, &pixel)).chain(weights).chain(bias).collect()
    }

    fn mixed_axes(&self, slot: usize, rank: usize) -> MixedAxes<'_> {
        MixedAxes::Axes(if slot == 0 { 1..rank } else { 0..rank })
    }

    fn batch_axis(&self, batch: &BatchedOperands<'_>) -> Option<usize> {
        batch.only_first().filter(|&axis| axis == 0)
    }
}

/// The operand shapes of the matmul that computes a convolution (im2col). `depth` is the number of
/// elements in one filter, and `positions` the number of output pixels in one channel.
struct ConvShapes {
    /// `[groups, out channels of a group, depth]`
    filters: [usize; 3],
    /// `[batch, groups, depth, positions]`
    patches: [usize; 4],
}

impl Conv2d {
    fn shapes(&self, filter: &[usize], to: &[usize]) -> ConvShapes {
        let (groups, depth) = (self.groups, shape::count(&filter[1..]));
        ConvShapes {
            filters: [groups, to[1] / groups, depth],
            patches: [to[0], groups, depth, to[2] * to[3]],
        }
    }

    fn eager<T: Real>(&self, operands: &[Shaped<'_, T>], to: &[usize]) -> Vec<T> {
        let (weight, shapes) = (operands[1].0, self.shapes(operands[1].1, to));
        let patches = self.window.unfold(operands[0], T::ZERO);
        let y = dense::matmul((weight, &shapes.filters), (&patches, &shapes.patches));
        match operands.get(2) {
            Some(&(bias, _)) => Binary::Add.eval_each([(&y, to), (bias, &[to[1], 1, 1])], to),
            None => y,
        }
    }

    /// Lowers the convolution without its bias. The patches are a view of the image, and so are not
    /// copied.
    fn lower_product(&self, g: &mut PrimitiveGraph, operands: &[usize], to: &TensorType) -> usize {
        let (x, weight) = (operands[0], operands[1]);
        let (image, filter) = (g.shape(x), g.shape(weight));
        if image.contains(&0) {
            return g.push(PrimitiveKind::Constant(0.0), &[], &to.shape, g.working(x));
        }
        let shapes = self.shapes(&filter, &to.shape);
        let i = IndexExpr::axes(&shapes.patches);
        let (within, position) = (i[2].unravel(&filter[1..]), i[3].unravel(&to.shape[2..]));
        let (pixel, guards) = self.window.tap(&image[2..], &within[1..], &position);
        let channel = i[1].clone() * filter[1] as i64 + within[0].clone();
        let index = [vec![i[0].clone(), channel], pixel].concat();
        let patches = g.view(x, &shapes.patches, index, guards);
        let filters = g.reshape(weight, &shapes.filters);
        let grouped = shape::with_size(&shapes.patches, 2, shapes.filters[1]);
        let product = products::in_primitives(g, [filters, patches], &to.with_shape(grouped));
        g.reshape(product, &to.shape)
    }

    /// The gradient of an input of shape `image`. Zeros are inserted between the elements of `dy`
    /// to undo the stride, and the result is convolved with the flipped weight.
    pub(super) fn image_gradient(self, mut dy: Expr, weight: Expr, image: &[usize]) -> Expr {
        let Self { window, groups } = self;
        let (out, within) = (weight.dim(0) / groups, weight.dim(1));
        let [height, width] = window.size;
        let swapped = weight.reshape([groups, out, within, height, width]).transpose(1, 2);
        let filters = swapped.reshape([groups * within, out, height, width]);
        for (side, axis) in [2, 3].into_iter().enumerate() {
            let (stride, padding, len) = (window.stride[side], window.padding[side], dy.dim(axis));
            let reach = (window.size[side] - 1) * window.dilation[side];
            let spread = dy.unsqueeze(axis + 1).pad(axis + 1, 0, stride - 1, 0.0);
            let spread = spread.reshape(shape::with_size(&dy.shape(), side + 2, len * stride));
            dy = spread.pad(axis, reach, reach, 0.0).narrow(axis, padding, image[side + 2] + reach);
        }
        let options = Conv::new().dilation(window.dilation).groups(groups);
        dy.conv2d(filters.flipped(2).flipped(3), None, options)
    }

    /// The gradient of the weight. It is a convolution of `x` with `dy` as the filter, in which the
    /// batch and channel axes are exchanged, and so are stride and dilation.
    fn weight_gradient(self, dy: Expr, x: Expr) -> Expr {
        let Self { window: Window { size, stride, padding, dilation }, groups } = self;
        let (batch, within, height, width) = (x.dim(0), x.dim(1) / groups, x.dim(2), x.dim(3));
        let swapped = x.reshape([batch, groups, within, height, width]).transpose(0, 2);
        let image = swapped.reshape([within, groups * batch, height, width]);
        let options = Conv::new().stride(dilation).dilation(stride).padding(padding).groups(groups);
        let sums = image.conv2d(dy.transpose(0, 1), None, options);
        sums.narrow(2, 0, size[0]).narrow(3, 0, size[1]).transpose(0, 1)
    }
}
