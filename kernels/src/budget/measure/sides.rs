//! Which side of each tie a result has taken.

use super::{ElementVerdict, Tolerance, ToleranceCheck};
use crate::HostTensor;
use crate::rounding::TieBranch;
use crate::tensor::raw;
use std::sync::Arc;

impl ToleranceCheck {
    /// The gauge with each of its ties on the side that `tensor` fits best.
    pub fn on_sides_of(mut self, tensor: &HostTensor) -> Self {
        let Tolerance::Budget(budget) = &self.standard else { return self };
        if budget.estimate.alternatives().is_empty() {
            return self;
        }
        let values = raw::dense(tensor).to_f64_vec();
        let misfit = |x: &&TieBranch| {
            ElementMisfit::of(self.budgeted(budget, x.flat, values[x.flat], (x.value, x.deviation)))
        };
        let ties = budget.estimate.alternatives().chunk_by(|a, b| a.flat == b.flat);
        let best = ties.flat_map(|sides| {
            sides
                .iter()
                .reduce(|best, next| if misfit(&next) < misfit(&best) { next } else { best })
        });
        let estimate = Arc::new(budget.estimate.on_sides(best));
        if let Tolerance::Budget(budget) = &mut self.standard {
            budget.estimate = estimate;
        }
        self
    }
}

/// How badly an element fits. The fields are in the order of their weight.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
struct ElementMisfit {
    outside: usize,
    unjudged: usize,
    squares: f64,
}

impl ElementMisfit {
    fn of(reading: ElementVerdict) -> Self {
        let (unjudged, squares) = match reading {
            ElementVerdict::Number { ratio, .. } => (0, ratio * ratio),
            ElementVerdict::Open | ElementVerdict::Skipped | ElementVerdict::AsEager => (1, 0.0),
            ElementVerdict::SameClass | ElementVerdict::WrongClass | ElementVerdict::WrongSign => {
                (0, 0.0)
            }
        };
        Self { outside: reading.is_outside().into(), unjudged, squares }
    }
}
