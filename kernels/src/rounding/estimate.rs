//! A tensor of exact values together with the size of their rounding errors. Rounding rules take
//! and return these.

use super::alike::{equal_share, error_subset};
use super::limits::Averages;
use super::local::OperandPoint;
use super::precision::rounded_square;
use super::samples::{BLOCK, ErrorSample, SquaredErrors};
use crate::HostTensor;
use crate::host::pages;
use crate::tensor::{movement, raw, shape};
use std::ops::Range;
use std::sync::Arc;

/// A tensor's exact values, with the standard deviation of a correct kernel's error in each.
#[derive(Default)]
pub struct Estimate {
    pub(crate) shape: Vec<usize>,
    pub(crate) value: Vec<f64>,
    /// The standard deviation of each element's error. Empty if no element has an error.
    pub(crate) deviation: Vec<Deviation>,
    /// `samples[s][i]` is the error of element `i` in simulated run `s` (an error sample), relative
    /// to that element's standard deviation. Empty if there is no error, or if no later operation
    /// reads the samples.
    pub(crate) samples: Vec<Vec<ErrorSample>>,
    /// Sums of the squared simulated errors, from which `rms_limits` is computed. They are kept in
    /// place of `samples` if no later operation reads those.
    pub(crate) squared_errors: SquaredErrors,
    /// The limits on the RMS error. Set by `into_budget` and `to_budget`.
    pub(crate) rms_limits: Averages<f64>,
    /// The possible values of each element whose outcome at a discontinuity (a tie) has not been
    /// chosen yet, grouped by element.
    pub(crate) alternatives: Vec<TieBranch>,
    pub(crate) origin: Provenance,
    /// How many elements have an error that spans several steps of a function such as `floor`.
    /// Their possible values are not listed, and the step height is added to their error instead.
    pub(crate) unresolved: usize,
    /// How many elements are so far out in the tail of a bounded function that its absolute error
    /// leaves them no significant digit.
    pub(crate) in_tails: usize,
}

/// What later operations need to know about how a tensor was computed.
#[derive(Clone, Copy, Default)]
pub(crate) struct Provenance {
    /// No correct kernel gives an element below this, however it rounds.
    pub lower_bound: Option<f64>,
    /// The number of terms in each of the sums that gave these values, or 0 if they are not sums. A
    /// kernel may start such a sum from a bias that the graph adds later.
    pub terms: usize,
    /// The number of elements in the whole tensor, of which these values may be one tile. It is 0
    /// for a value inside an operation.
    pub whole_len: usize,
    /// Whether the values are indices or a mask.
    pub is_integer: bool,
    /// Whether a kernel may keep the values in a type of 16 bits or fewer.
    pub is_narrow: bool,
    /// Whether the values were computed in `f64`.
    pub is_double: bool,
    /// The variance of the rounding error from storing a value of magnitude 1.
    pub rounding: f64,
    /// If several operations read the values: the variance that each reader adds to a value of
    /// magnitude 1. One reader may get a value after it was rounded and another before, as under
    /// FMA.
    pub per_reader: f64,
}

impl Provenance {
    /// What holds for two tiles of one tensor. A lower bound may depend on a tile's values.
    pub fn joined(self, other: Self) -> Self {
        let lower_bound = self.lower_bound.zip(other.lower_bound).map(|(a, b)| a.min(b));
        Self { lower_bound, ..self }
    }
}

/// A standard deviation, stored as the upper 32 bits of an `f64`. That keeps the whole range of
/// `f64` and six decimal digits.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Deviation(u32);

impl Deviation {
    pub const ZERO: Self = Self(0);

    #[inline]
    pub fn new(deviation: f64) -> Self {
        Self((deviation.to_bits() >> 32) as u32)
    }

    /// The largest of `all`, or zero if there are none. The loop vectorises.
    #[inline(always)]
    pub fn largest(all: impl Iterator<Item = Self>) -> Self {
        Self(all.map(|deviation| deviation.0).fold(0, u32::max))
    }

    /// The largest finite one of `all`, or zero if there is none. The loop vectorises.
    #[inline(always)]
    pub fn largest_finite(all: impl Iterator<Item = Self>) -> Self {
        // This shift makes Inf and NaN wrap around to negative numbers.
        let shift = (1 << 31) - Self::new(f64::INFINITY).0;
        let shifted = all.map(|deviation| deviation.0.wrapping_add(shift) as i32);
        Self(shifted.fold(shift as i32, i32::max) as u32 - shift)
    }

