//! Decides whether two elements are copies of one value, and whether rounding may change their
//! order.
//!
//! Each error sample simulates one possible run of a kernel. So a copy of a value has that value's
//! error in every sample, and an error that two values share cancels in their difference.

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

/// A fingerprint that all copies of a value share: its exact value and its simulated rounding
/// errors. Separate roundings draw those errors independently, so a value that is equal but was
/// rounded separately has another fingerprint.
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
        let samples = if self.deviation() > 0.0 { &self.tensor.samples[..] } else { &[] };
        samples.iter().map(move |sample| sample[self.flat])
    }

    /// The element's simulated error in one error sample.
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

    /// Whether every correct kernel gives both elements the same value, as when one is a copy of
    /// the other. That is never so for an element with an infinite standard deviation, since it may
    /// be NaN, which equals nothing.
    pub fn is_copy_of(self, other: Self) -> bool {
        self.exact() == other.exact()
            && self.deviation() == other.deviation()
            && self.deviation().is_finite()
            && self.samples().eq(other.samples())
    }

    /// Whether the two elements are tied: so close that rounding may put either above the other.
    pub fn is_tied_with(self, other: Self) -> bool {
        let gap = (self.exact() - other.exact()).abs();
        let widest = self.deviation() + other.deviation();
        if widest == f64::INFINITY {
            return true;
        }
        widest > 0.0
            && gap <= REACH * widest
            && !self.is_copy_of(other)
            && gap * gap <= REACH * REACH * self.variance_of_gap(other)
    }

    /// The variance of the error in the difference of the two elements. Their errors are taken as
    /// independent, unless the simulated errors show a larger variance, or a smaller one with high
    /// confidence. Each element's last rounding always counts, since a kernel may compare before or
    /// after it.
    fn variance_of_gap(self, other: Self) -> f64 {
        let independent = self.deviation().powi(2) + other.deviation().powi(2);
        let count = self.tensor.samples.len().max(other.tensor.samples.len());
        if count == 0 {
            return independent;
        }
        let squares = (0..count).map(|sample| (self.error(sample) - other.error(sample)).powi(2));
        let sampled = squares.sum::<f64>() / count as f64;
        let last_roundings: f64 =
            [self, other].iter().map(|x| x.tensor.origin.rounding * x.exact().powi(2)).sum();
        // The samples are stored as 16-bit integers, so a tiny difference may not show in them.
        let resolution = independent * f64::from(SAMPLE_STEP);
        let upper_bound = f64::from(samples::max_var_ratio(count)) * sampled;
        (upper_bound + last_roundings + resolution).min(independent).max(sampled)
    }
}

/// A maximum, a minimum or one position in a sorted result, with the candidates that are so close
/// that rounding may select any of them.
pub(crate) struct Selection {
    /// How many copies of each tied candidate there are.
    pub candidates: HashMap<ValueIdentity, usize>,
    /// How many of the candidates come before the selected one in sorted order.
    pub rank: usize,
    /// Whether the candidates are sorted with the largest first.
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

/// The maxima, minima and sorted elements in one run of the graph that had tied candidates, keyed
/// by the fingerprint of the result. A later comparison can thus find the candidates behind a
/// value, wherever that value was moved to.
#[derive(Default)]
pub(crate) struct Selections(RefCell<HashMap<ValueIdentity, Rc<Selection>>>);

impl Selections {
    pub fn record(&self, result: ElementRef<'_>, selection: Selection) {
        if result.deviation().is_normal() {
            self.0.borrow_mut().insert(result.identity(), Rc::new(selection));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.borrow().is_empty()
    }

    pub fn get(&self, result: ElementRef<'_>) -> Option<Rc<Selection>> {
        let all = self.0.borrow();
        if all.is_empty() { None } else { all.get(&result.identity()).cloned() }
    }
}
