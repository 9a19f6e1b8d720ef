//! Whether two elements are one value, and whether rounding may change their order.
//!
//! A sample of the errors is one possible run of a kernel. So a copy of a value has that value's error in every
//! sample, and an error that two values share drops out of their difference.

use super::estimate::Deviation;
use super::samples::{self, ErrorSample, SAMPLE_STEP};
use super::{Estimate, REACH};
use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

/// One element of a tensor.
#[derive(Clone, Copy)]
pub(crate) struct ElementRef<'a> {
    tensor: &'a Estimate,
    flat: usize,
}

/// What all copies of a value have in common. Two roundings draw their samples independently, so no other value has it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct ValueIdentity {
    bits: u64,
    deviation: Deviation,
    samples: Vec<ErrorSample>,
}

impl Estimate {
    pub(crate) fn at(&self, flat: usize) -> ElementRef<'_> {
        ElementRef { tensor: self, flat }
    }
}

impl ElementRef<'_> {
    pub fn exact(self) -> f64 {
        self.tensor.value[self.flat]
    }

    pub fn deviation(self) -> f64 {
        self.tensor.deviation(self.flat)
    }

    fn samples(self) -> impl Iterator<Item = ErrorSample> {
        let errs = self.deviation() > 0.0;
        self.tensor.samples.iter().filter(move |_| errs).map(move |sample| sample[self.flat])
    }

    /// The error in one sample.
    fn error(self, sample: usize) -> f64 {
        let steps = self.tensor.samples.get(sample).map_or(0, |errors| errors[self.flat]);
        self.deviation() * f64::from(f32::from(steps) * SAMPLE_STEP)
    }

    pub fn identity(self) -> ValueIdentity {
        ValueIdentity {
            bits: self.exact().to_bits(),
            deviation: Deviation::new(self.deviation()),
            samples: self.samples().collect(),
        }
    }

    /// Whether a kernel has the same bits in both. An element that may be anything may be NaN, which equals nothing.
    pub fn is_copy_of(self, other: Self) -> bool {
        self.exact() == other.exact()
            && self.deviation() == other.deviation()
            && self.deviation().is_finite()
            && self.samples().eq(other.samples())
    }

    /// Whether rounding may put either above the other.
    pub fn is_tied_with(self, other: Self) -> bool {
        let (gap, widest) =
            ((self.exact() - other.exact()).abs(), self.deviation() + other.deviation());
        if widest == f64::INFINITY {
            return true;
        }
        widest > 0.0
            && gap <= REACH * widest
            && !self.is_copy_of(other)
            && gap * gap <= REACH * REACH * self.variance_of_gap(other)
    }

    /// The variance of the error in the difference. It is that of unrelated errors, unless the samples show otherwise
    /// beyond doubt. The last rounding of each always counts, since a kernel may compare before or after it.
    fn variance_of_gap(self, other: Self) -> f64 {
        let unrelated = self.deviation().powi(2) + other.deviation().powi(2);
        let count = self.tensor.samples.len().max(other.tensor.samples.len());
        if count == 0 {
            return unrelated;
        }
        let squares = (0..count).map(|sample| (self.error(sample) - other.error(sample)).powi(2));
        let sampled = squares.sum::<f64>() / count as f64;
        let last_roundings: f64 =
            [self, other].iter().map(|x| x.tensor.traits.rounding * x.exact().powi(2)).sum();
        let unresolved = unrelated * f64::from(SAMPLE_STEP);
        (f64::from(samples::largest_variance(count)) * sampled + last_roundings + unresolved)
            .min(unrelated)
            .max(sampled)
    }
}

/// A maximum, a minimum or a rank of a sort, with the elements of which rounding may pick any.
pub(crate) struct Selection {
    /// How often each of those elements occurs.
    pub candidates: HashMap<ValueIdentity, usize>,
    /// How many of them come before the result.
    pub rank: usize,
    /// Whether the largest comes first.
    pub descending: bool,
}

impl Selection {
    pub fn new<'a>(
        candidates: impl Iterator<Item = ElementRef<'a>>,
        rank: usize,
        descending: bool,
    ) -> Self {
        let mut counts = HashMap::new();
        candidates.for_each(|candidate| *counts.entry(candidate.identity()).or_default() += 1);
        Self { candidates: counts, rank, descending }
    }
}

/// The contests of one run of the graph, by their results. A comparison finds them wherever a result was moved to.
#[derive(Default)]
pub(crate) struct Selections(RefCell<HashMap<ValueIdentity, Rc<Selection>>>);

impl Selections {
    pub fn record(&self, result: ElementRef<'_>, contest: Selection) {
        if result.deviation().is_normal() {
            self.0.borrow_mut().insert(result.identity(), Rc::new(contest));
        }
    }

    pub fn of(&self, result: ElementRef<'_>) -> Option<Rc<Selection>> {
        let all = self.0.borrow();
        if all.is_empty() { None } else { all.get(&result.identity()).cloned() }
    }
}
