//! Elementwise comparisons, which give masks.
//!
//! Two operands are *tied* if they are so close that rounding may change the outcome. Both outcomes
//! are then correct, and each is a *branch* of the tie.

use super::zip;
use crate::named::named;
use crate::ops::prelude::*;
use crate::ops::typing::broadcast;
use crate::rounding::identity::{Selection, ValueIdentity};
use crate::rounding::jumps::DiscontinuousResult;
use crate::rounding::samples::BroadcastMap;
use crate::tensor::movement;
use std::collections::HashMap;
use std::rc::Rc;

named! {
    /// An elementwise comparison of `a` and `b`. If either is NaN, only `Ne` is true.
    Compare {
        Eq "eq" "`a == b`",
        Ne "ne" "`a != b`",
        Lt "lt" "`a < b`",
        Le "le" "`a <= b`",
        Gt "gt" "`a > b`",
        Ge "ge" "`a >= b`",
    }
}

/// The comparisons of a selected value (a maximum, a minimum or the k-th value of a sort) with the
/// elements that rounding could have selected instead, as in `x >= max(x)`. Each may go either way,
/// but their outcomes depend on one another.
struct SelectionTies {
    selection: Rc<Selection>,
    /// The index of the comparison's operand that holds the selected value: 1 in `x >= max(x)`.
    slot: usize,
    /// Each element that rounding could have selected, with the positions in the resulting mask at
    /// which it is compared with the selected value.
    compared: Vec<(ValueIdentity, Vec<usize>)>,
}

macro_rules! comparisons {
    ($($method:ident $relation:ident $doc:literal)*) => {$(
        #[doc = concat!("Compares elementwise, and returns the mask of `self ", $doc, " other`.")]
        ///
        /// A scalar is first rounded to the dtype of a float tensor.
        #[track_caller]
        pub fn $method(self, other: impl Into<Operand>) -> Self {
            self.compare(Compare::$relation, other.into())
        }
    )*};
}

#[allow(clippy::should_implement_trait, reason = "`eq` gives a mask, as in PyTorch")]
impl Expr {
    comparisons! { eq Eq "==" ne Ne "!=" lt Lt "<" le Le "<=" gt Gt ">" ge Ge ">=" }

    #[track_caller]
    fn compare(self, relation: Compare, other: Operand) -> Self {
        let common = self.common_dtype([self.into(), other]);
        // Integers are compared with a fractional scalar in `f64`, which holds both exactly.
        let needs_f64 = other.tensor().is_none() && common.is_float() && !self.dtype().is_float();
        let dtype = if needs_f64 { DType::F64 } else { common };
        self.to_dtype(dtype).apply(Op::Compare(relation), &[self.rounded(other, dtype)])
    }
}

impl Operation for Compare {
    fn info(&self) -> OpInfo {
        OpInfo { name: self.name(), class: OpClass::Elementwise, singularity: Singularity::Jump }
    }

    fn result_type(&self, typing: &TypeCheck<'_>) -> Result<TensorType> {
        let operands = typing.exactly::<2>()?;
        same_dtype(&operands)?;
        Ok(TensorType { shape: broadcast(&operands)?, dtype: DType::Bool })
    }

