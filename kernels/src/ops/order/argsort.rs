//! The positions of each line's elements in sorted order. Among ties any order is right.

use super::Order;
use crate::ops::lines::positions_along;
use crate::ops::operation::{About, Call, Operation, Step, array};
use crate::ops::reads::{Along, Reads};
use crate::ops::typing::Typing;
use crate::ops::{Class, Edge, Type};
use crate::primitives::Graph;
use crate::rounding::jumps::Jumps;
use crate::rounding::{Estimate, REACH};
use crate::tensor::shape;
use crate::{DType, HostTensor, Result};
use std::collections::VecDeque;
use std::sync::Arc;

/// No search follows a tie of more sides than this, so the rest are not listed.
const MAX_RIVALS: usize = 512;

/// A search tries every order of this many rivals.
const FEW_RIVALS: usize = 5;

pub(crate) struct Argsort(pub Order);

impl Operation for Argsort {
    fn about(&self) -> About {
        About { name: self.0.name(), class: Class::Combination, edge: Edge::Choice }
    }

    fn result(&self, typing: &Typing<'_>) -> Result<Type> {
        Ok(Type { dtype: DType::I64, ..self.0.kept(typing)? })
    }

    fn reads(&self, _: &Type) -> Box<dyn Reads + '_> {
        Box::new(Along(self.0.axis))
    }

    fn value(&self, call: &Call<'_>) -> Result<HostTensor> {
        let (x, to) = (call.operands[0], &call.to.shape);
        let picks = self.0.picks(&x.to_f64_vec(), x.shape(), to).into_iter();
        Ok(HostTensor::from_vec(
            picks.map(|flat| self.0.position(flat, x.shape()) as i64).collect(),
            to,
        ))
    }

    fn rounding(&self, step: &Step<'_>, operands: Vec<Arc<Estimate>>) -> Result<Estimate> {
        let ([x], to) = (array(operands), &step.to.shape);
        let mut out = Jumps::new(vec![0.0; shape::count(to)]);
        for (sorted, ranks) in
            self.0.lines(&x.value, &x.shape).zip(positions_along(to, self.0.axis))
        {
            let line = Line { x: &x, order: self.0, sorted, ranks };
            match step.shown {
                Some(shown) => line.as_shown(shown, &mut out),
                None => line.as_chosen(step, &mut out),
            }
        }
        Ok(out.finish(to, step.precision))
    }

    fn floor(&self, _: &[Arc<Estimate>], _: &Type) -> Option<f64> {
        Some(0.0)
    }

    fn lower(&self, g: &mut Graph, operands: &[usize], to: &Type) -> Result<usize> {
        Ok(self.0.in_primitives(g, operands[0], &to.shape))
    }
}

/// One line. Rank after rank goes to the first element that is left, or to one that is tied with it.
struct Line<'a> {
    x: &'a Estimate,
    order: Order,
    /// The row-major positions of its elements in exact's order, and those of its results.
    sorted: Vec<usize>,
    ranks: Vec<usize>,
}

impl Line<'_> {
    fn id(&self, flat: usize) -> usize {
        self.order.position(flat, &self.x.shape)
    }

    fn are_tied(&self, a: usize, b: usize) -> bool {
        let (a, b) = (self.x.point(a), self.x.point(b));
        self.order.compare(a.value, b.value).is_eq() || a.is_tied_with(b)
    }

    /// In a kernel's own order, as far as that is a right one.
    fn as_shown(&self, shown: &[f64], out: &mut Jumps) {
        let mut left = vec![None; self.sorted.len()];
        self.sorted.iter().for_each(|&flat| left[self.id(flat)] = Some(flat));
        let mut first = 0;
        for &rank in &self.ranks {
            while left[self.id(self.sorted[first])].is_none() {
                first += 1;
            }
            let (best, own) =
                (self.sorted[first], shown.get(rank).and_then(|&id| *left.get(id as usize)?));
            let id = self.id(own.filter(|&own| self.are_tied(best, own)).unwrap_or(best));
            (out.value[rank], left[id]) = (id as f64, None);
        }
    }

    /// The place in `left` that each side of the next rank's tie stands for. Among many rivals a search moves one rank
    /// at a time, so a side has to mean the same element whatever earlier ranks take: the first is the rank's own in
    /// exact's order. That of a taken one means the first rival.
    fn sides(&self, rivals: &[usize], left: &VecDeque<usize>, taken: &[usize]) -> Vec<usize> {
        if rivals.len() <= FEW_RIVALS {
            return rivals.to_vec();
        }
        let gone =
            taken.iter().rev().take(MAX_RIVALS).filter(|&&flat| self.are_tied(left[0], flat));
        let mut all = Vec::from_iter(
            gone.map(|&flat| (flat, 0)).chain(rivals.iter().map(|&place| (left[place], place))),
        );
        let (own, value) = (self.sorted[taken.len()], |flat: usize| self.x.value[flat]);
        all.sort_by(|&(a, _), &(b, _)| {
            (a != own).cmp(&(b != own)).then(self.order.compare(value(a), value(b))).then(a.cmp(&b))
        });
        all.into_iter().map(|(_, place)| place).collect()
    }

    /// In the order that a search asks for.
    fn as_chosen(&self, step: &Step<'_>, out: &mut Jumps) {
        let widest = self.sorted.iter().map(|&flat| self.x.deviation(flat)).fold(0.0, f64::max);
        let (mut left, mut taken) = (VecDeque::from(self.sorted.clone()), vec![]);
        // The ranks that earlier ties bear on, those of them that are in doubt, and the ids which these may have.
        let (mut tied_until, mut doubted_until, mut ids) = (0, 0, [usize::MAX, 0]);
        for (at, &rank) in self.ranks.iter().enumerate() {
            let best = left[0];
            let is_near = |&place: &usize| {
                let gap = (self.x.value[left[place]] - self.x.value[best]).abs();
                gap <= 2.0 * REACH * widest || self.are_tied(best, left[place])
            };
            let near = (0..left.len().min(MAX_RIVALS)).take_while(is_near);
            let rivals: Vec<usize> =
                near.filter(|&place| self.are_tied(best, left[place])).collect();
            let end = self.ranks.len().min(at + 1 + rivals[rivals.len() - 1]);
            let (sides, mut side) = (self.sides(&rivals, &left, &taken), Some(0));
            if rivals.len() > 1 {
                let moved = [rank]
                    .into_iter()
                    .chain(self.ranks[tied_until.clamp(at + 1, end)..end].iter().copied());
                side = (step.choose)(&moved.collect::<Vec<_>>(), sides.len());
                tied_until = tied_until.max(end);
            }
            if side.is_none() {
                let unlisted = (rivals.len() == MAX_RIVALS).then_some([0, self.sorted.len() - 1]);
                let all = rivals
                    .iter()
                    .map(|&place| self.id(left[place]))
                    .chain(unlisted.into_iter().flatten());
                let start = if at < doubted_until { ids } else { [usize::MAX, 0] };
                ids = all.fold(start, |[low, high], id| [low.min(id), high.max(id)]);
                doubted_until = doubted_until.max(end);
            }
            let chosen = left.remove(sides[side.unwrap_or(0)]).expect("a rival is left");
            let id = self.id(chosen);
            taken.push(chosen);
            out.value[rank] = id as f64;
            if at < doubted_until {
                out.doubt(rank, id.abs_diff(ids[0]).max(id.abs_diff(ids[1])) as f64);
            }
        }
    }
}
