//! Operations that only rearrange elements, and so add no rounding error.

mod broadcast;
mod cat;
mod narrow;
mod pad;
mod permute;
mod reshape;

pub(super) use broadcast::Broadcast;
pub(super) use cat::Cat;
pub(crate) use narrow::Narrow;
pub(super) use pad::Pad;
pub(super) use permute::Permute;
pub(super) use reshape::Reshape;

use crate::Element;
use crate::ops::prelude::*;
use crate::tensor::raw;

/// An operation that only rearranges elements. A type that implements this trait gets [`Operation`]
/// for free: the eager result, the rounding rule and the dependencies all follow from its
/// [`Rearrangement`]. `narrow.rs` is a short example.
pub(crate) trait ViewOperation: Rearrangement + Copy {
    /// The name of the `Expr` method that creates the operation.
    const NAME: &'static str;
    /// Whether the elements keep their row-major order, so that nothing has to be copied.
    const KEEPS_ORDER: bool = false;

    /// Checks the operands' shapes and returns the result's shape. There is at least one operand,
    /// and all have the result's dtype.
    fn shape(&self, typing: &TypeCheck<'_>) -> Result<Vec<usize>>;

    /// The result's batch axis, or `None` if batch items are mixed. See
    /// [`Dependencies::batch_axis`].
    fn moved_batch_axis(&self, batch: &BatchedOperands<'_>) -> Option<usize>;

    /// Decomposes the operation into primitives. See [`Operation::lower`].
    fn in_primitives(&self, g: &mut PrimitiveGraph, operands: &[usize], to: &TensorType) -> usize;

    /// Adds one operand's gradient to the graph. See [`Operation::gradient`].
    fn gradient(&self, step: &GradientStep<'_>) -> Expr;

    /// The bugs that kernels are known to have here. See [`Operation::faults`].
    fn faults(&self, _: FaultSite<'_>) -> Vec<Fault> {
        vec![]
    }

    /// The result of a kernel that has one of the bugs from [`faults`](Self::faults). See
    /// [`Operation::with_fault`].
    fn with_fault(&self, _: &FaultyStep<'_>) -> Option<Vec<f64>> {
        None
    }

    /// The value of result elements that come from no operand, if the operation has such elements.
    fn padding(&self) -> Option<f64> {
        None
    }
}

impl<V: ViewOperation> Operation for V {
    fn info(&self) -> OpInfo {
        OpInfo { name: V::NAME, class: OpClass::Move, singularity: Singularity::Smooth }
    }

    fn result_type(&self, typing: &TypeCheck<'_>) -> Result<TensorType> {
        let Some(first) = typing.operands.first() else { bail!("it has no operand") };
        same_dtype(typing.operands)?;
        Ok(first.with_shape(self.shape(typing)?))
    }

    fn dependencies(&self, _: &TensorType) -> Box<dyn Dependencies + '_> {
        Box::new(*self)
    }

    fn eager(&self, call: &EagerStep<'_>) -> Result<HostTensor> {
        let (to, fill) = (&call.out.shape, self.padding().unwrap_or(0.0));
        if V::KEEPS_ORDER {
            return Ok(raw::reshape(call.operands[0], to));
        }
        computed!(call, |x| self.apply(x, to, Element::from_f64(fill)))
    }

    fn rounding(&self, step: &ExactStep<'_>, operands: Vec<Arc<Estimate>>) -> Result<Estimate> {
        let (to, fill) = (&step.out.shape, self.padding().unwrap_or(0.0));
        if V::KEEPS_ORDER {
            let [x] = array(operands);
            return Ok(Estimate::owned(x).reshaped(to));
        }
        let operands: Vec<&Estimate> = operands.iter().map(|x| &**x).collect();
        Ok(Estimate::rearranged(&operands, self, to, fill))
    }

    fn lower_bound(&self, operands: &[Arc<Estimate>], _: &TensorType) -> Option<f64> {
        let padding = self.padding().unwrap_or(f64::INFINITY);
        operands.iter().try_fold(padding, |lowest, x| Some(lowest.min(x.origin.lower_bound?)))
    }

    fn lower(&self, g: &mut PrimitiveGraph, operands: &[usize], to: &TensorType) -> Result<usize> {
        Ok(self.in_primitives(g, operands, to))
    }

    fn gradient(&self, step: &GradientStep<'_>) -> Option<Expr> {
        Some(ViewOperation::gradient(self, step))
    }

    fn faults(&self, site: FaultSite<'_>) -> Vec<Fault> {
        ViewOperation::faults(self, site)
    }

    fn with_fault(&self, step: &FaultyStep<'_>) -> Option<Vec<f64>> {
        ViewOperation::with_fault(self, step)
    }
}

impl<V: ViewOperation> Dependencies for V {
    fn sources(&self, element: &OutputElement<'_>) -> Vec<OperandElement> {
        // Label each operand element with its own position, and see which label is moved to
        // `element`.
        let label = |(slot, x): (usize, &&HostTensor)| -> Vec<_> {
            (0..x.len()).map(|flat| Some((slot, flat))).collect()
        };
        let labels: Vec<_> = element.operands.iter().enumerate().map(label).collect();
        let shapes = element.operands.iter().map(|x| x.shape());
        let operands: Vec<_> = labels.iter().map(Vec::as_slice).zip(shapes).collect();
        let flat = shape::ravel(&element.index, &shape::strides(element.shape));
        Vec::from_iter(self.apply(&operands, element.shape, None)[flat])
    }

    fn mixed_axes(&self, _: usize, _: usize) -> MixedAxes<'_> {
        MixedAxes::Moved(Box::new(|labels, to, fill| self.apply(labels, to, fill)))
    }

    fn batch_axis(&self, batch: &BatchedOperands<'_>) -> Option<usize> {
        self.moved_batch_axis(batch)
    }
}