    /// This standard deviation, or zero if it is infinite, as for an element that may have any
    /// value.
    #[inline]
    pub fn if_finite(self) -> Self {
        if self < Self::new(f64::INFINITY) { self } else { Self::ZERO }
    }

    #[inline]
    pub fn get(self) -> f64 {
        f64::from_bits(u64::from(self.0) << 32)
    }
}

/// One possible outcome of a tie: an element so near a discontinuity that rounding may go either
/// way.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TieBranch {
    /// The element's row-major position.
    pub flat: usize,
    /// The element's exact value if rounding goes this way.
    pub value: f64,
    /// The standard deviation of the element's error if rounding goes this way.
    pub deviation: f64,
}

impl Estimate {
    /// Values without any error.
    pub(crate) fn exact(shape: &[usize], value: Vec<f64>) -> Self {
        Self { shape: shape.to_vec(), value, ..Self::default() }
    }

    /// Takes an operand so that it can be changed in place. Copies it if it is still shared.
    pub(crate) fn owned(operand: Arc<Self>) -> Self {
        Arc::try_unwrap(operand).unwrap_or_else(|shared| Self {
            samples: shared.samples.iter().map(|sample| pages::copied(sample)).collect(),
            alternatives: shared.alternatives.clone(),
            ..shared.bare()
        })
    }

    /// The exact values, in row-major order.
    pub fn values(&self) -> &[f64] {
        &self.value
    }

    /// The standard deviation of an element's error. Infinity means that a correct kernel may give
    /// any value.
    #[inline]
    pub fn deviation(&self, flat: usize) -> f64 {
        self.deviation.get(flat).map_or(0.0, |deviation| deviation.get())
    }

    /// The standard deviations of `len` elements from position `start` on. `len` is at most [`BLOCK`].
    #[inline(always)]
    pub(crate) fn deviations(&self, start: usize, len: usize) -> &[Deviation] {
        if self.is_exact() {
            &[Deviation::ZERO; BLOCK][..len]
        } else {
            &self.deviation[start..][..len]
        }
    }

    /// The exact values as a tensor that shares their memory.
    pub fn to_tensor(self: &Arc<Self>) -> HostTensor {
        raw::from_owner(Arc::clone(self), |estimate| &estimate.value, &self.shape)
    }

    /// The values and standard deviations in these `ranges`, one for each axis.
    pub fn part(&self, ranges: &[Range<usize>]) -> Self {
        let (to, strides) =
            (Vec::from_iter(ranges.iter().map(Range::len)), shape::strides(&self.shape));
        let first = shape::ravel(&Vec::from_iter(ranges.iter().map(|range| range.start)), &strides);
        let deviations = self.deviation.get(first..).filter(|_| !self.is_exact());
        Self {
            deviation: deviations
                .map(|all| movement::strided(all, &to, &strides))
                .unwrap_or_default(),
            ..Self::exact(&to, movement::strided(&self.value[first..], &to, &strides))
        }
    }

    /// The limits on the root mean square error, in standard deviations.
    pub fn rms_limits(&self) -> Averages<f64> {
        self.rms_limits
    }

    /// The values that a correct kernel may give at ties (elements so near a discontinuity that
    /// rounding may go either way), sorted by element. Each element's first value is that of the
    /// f64 reference.
    pub fn alternatives(&self) -> &[TieBranch] {
        &self.alternatives
    }

