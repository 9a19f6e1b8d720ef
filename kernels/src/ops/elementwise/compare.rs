//! Comparisons.

use super::zip;
use crate::named::named;
use crate::ops::lines::{contenders, positions_along};
use crate::ops::operation::{About, Call, Operation, Step, computed};
use crate::ops::reads::{Aligned, Reads};
use crate::ops::typing::{Typing, broadcast, same_dtype};
use crate::ops::{Binary, Class, Edge, Type};
use crate::primitives::{Function, Graph};
use crate::rounding::Estimate;
use crate::rounding::jumps::Jumps;
use crate::rounding::local::Point;
use crate::rounding::samples::Broadcast;
use crate::tensor::real::Real;
use crate::tensor::shape;
use crate::{DType, HostTensor, Result};
use std::sync::Arc;

/// With more contenders than this, their subsets are too many to list.
const FEW_CONTENDERS: usize = 4;

named! {
    /// A comparison. With a NaN operand only `Ne` holds.
    Compare {
        Eq "eq" "`a == b`",
        Ne "ne" "`a != b`",
        Lt "lt" "`a < b`",
        Le "le" "`a <= b`",
        Gt "gt" "`a > b`",
        Ge "ge" "`a >= b`",
    }
}

/// The operand of a comparison that is the extreme of each line of a tensor, as in `x >= max(x)`. It is
/// not just near one of those elements, but that very value.
#[derive(Clone, Copy)]
pub(crate) struct Extreme {
    pub slot: usize,
    pub axis: usize,
    pub pick: Binary,
}

impl Operation for Compare {
    fn about(&self) -> About {
        About { name: self.name(), class: Class::Elementwise, edge: Edge::Jump }
    }

    fn result(&self, typing: &Typing<'_>) -> Result<Type> {
        let operands = typing.exactly::<2>()?;
        same_dtype(&operands)?;
        Ok(Type { shape: broadcast(&operands)?, dtype: DType::Bool })
    }

    fn reads(&self, _: &Type) -> Box<dyn Reads + '_> {
        Box::new(Aligned)
    }

    fn value(&self, call: &Call<'_>) -> Result<HostTensor> {
        computed!(call, |x| zip([x[0], x[1]], &call.to.shape, |a, b| self.of(a, b)))
    }

    fn rounding(&self, step: &Step<'_>, operands: Vec<Arc<Estimate>>) -> Result<Estimate> {
        let to = &step.to.shape;
        let places = [0, 1].map(|slot| Broadcast::new(&operands[slot].shape, to));
        let points = |flat: usize| [0, 1].map(|slot| operands[slot].point(places[slot].at(flat)));
        let exactly = |[a, b]: [Point; 2]| self.of(a.value, b.value);
        let mut out = Jumps::new((0..shape::count(to)).map(points).map(exactly).collect());

        let is_settled = match step.setting.extreme {
            Some(extreme) => self.with_extreme(extreme, &operands[2], &points, &mut out),
            None => vec![false; out.value.len()],
        };
        let is_itself = Arc::ptr_eq(&operands[0], &operands[1]);
        for flat in (0..out.value.len()).filter(|&flat| !is_settled[flat]) {
            let [a, b] = points(flat);
            if a.is_tied_with(b) && (!is_itself || a.variance == f64::INFINITY) {
                out.tie(flat, [1.0 - out.value[flat]].into_iter());
            }
        }
        Ok(out.finish(to, step.precision))
    }

    fn floor(&self, _: &[Arc<Estimate>], _: &Type) -> Option<f64> {
        None
    }

    fn lower(&self, g: &mut Graph, operands: &[usize], _: &Type) -> Result<usize> {
        let (a, b) = (operands[0], operands[1]);
        let mask = match self {
            Self::Eq => g.map(Function::Eq, &[a, b]),
            Self::Ne => g.map(Function::Ne, &[a, b]),
            Self::Lt => g.map(Function::Lt, &[a, b]),
            Self::Le => g.map(Function::Le, &[a, b]),
            Self::Gt => g.map(Function::Lt, &[b, a]),
            Self::Ge => g.map(Function::Le, &[b, a]),
        };
        Ok(g.convert(mask, DType::Bool))
    }
}

impl Compare {
    /// 1 where it holds, and else 0.
    #[inline(always)]
    fn of<T: Real>(self, a: T, b: T) -> T {
        let holds = match self {
            Self::Eq => a == b,
            Self::Ne => a != b,
            Self::Lt => a < b,
            Self::Le => a <= b,
            Self::Gt => a > b,
            Self::Ge => a >= b,
        };
        if holds { T::ONE } else { T::ZERO }
    }

    /// Ties together the elements of each of `lines` that may be its extreme, and returns which those are.
    fn with_extreme(
        self,
        Extreme { slot, axis, pick }: Extreme,
        lines: &Estimate,
        points: &dyn Fn(usize) -> [Point; 2],
        out: &mut Jumps,
    ) -> Vec<bool> {
        // What the comparison gives for an element that is the extreme, and for one that falls short of it.
        let is_first_less = (pick == Binary::Maximum) == (slot == 1);
        let short = if is_first_less { self.of(0.0, 1.0) } else { self.of(1.0, 0.0) };
        let sides = [self.of(0.0, 0.0), short];

        let mut is_settled = vec![false; out.value.len()];
        for line in positions_along(&lines.shape, axis) {
            let flats: Vec<usize> =
                contenders(lines, &line, pick).into_iter().map(|place| line[place]).collect();
            let best = lines.value[flats[0]];
            let is_copy = |&flat: &usize| {
                let both = points(flat);
                both[slot].value == best
                    && both[1 - slot].value == lines.value[flat]
                    && both[slot].variance.is_finite()
            };
            if flats.len() <= FEW_CONTENDERS && best.is_finite() && flats.iter().all(is_copy) {
                flats.iter().for_each(|&flat| is_settled[flat] = true);
                some_are_extreme(out, &flats, sides);
            }
        }
        is_settled
    }
}

/// Any of the contenders at `flats` may round to the extreme, and at least one does.
fn some_are_extreme(out: &mut Jumps, flats: &[usize], [is_extreme, falls_short]: [f64; 2]) {
    let own: Vec<f64> = flats.iter().map(|&flat| out.value[flat]).collect();
    let of_subset = |subset: usize| -> Vec<f64> {
        (0..flats.len())
            .map(|at| if subset >> at & 1 == 1 { is_extreme } else { falls_short })
            .collect()
    };
    let others: Vec<_> = (1..1 << flats.len()).map(of_subset).filter(|way| *way != own).collect();
    if !others.is_empty() {
        out.tie_together(flats, &[vec![own], others].concat());
    }
}
