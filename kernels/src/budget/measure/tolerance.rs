//! Judges single elements against a reference, under a rounding budget or an explicit tolerance.

use crate::reference::eager::LazyEager;
use crate::rounding::{Estimate, limits};
use crate::tensor::float::{self, FloatClass, FloatFormat};
use crate::tensor::{dtype, raw};
use crate::{DType, HostTensor};
use std::ops::Range;
use std::sync::Arc;

/// A reference, with the rules for how far an element may be from it.
#[derive(Clone)]
pub struct ToleranceCheck {
    /// The reference and the allowed error.
    pub tolerance: Tolerance,
    /// The dtype of the tensor that is measured.
    pub dtype: DType,
    /// Whether -0 differs from +0.
    pub signed_zero: bool,
    /// Whether a subnormal may become zero.
    pub flush_subnormals: bool,
    /// Whether to skip elements that are Inf or NaN in the tensor or in the reference.
    pub skip_nonfinite: bool,
}

/// A reference with its allowed error, which is either given by the user or computed.
#[derive(Clone)]
pub enum Tolerance {
    /// An explicit tolerance around a reference tensor, which must be contiguous.
    Fixed(HostTensor, ExplicitTolerance),
    /// A number of standard deviations around the f64 reference.
    Budget(Budget),
}

impl Tolerance {
    /// The reference, without a copy.
    pub fn reference(&self) -> HostTensor {
        match self {
            Self::Fixed(reference, _) => reference.clone(),
            Self::Budget(budget) => budget.estimate.to_tensor(),
        }
    }

    /// The budget for `estimate`. The more elements it has, the more standard deviations each may
    /// be off. The other arguments become the fields of [`Budget`].
    pub fn budget(estimate: Arc<Estimate>, rounds_once: bool, eager: Option<EagerResult>) -> Self {
        let deviations = limits::per_element(estimate.values().len());
        Self::Budget(Budget { estimate, deviations, rounds_once, eager })
    }
}

/// An element passes if it is within `ulp` representable values of the reference, or within
/// `atol + rtol * |reference|`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[allow(missing_docs, reason = "the formula above defines them")]
pub struct ExplicitTolerance {
    pub ulp: u64,
    pub rtol: f64,
    pub atol: f64,
}

/// The rounding budget of one tensor.
#[derive(Clone)]
pub struct Budget {
    /// The exact values and the standard deviations of their errors.
    pub estimate: Arc<Estimate>,
    /// How many standard deviations an element may be off.
    pub deviations: f64,
    /// Whether the contract is `rounding = once`. The standard deviations then leave out the final
    /// rounding to a low-precision dtype, so half an ulp is allowed on top of them.
    pub rounds_once: bool,
    /// The eager result, as a second reference. A zero may have the same sign as in the eager
    /// result. Unless `rounds_once` is set, an element may also overflow as the eager one does.
    pub eager: Option<EagerResult>,
}

/// A tensor computed by the eager reference.
#[derive(Clone)]
pub enum EagerResult {
    /// A tensor that has already been computed.
    Known(HostTensor),
    /// The output with this index of an eager run, which is made only when it is first needed.
    Output(Arc<LazyEager>, usize),
}

impl EagerResult {
    fn element(&self, flat: usize) -> Option<f64> {
        let tensor = match self {
            Self::Known(tensor) => tensor,
            Self::Output(eager, position) => &eager.outputs().ok()?[*position],
        };
        Some(raw::element(tensor, flat))
    }
}

/// The result of judging one element.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ElementVerdict {
    /// The element is finite, as it should be.
    Number {
        /// The error divided by the allowed error. The element fails if this is above 1.
        ratio: f64,
        /// The error that is allowed.
        allowed: f64,
    },
    /// The element is +Inf, -Inf or NaN, in agreement with the reference.
    SameClass,
    /// The element is of another class (finite, +Inf, -Inf or NaN) than the reference.
    WrongClass,
    /// The element is a zero with the wrong sign.
    WrongSign,
    /// The element differs from the reference in class (finite, +Inf, -Inf or NaN). It passes
    /// because it matches the eager result, which has overflowed inside the graph.
    AsEager,
    /// The element's budget is infinite, as it is near a pole, so any value passes.
    Unbounded,
    /// The element was skipped because it or the reference is Inf or NaN.
    Skipped,
}

impl ElementVerdict {
    /// Whether the element fails.
    pub fn is_outside(self) -> bool {
        match self {
            Self::Number { ratio, .. } => ratio > 1.0,
            Self::WrongClass | Self::WrongSign => true,
            Self::SameClass | Self::AsEager | Self::Unbounded | Self::Skipped => false,
        }
    }
}

/// `error / allowed`, adjusted so that it is above 1 exactly when `error > allowed`, however the
/// division rounds.
#[inline(always)]
fn ratio(error: f64, allowed: f64) -> f64 {
    let quotient = error / allowed;
    // Plain comparisons are faster than `min` and `max`.
    let at_most = if quotient < 1.0 { quotient } else { 1.0 };
    let at_least = if quotient > 1.0 { quotient } else { 1f64.next_up() };
    if error <= allowed { at_most } else { at_least }
}

