//! Resolves the ties that remain in an output, one element at a time. A tie is a value so near a
//! discontinuity that rounding may go either way, so the element has several correct values.

use super::{ElementVerdict, Tolerance, ToleranceCheck};
use crate::HostTensor;
use crate::rounding::TieBranch;
use crate::tensor::raw;
use std::sync::Arc;

impl ToleranceCheck {
    /// This check, adapted to `tensor`: where an element near a discontinuity has several correct
    /// values, its reference becomes the one that fits `tensor` best.
    pub fn on_branches_of(mut self, tensor: &HostTensor) -> Self {
        let Tolerance::Budget(budget) = &self.tolerance else { return self };
        if budget.estimate.alternatives().is_empty() {
            return self;
        }
        let values = raw::dense(tensor).to_f64_vec();
        let mismatch = |x: &TieBranch| {
            let verdict = self.budgeted(budget, x.flat, values[x.flat], (x.value, x.deviation));
            ElementMismatch::new(verdict)
        };
        let closer = |best, next| if mismatch(next) < mismatch(best) { next } else { best };
        let ties = budget.estimate.alternatives().chunk_by(|a, b| a.flat == b.flat);
        let best = ties.flat_map(|branches| branches.iter().reduce(closer));
        let estimate = Arc::new(budget.estimate.with_branches(best));
        if let Tolerance::Budget(budget) = &mut self.tolerance {
            budget.estimate = estimate;
        }
        self
    }
}

/// How badly an element fits one of its possible correct values. The derived order compares the
/// fields from first to last.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
struct ElementMismatch {
    outside: usize,
    unjudged: usize,
    squares: f64,
}

impl ElementMismatch {
    fn new(verdict: ElementVerdict) -> Self {
        let (unjudged, squares) = match verdict {
            ElementVerdict::Number { ratio, .. } => (0, ratio * ratio),
            ElementVerdict::Unbounded | ElementVerdict::Skipped | ElementVerdict::AsEager => {
                (1, 0.0)
            }
            ElementVerdict::SameClass | ElementVerdict::WrongClass | ElementVerdict::WrongSign => {
                (0, 0.0)
            }
        };
        Self { outside: verdict.is_outside().into(), unjudged, squares }
    }
}
