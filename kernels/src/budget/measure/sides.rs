//! Which side of each tie a result has taken.

use super::{Gauge, Reading, Standard};
use crate::HostTensor;
use crate::rounding::Alternative;
use crate::tensor::raw;
use std::sync::Arc;

impl Gauge {
    /// The gauge with each of its ties on the side that `tensor` fits best.
    pub fn on_sides_of(mut self, tensor: &HostTensor) -> Self {
        let Standard::Budget(budget) = &self.standard else { return self };
        if budget.estimate.alternatives().is_empty() {
            return self;
        }
        let values = raw::dense(tensor).to_f64_vec();
        let misfit = |x: &&Alternative| {
            Misfit::of(self.budgeted(budget, x.flat, values[x.flat], (x.value, x.deviation)))
        };
        let ties = budget.estimate.alternatives().chunk_by(|a, b| a.flat == b.flat);
        let best = ties.flat_map(|sides| {
            sides
                .iter()
                .reduce(|best, next| if misfit(&next) < misfit(&best) { next } else { best })
        });
        let estimate = Arc::new(budget.estimate.on_sides(best));
        if let Standard::Budget(budget) = &mut self.standard {
            budget.estimate = estimate;
        }
        self
    }
}

/// How badly an element fits. The fields are in the order of their weight.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
struct Misfit {
    outside: usize,
    unjudged: usize,
    squares: f64,
}

impl Misfit {
    fn of(reading: Reading) -> Self {
        let (unjudged, squares) = match reading {
            Reading::Number { ratio, .. } => (0, ratio * ratio),
            Reading::Open | Reading::Skipped | Reading::AsEager => (1, 0.0),
            Reading::SameClass | Reading::WrongClass | Reading::WrongSign => (0, 0.0),
        };
        Self { outside: reading.is_outside().into(), unjudged, squares }
    }
}