impl ToleranceCheck {
    /// The reference's element at row-major position `flat`.
    pub fn reference(&self, flat: usize) -> f64 {
        match &self.tolerance {
            Tolerance::Fixed(reference, _) => raw::element(reference, flat),
            Tolerance::Budget(budget) => budget.estimate.values()[flat],
        }
    }

    /// A range of a contiguous tensor's elements as `f64`. A large integer that differs from the
    /// reference but converts to the same `f64` is moved up by one ulp, so that it still differs.
    pub(super) fn values(&self, tensor: &HostTensor, range: Range<usize>) -> Vec<f64> {
        let mut values = vec![0.0; range.len()];
        raw::read(tensor, range.start, &mut values);
        if tensor.dtype() == DType::I64 {
            let wanted = |flat| match &self.tolerance {
                Tolerance::Fixed(reference, _) if reference.dtype() == DType::I64 => {
                    reference.as_slice()[flat]
                }
                _ => self.reference(flat) as i64,
            };
            for (flat, value) in range.zip(&mut values) {
                if tensor.as_slice::<i64>()[flat] != wanted(flat) && *value == self.reference(flat)
                {
                    *value = value.next_up();
                }
            }
        }
        values
    }

    /// The standard deviation of an element's error, or 0 under an explicit tolerance.
    pub(super) fn deviation(&self, flat: usize) -> f64 {
        match &self.tolerance {
            Tolerance::Budget(budget) => budget.estimate.deviation(flat),
            Tolerance::Fixed(..) => 0.0,
        }
    }

    /// True if the reference's element is zero apart from `f64` rounding error, or is a subnormal
    /// that may be flushed.
    pub(super) fn is_zero(&self, flat: usize) -> bool {
        let size = self.reference(flat).abs();
        super::is_zero_within(size, self.deviation(flat))
            || self.flush_subnormals && FloatFormat::of(self.dtype).is_subnormal(size)
    }

    /// The verdict on `value` as the element at position `flat`.
    pub fn judge(&self, flat: usize, value: f64) -> ElementVerdict {
        let mut found = ElementVerdict::Unbounded;
        self.judge_all(flat, &[value], |_, _, verdict| found = verdict);
        found
    }

    /// Judges `values` as the elements from position `start` on, and calls `visit` with the
    /// position, value and verdict of each.
    #[inline]
    pub(super) fn judge_all(
        &self,
        start: usize,
        values: &[f64],
        mut visit: impl FnMut(usize, f64, ElementVerdict),
    ) {
        let (format, range) = (FloatFormat::of(self.dtype), start..start + values.len());
        match &self.tolerance {
            Tolerance::Fixed(reference, explicit) => {
                let mut wanted = vec![0.0; values.len()];
                raw::read(reference, start, &mut wanted);
                for (flat, (&value, wanted)) in range.zip(values.iter().zip(wanted)) {
                    visit(flat, value, self.fixed(value, wanted, explicit, format));
                }
            }
            Tolerance::Budget(budget) => {
                for (flat, &value) in range.zip(values) {
                    let wanted = (budget.estimate.values()[flat], budget.estimate.deviation(flat));
                    visit(flat, value, self.budgeted(budget, flat, value, wanted));
                }
            }
        }
    }

    /// Under an explicit tolerance, the smallest `atol` with which `tensor` would pass if the rest
    /// of the rule is kept, and the smallest `ulp` that would do on its own.
    pub fn smallest_passing(&self, tensor: &HostTensor) -> Option<(f64, u64)> {
        let Tolerance::Fixed(reference, tolerance) = &self.tolerance else { return None };
        let (values, expected) =
            (self.values(&raw::dense(tensor), 0..tensor.len()), reference.to_f64_vec());
        let (mut atol, mut ulp) = (0f64, 0);
        self.judge_all(0, &values, |flat, value, verdict| {
            let ElementVerdict::Number { ratio, .. } = verdict else { return };
            let (error, relative) =
                ((value - expected[flat]).abs(), tolerance.rtol * expected[flat].abs());
            if ratio > 0.0 {
                ulp = ulp.max(float::ulp_distance(value, expected[flat], tensor.dtype()));
            }
            if ratio > 1.0 {
                atol = atol.max(if relative == 0.0 { error } else { error.next_up() - relative });
            }
        });
        Some((atol, ulp))
    }