    /// A copy of the estimate in which each element named in `branches` has the value and standard
    /// deviation given there.
    pub fn with_branches<'a>(&self, branches: impl IntoIterator<Item = &'a TieBranch>) -> Self {
        let mut taken = self.bare();
        branches.into_iter().for_each(|branch| taken.take_branch(branch));
        taken
    }

    /// A copy that allows no error wherever the kernel's output `values` has an integer below the
    /// tensor's lower bound, such as a negative count. `None` if there is no such element.
    pub(crate) fn enforce_bound(&self, values: &[f64]) -> Option<Self> {
        let bound =
            self.origin.lower_bound.filter(|_| self.origin.is_integer && !self.is_exact())?;
        values.iter().any(|&value| value < bound).then(|| {
            let mut bounded = self.bare();
            let elements = bounded.deviation.iter_mut().zip(values);
            let below = elements.filter(|(_, value)| **value < bound);
            below.for_each(|(deviation, _)| *deviation = Deviation::ZERO);
            bounded
        })
    }

    /// A copy with the values and standard deviations, but without the simulated errors and the
    /// alternative values of tied elements.
    fn bare(&self) -> Self {
        Self {
            deviation: pages::copied(&self.deviation),
            rms_limits: self.rms_limits,
            origin: self.origin,
            ..Self::exact(&self.shape, pages::copied(&self.value))
        }
    }

    /// Gives an element near a discontinuity the value and standard deviation of one of its
    /// possible outcomes.
    pub(crate) fn take_branch(&mut self, branch: &TieBranch) {
        if branch.deviation > 0.0 {
            self.deviation.resize(self.value.len(), Deviation::ZERO);
        }
        self.value[branch.flat] = branch.value;
        if let Some(deviation) = self.deviation.get_mut(branch.flat) {
            *deviation = Deviation::new(branch.deviation);
        }
    }

    /// Whether this tensor has fewer elements than `other`, as a bias has. For tiles, it compares
    /// the whole tensors.
    pub(crate) fn is_smaller_than(&self, other: &Self) -> bool {
        let [ours, theirs] = [self, other].map(|x| x.origin.whole_len.max(x.value.len()));
        ours < theirs
    }

    pub(crate) fn is_exact(&self) -> bool {
        self.deviation.is_empty()
    }

    #[inline]
    pub(crate) fn variance(&self, flat: usize) -> f64 {
        self.deviation(flat).powi(2)
    }

    #[inline]
    pub(crate) fn point(&self, flat: usize) -> OperandPoint {
        OperandPoint { value: self.value[flat], variance: self.variance(flat) }
    }

    /// The lower bound on the elements, or -Inf if there is none.
    pub(crate) fn lowest(&self) -> f64 {
        self.origin.lower_bound.unwrap_or(f64::NEG_INFINITY)
    }

    /// The lower bound on the elements, if it rules out negative values.
    pub(crate) fn nonneg_bound(&self) -> Option<f64> {
        self.origin.lower_bound.filter(|&bound| bound >= 0.0)
    }

    /// Frees the standard deviations and error samples if no element has an error.
    pub(crate) fn drop_zero_errors(&mut self) {
        if self.deviation.iter().all(|&deviation| deviation == Deviation::ZERO) {
            (self.deviation, self.samples) = (vec![], vec![]);
        }
    }

    /// Prepares the estimate for judging an output: computes the limits on the RMS error from the
    /// simulated errors, which are then dropped.
    pub(crate) fn into_budget(self) -> Self {
        Self { rms_limits: self.measure_limits(), samples: vec![], ..self }
    }

    /// A copy that is ready for judging an output: it has the limits on the RMS error, and no
    /// simulated errors.
    pub(crate) fn to_budget(&self) -> Self {
        let (rms_limits, alternatives) = (self.measure_limits(), self.alternatives.clone());
        Self { rms_limits, alternatives, ..self.bare() }
    }

    /// Whether an element's standard deviation is neither zero nor infinite.
    pub(crate) fn has_error(&self, flat: usize) -> bool {
        (f64::MIN_POSITIVE..f64::INFINITY).contains(&self.deviation(flat))
    }

    /// Computes the limits on the RMS error from the simulated errors. The limits are wider where
    /// the tensor's last rounding makes up much of an element's variance.
    fn measure_limits(&self) -> Averages<f64> {
        let share = |flat: usize| {
            (self.origin.rounding * rounded_square(self.value[flat]) / self.variance(flat)).min(1.0)
        };
        let shares: Vec<f64> = error_subset(self).map(share).collect();
        let last_rounding = shares.iter().sum::<f64>() / shares.len().max(1) as f64;
        let summary =
            if self.samples.is_empty() { &self.squared_errors } else { &SquaredErrors::new(self) };
        let Averages { normalised, raw } = summary.spreads(equal_share(self));
        Averages { normalised: normalised.limit(last_rounding), raw: raw.limit(last_rounding) }
    }
}