    fn dependencies(&self, _: &TensorType) -> Box<dyn Dependencies + '_> {
        Box::new(ReadsAligned)
    }

    fn eager(&self, call: &EagerStep<'_>) -> Result<HostTensor> {
        computed!(call, |x| zip([x[0], x[1]], &call.out.shape, |a, b| self.eval(a, b)))
    }

    fn rounding(&self, step: &ExactStep<'_>, operands: Vec<Arc<Estimate>>) -> Result<Estimate> {
        let to = &step.out.shape;
        let maps = [0, 1].map(|slot| BroadcastMap::new(&operands[slot].shape, to));
        let values = |flat: usize| [0, 1].map(|slot| operands[slot].at(maps[slot].at(flat)));
        let [a, b] = [0, 1].map(|x| movement::expand(&operands[x].value, &operands[x].shape, to));
        let exact = a.iter().zip(&*b).map(|(&a, &b)| self.eval(a, b));
        let mut out = DiscontinuousResult::new(exact.collect());
        let (mut groups, mut numbers) = (vec![], HashMap::new());
        let are_exact = operands.iter().all(|x| x.is_exact());
        for flat in 0..if are_exact { 0 } else { out.value.len() } {
            let pair = values(flat);
            if !pair[0].is_tied_with(pair[1]) {
                continue;
            }
            // Check whether one operand is a maximum, minimum or sorted value for which rounding
            // could have selected the other operand, as in `x >= max(x)`.
            let found = (0..2).find_map(|slot| {
                let selection = step.selections.get(pair[slot])?;
                let candidate = pair[1 - slot].identity();
                let is_candidate = selection.candidates.contains_key(&candidate);
                is_candidate.then_some((slot, selection, candidate))
            });
            let Some((slot, selection, candidate)) = found else {
                out.tie(flat, [1.0 - out.value[flat]].into_iter());
                continue;
            };
            let number = *numbers.entry((Rc::as_ptr(&selection), slot)).or_insert(groups.len());
            if number == groups.len() {
                groups.push(SelectionTies { selection, slot, compared: vec![] });
            }
            let compared = &mut groups[number].compared;
            match compared.iter_mut().find(|(known, _)| *known == candidate) {
                Some((_, flats)) => flats.push(flat),
                None => compared.push((candidate, vec![flat])),
            }
        }
        groups.into_iter().for_each(|ties| self.resolve(ties, step, &mut out));
        Ok(out.finish(to, step.precision))
    }

    fn lower_bound(&self, _: &[Arc<Estimate>], _: &TensorType) -> Option<f64> {
        Some(0.0)
    }

    fn lower(&self, g: &mut PrimitiveGraph, operands: &[usize], _: &TensorType) -> Result<usize> {
        let (a, b) = (operands[0], operands[1]);
        let mask = match self {
            Self::Eq => g.map(ScalarFunction::Eq, &[a, b]),
            Self::Ne => g.map(ScalarFunction::Ne, &[a, b]),
            Self::Lt => g.map(ScalarFunction::Lt, &[a, b]),
            Self::Le => g.map(ScalarFunction::Le, &[a, b]),
            Self::Gt => g.map(ScalarFunction::Lt, &[b, a]),
            Self::Ge => g.map(ScalarFunction::Le, &[b, a]),
        };
        Ok(g.convert(mask, DType::Bool))
    }

    fn faults(&self, site: FaultSite<'_>) -> Vec<Fault> {
        site.mask_faults()
    }
}

impl Compare {
    /// 1 if the comparison is true, and otherwise 0.
    #[inline(always)]
    fn eval<T: Real>(self, a: T, b: T) -> T {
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

    /// Chooses consistent outcomes for the comparisons of a selected value, such as a maximum, with
    /// the candidates that are within rounding of it. Each candidate may or may not round to the
    /// selected value, but that value is one of the candidates and has a fixed place in their
    /// order. So `x >= kth_largest(x)` is true at least `k` times, however they round.
    fn resolve(self, ties: SelectionTies, step: &ExactStep<'_>, out: &mut DiscontinuousResult) {
        let SelectionTies { selection, slot, mut compared } = ties;
        let (below, above) = (self.eval(0.0, 1.0), self.eval(1.0, 0.0));
        // The outcomes for a candidate that sorts before the selected value, and after it.
        let (if_before, if_after) =
            if selection.descending == (slot == 1) { (above, below) } else { (below, above) };
        let if_equal = self.eval(0.0, 0.0);
        let total: usize = selection.candidates.values().sum();
        // At least this many candidates must have the outcome `if_equal`. `count` tracks how many
        // do.
        let needed = match (if_before == if_equal, if_after == if_equal) {
            (true, _) => selection.rank + 1,
            (_, true) => total - selection.rank,
            _ => 1,
        };

        // Candidates that may switch to the outcome `if_equal` go first, since they make room for
        // others to switch away from it.
        compared.sort_by_key(|(_, flats)| out.value[flats[0]] == if_equal);
        let unlike = compared.iter().filter(|(_, flats)| out.value[flats[0]] != if_equal);
        let unlike: usize = unlike.map(|(candidate, _)| selection.candidates[candidate]).sum();
        let mut count = total - unlike;
        let all = Vec::from_iter(compared.iter().flat_map(|(_, flats)| flats.iter().copied()));
        let mut others = &all[..];
        for (candidate, flats) in &compared {
            let (outcome, copies) = (out.value[flats[0]], selection.candidates[candidate]);
            if outcome == if_equal && count < needed + copies {
                continue;
            }
            // The first call of `choose` lists the mask elements of all candidates as affected, so
            // that the search for the kernel's outcomes treats them as one group.
            let affected = [&flats[..], std::mem::take(&mut others)].concat();
            let Some(branch) = (step.choose)(flats[0], &affected, 2) else {
                all.iter().for_each(|&flat| out.allow_error(flat, 1.0 - 2.0 * out.value[flat]));
                return;
            };
            if branch != 0 {
                count = if outcome == if_equal { count - copies } else { count + copies };
                flats.iter().for_each(|&flat| out.value[flat] = 1.0 - outcome);
            }
        }
    }
}
