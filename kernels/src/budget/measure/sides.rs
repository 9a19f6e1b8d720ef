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
        let misfit = |side: &&[Alternative]| {
            let reading = |x: &Alternative| {
                self.budgeted(budget, x.flat, values[x.flat], (x.value, x.deviation))
            };
            side.iter().map(reading).map(Misfit::of).fold(Misfit::default(), Misfit::and)
        };
        let best = budget.estimate.alternatives().chunk_by(|a, b| a.tie == b.tie).flat_map(|tie| {
            let sides = tie.chunk_by(|a, b| a.side == b.side).map(|side| (misfit(&side), side));
            sides
                .reduce(|best, next| if next.0 < best.0 { next } else { best })
                .map_or(&[][..], |best| best.1)
        });
        let estimate = Arc::new(budget.estimate.on_sides(best));
        if let Standard::Budget(budget) = &mut self.standard {
            budget.estimate = estimate;
        }
        self
    }
}

/// How badly some elements fit. The fields are in the order of their weight.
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

    fn and(self, other: Self) -> Self {
        Self {
            outside: self.outside + other.outside,
            unjudged: self.unjudged + other.unjudged,
            squares: self.squares + other.squares,
        }
    }
}