    /// The verdict on one element under an explicit tolerance.
    #[inline]
    fn fixed(
        &self,
        value: f64,
        wanted: f64,
        explicit: &ExplicitTolerance,
        format: FloatFormat,
    ) -> ElementVerdict {
        let rounded = float::round(wanted, self.dtype);
        if !(value.is_finite() && rounded.is_finite()) {
            return self.by_class(FloatClass::of(value) == FloatClass::of(rounded));
        }
        let error = (value - wanted).abs();
        if !self.dtype.is_float() {
            let ratio = if error == 0.0 { 0.0 } else { ratio(error, 0.0) };
            return ElementVerdict::Number { ratio, allowed: 0.0 };
        }
        let are_zero = value == 0.0 && rounded == 0.0;
        if self.signed_zero && are_zero && value.to_bits() != rounded.to_bits() {
            return ElementVerdict::WrongSign;
        }
        let by_size = explicit.atol + explicit.rtol * wanted.abs();
        let allowed = by_size.max(explicit.ulp as f64 * format.ulp(rounded));
        let is_flushed = |zero: f64, tiny: f64| {
            self.flush_subnormals && zero == 0.0 && format.is_subnormal(tiny)
        };
        if value == rounded || is_flushed(value, rounded) || is_flushed(rounded, value) {
            return ElementVerdict::Number { ratio: 0.0, allowed };
        }
        let steps = float::ulp_distance(value, rounded, self.dtype);
        let by_steps = ratio(steps as f64, explicit.ulp as f64);
        ElementVerdict::Number { ratio: by_steps.min(ratio(error, by_size)), allowed }
    }

    fn by_class(&self, is_same: bool) -> ElementVerdict {
        match is_same {
            _ if self.skip_nonfinite => ElementVerdict::Skipped,
            true => ElementVerdict::SameClass,
            false => ElementVerdict::WrongClass,
        }
    }

    /// The verdict on one element under a budget, given its exact value and standard deviation.
    #[inline]
    pub(super) fn budgeted(
        &self,
        budget: &Budget,
        flat: usize,
        value: f64,
        (wanted, deviation): (f64, f64),
    ) -> ElementVerdict {
        if deviation == f64::INFINITY {
            return ElementVerdict::Unbounded;
        }
        let (format, allowed) = (FloatFormat::of(self.dtype), budget.deviations * deviation);
        let eager_value = || budget.eager.as_ref()?.element(flat);
        if !value.is_finite() || !wanted.is_finite() || format.overflows(wanted) {
            let is_class_of =
                |x: f64| FloatClass::of(value) == FloatClass::of(float::round(x, self.dtype));
            // A value within its allowed error of the overflow threshold may or may not overflow.
            let is_right = is_class_of(wanted - allowed) || is_class_of(wanted + allowed);
            let is_as_eager = |eager: f64| match value.is_finite() {
                true => (value - eager).abs() <= budget.deviations * format.ulp(eager),
                false => is_class_of(eager),
            };
            if self.skip_nonfinite || !value.is_finite() && is_right {
                return self.by_class(true);
            } else if !is_right && !budget.rounds_once && eager_value().is_some_and(is_as_eager) {
                return ElementVerdict::AsEager;
            } else if !is_right {
                return ElementVerdict::WrongClass;
            }
        }
        if self.signed_zero && value == 0.0 && wanted == 0.0 {
            let has_sign = |zero: f64| zero.to_bits() == value.to_bits();
            if !has_sign(wanted) && !eager_value().is_some_and(has_sign) {
                return ElementVerdict::WrongSign;
            }
        }
        let [ratio, allowed] = self.scale(budget).measure(value, wanted, deviation);
        ElementVerdict::Number { ratio, allowed }
    }

    #[inline]
    pub(super) fn scale(&self, budget: &Budget) -> BudgetScale {
        BudgetScale {
            format: FloatFormat::of(self.dtype),
            deviations: budget.deviations,
            flushes: self.flush_subnormals,
            rounds_once: budget.rounds_once && dtype::is_low_precision(self.dtype),
        }
    }
}

/// The parameters for measuring finite elements against a budget, in a form that vectorises.
#[derive(Clone, Copy)]
pub(super) struct BudgetScale {
    pub format: FloatFormat,
    deviations: f64,
    flushes: bool,
    rounds_once: bool,
}

impl BudgetScale {
    /// Calls `work` with this scale. In the usual case its options are constants, which shortens a
    /// loop that is inlined here.
    #[inline(always)]
    pub fn specialised<T>(self, mut work: impl FnMut(Self) -> T) -> T {
        match self.flushes || self.rounds_once {
            true => work(self),
            false => work(Self { flushes: false, rounds_once: false, ..self }),
        }
    }

    /// Returns `[ratio, allowed]` for one finite element: its error divided by the allowed error,
    /// and that allowed error.
    #[inline(always)]
    pub fn measure(self, value: f64, wanted: f64, deviation: f64) -> [f64; 2] {
        let (error, allowed) = ((value - wanted).abs(), self.deviations * deviation);
        // `reach` is the distance from `value` to the end of the interval that rounds to it. If
        // `value` is a power of two, that end is half as far away on the side towards zero.
        let inner = f64::from_bits(value.abs().to_bits() - u64::from(wanted.abs() < value.abs()));
        let reach = if self.rounds_once { self.format.ulp(inner) / 2.0 } else { 0.0 };
        let ratio = if error > reach { ratio(error - reach, allowed) } else { 0.0 };
        let is_flushed = self.flushes & (value == 0.0) & (error < self.format.min_normal + allowed);
        match is_flushed {
            true => [0.0, self.format.min_normal],
            false => [ratio, if (allowed > 0.0) | (ratio > 0.0) { allowed + reach } else { 0.0 }],
        }
    }
}
