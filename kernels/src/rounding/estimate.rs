//! A tensor of exact values, and what is known of their errors.

use super::alike::{equal_share, looked_at};
use super::limits::Averages;
use super::local::OperandPoint;
use super::precision::rounded_square;
use super::samples::{ErrorSample, SquaredErrors};
use crate::host::pages;
use std::sync::Arc;

/// Exact values, with the size of a sound implementation's error in each.
#[derive(Default)]
pub struct Estimate {
    pub(crate) shape: Vec<usize>,
    pub(crate) value: Vec<f64>,
    /// Empty when no element has any error.
    pub(crate) deviation: Vec<Deviation>,
    /// For each sample, each element's error in units of its deviation. Empty when there is no error,
    /// or nothing reads it.
    pub(crate) samples: Vec<Vec<ErrorSample>>,
    /// What is kept of samples that nothing reads.
    pub(crate) energies: SquaredErrors,
    pub(crate) rms_limits: Averages<f64>,
    pub(crate) alternatives: Vec<TieBranch>,
    pub(crate) traits: Provenance,
    /// How many of its elements have an error of the size of a jump, in place of a tie that can be followed.
    pub(crate) blurred: usize,
    /// How many are so far out in the tail of a bounded function that its absolute error leaves them no digit.
    pub(crate) in_tails: usize,
}

/// What later operations need to know of how a tensor was made.
#[derive(Clone, Copy, Default)]
pub(crate) struct Provenance {
    /// No sound implementation gives an element below this.
    pub floor: Option<f64>,
    /// The length of the sums that gave these values, if sums did.
    pub terms: usize,
    /// Whether the values are indices or a mask.
    pub is_integer: bool,
    /// Whether an implementation holds the values in 16 bits.
    pub is_narrow: bool,
    /// Whether they were computed in `f64`.
    pub is_double: bool,
    /// The variance of storing a value of size 1.
    pub rounding: f64,
    /// The variance that each reader adds to a value of size 1, if several operations read the values. One may get
    /// them as they were stored, and another as they were before that, as under FMA.
    pub disputed: f64,
}

/// A standard deviation as the upper half of an `f64`, which has all of its range and six digits.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Deviation(u32);

impl Deviation {
    pub const ZERO: Self = Self(0);

    #[inline]
    pub fn new(deviation: f64) -> Self {
        Self((deviation.to_bits() >> 32) as u32)
    }

    /// A vector whose pages are not touched, as they would be for a type that `vec!` does not know.
    pub fn zeros(len: usize) -> Vec<Self> {
        pages::zeros(len).into_iter().map(Self).collect()
    }

    /// Itself, or zero for an element that may be anything.
    #[inline]
    pub fn if_finite(self) -> Self {
        if self < Self::new(f64::INFINITY) { self } else { Self::ZERO }
    }

    #[inline]
    pub fn get(self) -> f64 {
        f64::from_bits(u64::from(self.0) << 32)
    }
}

/// An element's value on one side of a tie: a jump that rounding may cross.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TieBranch {
    /// The element's row-major position.
    pub flat: usize,
    /// The exact value there.
    pub value: f64,
    /// The deviation of its error.
    pub deviation: f64,
}

impl Estimate {
    /// Values without any error.
    pub(crate) fn exact(shape: &[usize], value: Vec<f64>) -> Self {
        Self { shape: shape.to_vec(), value, ..Self::default() }
    }

    /// An operand to be changed in place, which is copied if others still need it.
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

    /// The standard deviation of an element's error. Infinity means that a sound result may be anything.
    #[inline]
    pub fn deviation(&self, flat: usize) -> f64 {
        self.deviation.get(flat).map_or(0.0, |deviation| deviation.get())
    }

    /// Writes the deviations from `start` on over as many zeros as there are elements left.
    #[inline(always)]
    pub(crate) fn read_deviations(&self, start: usize, zeros: &mut [f64]) {
        let deviations = self.deviation.get(start..).unwrap_or_default();
        zeros.iter_mut().zip(deviations).for_each(|(to, deviation)| *to = deviation.get());
    }

