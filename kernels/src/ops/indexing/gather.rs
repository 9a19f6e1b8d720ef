//! One element of a line for each index.

use super::{check_places, jump_to, places, reached};
use crate::ops::operation::{About, Call, Operation, Step, array, computed};
use crate::ops::reads::{Batch, Mixing, Reads, Source, Spot};
use crate::ops::typing::Typing;
use crate::ops::{Class, Edge, Type};
use crate::primitives::index::{Atom, Index};
use crate::primitives::{Graph, Kind};
use crate::rounding::Estimate;
use crate::rounding::jumps::with_jumps;
use crate::tensor::movement::{Move, Operand};
use crate::tensor::real::Real;
use crate::tensor::shape;
use crate::{HostTensor, Result};
use std::rc::Rc;
use std::sync::Arc;

#[derive(Clone, Copy)]
pub(crate) struct Gather {
    pub axis: usize,
}

impl Operation for Gather {
    fn about(&self) -> About {
        About { name: "gather", class: Class::Move, edge: Edge::Jump }
    }

    fn result(&self, typing: &Typing<'_>) -> Result<Type> {
        let [x, ids] = typing.exactly()?;
        check_places(x, ids, self.axis)?;
        Ok(x.with_shape(ids.shape.clone()))
    }

    fn reads(&self, _: &Type) -> Box<dyn Reads + '_> {
        Box::new(*self)
    }

    fn value(&self, call: &Call<'_>) -> Result<HostTensor> {
        let (x, ids) = (call.operands[0], call.operands[1]);
        let places = places(&ids.to_f64_vec(), ids.shape(), x.shape(), self.axis)?;
        computed!(call, |x| Picks(&places).apply(&x[..1], &call.to.shape, Real::ZERO))
    }

    fn rounding(&self, step: &Step<'_>, operands: Vec<Arc<Estimate>>) -> Result<Estimate> {
        let [x, ids] = array(operands);
        let places = places(&ids.value, &ids.shape, &x.shape, self.axis)?;
        let out = Estimate::rearranged(&[&x], &Picks(&places), &step.to.shape, 0.0);
        if ids.is_exact() {
            return Ok(out);
        }
        let (_, len, inner) = shape::around(&x.shape, self.axis);
        let jump = |flat: usize| {
            let first = places[flat] - ids.value[flat] as usize * inner;
            let rivals = reached(&ids, flat, len).filter(|_| ids.deviation(flat) > 0.0);
            rivals
                .map(|rival| jump_to(&x, first + rival * inner, out.value[flat]))
                .fold(0.0, f64::max)
        };
        let jumps = (0..places.len()).map(jump).collect();
        Ok(with_jumps(out, jumps, step.precision))
    }

    fn floor(&self, operands: &[Arc<Estimate>], _: &Type) -> Option<f64> {
        operands[0].traits.floor
    }

    fn lower(&self, g: &mut Graph, operands: &[usize], _: &Type) -> Result<usize> {
        Ok(gathered(g, operands[0], operands[1], self.axis))
    }
}

impl Reads for Gather {
    fn sources(&self, element: &Spot<'_>) -> Vec<Source> {
        let id = element.at(1, &element.index);
        let position = element.value(id) as usize;
        vec![element.at(0, &shape::with_size(&element.index, self.axis, position)), id]
    }

    fn mixing(&self, slot: usize, _: usize) -> Mixing<'_> {
        if slot == 0 { Mixing::Axes(self.axis..self.axis + 1) } else { Mixing::NONE }
    }

    fn batch_axis(&self, batch: &Batch<'_>) -> Option<usize> {
        match batch.operands[0].1 {
            None => batch.operands[1].1,
            Some(axis) => batch.aligned().filter(|_| axis != self.axis),
        }
    }
}

/// The elements at these row-major positions, counted through one operand after another.
pub(crate) struct Picks<'a>(pub &'a [usize]);

impl Move for Picks<'_> {
    fn apply<T: Copy>(&self, operands: &[Operand<'_, T>], _: &[usize], _: T) -> Vec<T> {
        let first = operands[0].0;
        let pick = |&at: &usize| *first.get(at).unwrap_or_else(|| &operands[1].0[at - first.len()]);
        self.0.iter().map(pick).collect()
    }
}

/// In primitives, for `ids` that are stored as `i64`.
pub(crate) fn gathered(g: &mut Graph, x: usize, ids: usize, axis: usize) -> usize {
    let to = g.shape(ids);
    let mut index = Index::axes(&to);
    let (len, bound) = (shape::count(&to) as i64, g.nodes[x].shape[axis] as i64);
    index[axis] =
        Atom::Lookup { source: ids, at: Rc::new(Index::ravel(&index, &to)), len, bound }.into();
    g.push(Kind::View { index, guards: vec![] }, &[x, ids], &to, g.nodes[x].dtype)
}
