//! An input of the graph.

use crate::ops::operation::{About, Call, Operation, Step};
use crate::ops::reads::{Aligned, Reads};
use crate::ops::typing::Typing;
use crate::ops::{Class, Edge, Type};
use crate::primitives::{Graph, Kind};
use crate::rounding::Estimate;
use crate::rounding::local::Local;
use crate::rounding::samples::pointwise::map;
use crate::tensor::raw;
use crate::{HostTensor, Result};
use std::sync::Arc;

/// The one at this position.
pub(crate) struct Input(pub usize);

impl Operation for Input {
    fn about(&self) -> About {
        About { name: "input", class: Class::Input, edge: Edge::Smooth }
    }

    fn result(&self, typing: &Typing<'_>) -> Result<Type> {
        let [] = typing.exactly()?;
        typing.stated().cloned()
    }

    fn reads(&self, _: &Type) -> Box<dyn Reads + '_> {
        Box::new(Aligned)
    }

    fn value(&self, call: &Call<'_>) -> Result<HostTensor> {
        Ok(raw::dense(&call.inputs[self.0]))
    }

    fn rounding(&self, step: &Step<'_>, _: Vec<Arc<Estimate>>) -> Result<Estimate> {
        let tensor = &step.inputs[self.0];
        let input =
            Estimate::exact(tensor.shape(), raw::widened(tensor, step.precision.sampler.threads));
        // Whole numbers are masks or counts, which a narrower type holds too.
        let is_held = |&x: &f64| x.fract() == 0.0 && step.precision.store.holds(x);
        if step.precision.dtype != tensor.dtype() && !input.value.iter().all(is_held) {
            return Ok(map([Arc::new(input)], step.precision, |[x], precision| {
                let is_kept = x.value == 0.0 || !x.value.is_finite();
                Local::new(x.value, [0.0]).plus(if is_kept {
                    0.0
                } else {
                    precision.store.variance(x.value)
                })
            }));
        }
        if !step.precision.store.flushes() {
            return Ok(input);
        }
        // A subnormal value is lost whole or not at all, which is half of it on average.
        Ok(map([Arc::new(input)], step.precision, |[x], precision| {
            let lost = precision.store.flushed(x.value);
            Local::new(x.value, [0.0]).plus(lost * lost / 2.0).drifting(-lost / 2.0)
        }))
    }

    fn floor(&self, _: &[Arc<Estimate>], _: &Type) -> Option<f64> {
        None
    }

    fn lower(&self, g: &mut Graph, _: &[usize], to: &Type) -> Result<usize> {
        Ok(g.push(Kind::Input(self.0), &[], &to.shape, to.dtype))
    }
}