    /// The limits of the root mean square error, in deviations.
    pub fn rms_limits(&self) -> Averages<f64> {
        self.rms_limits
    }

    /// The results that are right near ties, in order of their elements. Exact's own comes first.
    pub fn alternatives(&self) -> &[TieBranch] {
        &self.alternatives
    }

    /// The estimate with these sides of its ties taken.
    pub fn on_sides<'a>(&self, sides: impl IntoIterator<Item = &'a TieBranch>) -> Self {
        let mut taken = self.bare();
        sides.into_iter().for_each(|side| taken.take(side));
        taken
    }

    /// The estimate with no error allowed where `values` has an integer below any that a sound kernel gives, such as a
    /// negative count. `None` if that changes nothing.
    pub(crate) fn above_floor(&self, values: &[f64]) -> Option<Self> {
        let floor = self.traits.floor.filter(|_| self.traits.is_integer && !self.is_exact())?;
        values.iter().any(|&value| value < floor).then(|| {
            let mut bounded = self.bare();
            let each = bounded.deviation.iter_mut().zip(values);
            each.filter(|(_, value)| **value < floor)
                .for_each(|(deviation, _)| *deviation = Deviation::ZERO);
            bounded
        })
    }

    /// A copy without the samples and the alternatives.
    fn bare(&self) -> Self {
        Self {
            deviation: pages::copied(&self.deviation),
            rms_limits: self.rms_limits,
            traits: self.traits,
            ..Self::exact(&self.shape, pages::copied(&self.value))
        }
    }

    /// Puts an element on one side of its tie.
    pub(crate) fn take(&mut self, side: &TieBranch) {
        if side.deviation > 0.0 {
            self.deviation.resize(self.value.len(), Deviation::ZERO);
        }
        self.value[side.flat] = side.value;
        if let Some(deviation) = self.deviation.get_mut(side.flat) {
            *deviation = Deviation::new(side.deviation);
        }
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

    /// Its floor, or -Inf if it has none.
    pub(crate) fn lowest(&self) -> f64 {
        self.traits.floor.unwrap_or(f64::NEG_INFINITY)
    }

    /// Its floor, if no sound implementation gives a negative element.
    pub(crate) fn positive_floor(&self) -> Option<f64> {
        self.traits.floor.filter(|&floor| floor >= 0.0)
    }

    /// Drops the errors if they are all zero.
    pub(crate) fn tidy(&mut self) {
        if self.deviation.iter().all(|&deviation| deviation == Deviation::ZERO) {
            (self.deviation, self.samples) = (vec![], vec![]);
        }
    }

    /// The estimate as a result is judged by it, with its samples summed up.
    pub(crate) fn concluded(self) -> Self {
        Self { rms_limits: self.measure_limits(), samples: vec![], ..self }
    }

    /// As [`concluded`](Self::concluded), for an estimate that is still needed.
    pub(crate) fn conclusion(&self) -> Self {
        let (rms_limits, alternatives) = (self.measure_limits(), self.alternatives.clone());
        Self { rms_limits, alternatives, ..self.bare() }
    }

    /// Whether an element has an error, and yet cannot be just anything.
    pub(crate) fn errs(&self, flat: usize) -> bool {
        (f64::MIN_POSITIVE..f64::INFINITY).contains(&self.deviation(flat))
    }

    fn measure_limits(&self) -> Averages<f64> {
        let share = |flat: usize| {
            (self.traits.rounding * rounded_square(self.value[flat]) / self.variance(flat)).min(1.0)
        };
        let shares: Vec<f64> = looked_at(self).map(share).collect();
        let last_rounding = shares.iter().sum::<f64>() / shares.len().max(1) as f64;
        let energies =
            if self.samples.is_empty() { &self.energies } else { &SquaredErrors::of(self) };
        let Averages { even, plain } = energies.scatters(equal_share(self));
        Averages { even: even.limit(last_rounding), plain: plain.limit(last_rounding) }
    }
}
