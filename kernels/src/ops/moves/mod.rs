//! Operations that move elements and compute nothing.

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

use super::operation::{About, Call, Operation, Step, array, computed};
use super::reads::{Batch, Mixing, Reads, Source, Spot};
use super::typing::{Typing, same_dtype};
use super::{Class, Edge, Type};
use crate::primitives::Graph;
use crate::rounding::Estimate;
use crate::tensor::movement::Move;
use crate::tensor::{raw, shape};
use crate::{Element, HostTensor, Result, bail};
use std::sync::Arc;

/// An operation that is just a [`Move`]. Its value, its rounding and what it reads follow from that.
pub(crate) trait View: Move + Copy {
    const NAME: &'static str;
    /// Whether the elements stay in their order, so that nothing has to be copied.
    const KEEPS_ORDER: bool = false;

    /// The shape rule. The first operand exists, and the result has its dtype.
    fn shape(&self, typing: &Typing<'_>) -> Result<Vec<usize>>;

    /// As [`Reads::batch_axis`].
    fn samples_along(&self, batch: &Batch<'_>) -> Option<usize>;

    /// As [`Operation::lower`].
    fn in_primitives(&self, g: &mut Graph, operands: &[usize], to: &Type) -> usize;

    /// The value of the elements that no operand gives, if there are any.
    fn padding(&self) -> Option<f64> {
        None
    }
}

impl<V: View> Operation for V {
    fn about(&self) -> About {
        About { name: V::NAME, class: Class::Move, edge: Edge::Smooth }
    }

    fn result(&self, typing: &Typing<'_>) -> Result<Type> {
        let Some(first) = typing.operands.first() else { bail!("it has no operand") };
        same_dtype(typing.operands)?;
        Ok(first.with_shape(self.shape(typing)?))
    }

    fn reads(&self, _: &Type) -> Box<dyn Reads + '_> {
        Box::new(*self)
    }

    fn value(&self, call: &Call<'_>) -> Result<HostTensor> {
        let (to, fill) = (&call.to.shape, self.padding().unwrap_or(0.0));
        if V::KEEPS_ORDER {
            return Ok(raw::reshape(call.operands[0], to));
        }
        computed!(call, |x| self.apply(x, to, Element::from_f64(fill)))
    }

    fn rounding(&self, step: &Step<'_>, operands: Vec<Arc<Estimate>>) -> Result<Estimate> {
        let (to, fill) = (&step.to.shape, self.padding().unwrap_or(0.0));
        if V::KEEPS_ORDER {
            let [x] = array(operands);
            return Ok(Estimate::owned(x).reshaped(to));
        }
        let operands: Vec<&Estimate> = operands.iter().map(|x| &**x).collect();
        Ok(Estimate::rearranged(&operands, self, to, fill))
    }

    fn floor(&self, operands: &[Arc<Estimate>], _: &Type) -> Option<f64> {
        let mut floors = operands.iter().map(|x| x.traits.floor);
        floors.try_fold(self.padding().unwrap_or(f64::INFINITY), |lowest, floor| {
            Some(lowest.min(floor?))
        })
    }

    fn lower(&self, g: &mut Graph, operands: &[usize], to: &Type) -> Result<usize> {
        Ok(self.in_primitives(g, operands, to))
    }
}

impl<V: View> Reads for V {
    fn sources(&self, element: &Spot<'_>) -> Vec<Source> {
        let label = |(slot, x): (usize, &&HostTensor)| -> Vec<_> {
            (0..x.len()).map(|flat| Some((slot, flat))).collect()
        };
        let labels: Vec<_> = element.operands.iter().enumerate().map(label).collect();
        let shapes = element.operands.iter().map(|x| x.shape());
        let operands: Vec<_> = labels.iter().map(Vec::as_slice).zip(shapes).collect();
        let flat = shape::ravel(&element.index, &shape::strides(element.to));
        Vec::from_iter(self.apply(&operands, element.to, None)[flat])
    }

    fn mixing(&self, _: usize, _: usize) -> Mixing<'_> {
        Mixing::Moved(Box::new(|labels, to, fill| self.apply(labels, to, fill)))
    }

    fn batch_axis(&self, batch: &Batch<'_>) -> Option<usize> {
        self.samples_along(batch)
    }
}
