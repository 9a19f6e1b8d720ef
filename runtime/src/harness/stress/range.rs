//! The range of values that stress may give an input. It follows from how the graph function
//! created the input, so that, for example, a variance never becomes negative.

use crate::report::number::short;
use crate::trace::inputs::InputOrigin;
use crate::{DType, HostTensor, Quant};
use std::fmt;
use tensor_parity_kernels::tensor::float::FloatFormat;

/// The values that stress may give an input. The interval always extends to zero, but includes zero
/// only if `has_zero` is set.
///
/// For example, decay factors in `[0.9, 1]` get the range `(0, 1]`. They stay positive and at most
/// 1, but may become tiny, which is where kernels break.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct ValueRange {
    pub low: f64,
    pub high: f64,
    pub has_zero: bool,
    /// Whether the input's dtype can represent Inf, which some fp8 types cannot.
    pub has_infinity: bool,
    pub kind: InputContents,
}

/// The role of an input, which decides the kinds of hard values that stress may give it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum InputContents {
    /// Ordinary float values.
    Numbers,
    /// An additive attention mask. It may get -Inf, whatever the sign of its original values.
    Biases,
    /// A `bool` attention mask.
    Flags,
    /// The dequantised values of a randomly generated tensor in this block format.
    Blocks(Quant),
}

impl ValueRange {
    const ALL: Self = Self {
        low: f64::NEG_INFINITY,
        high: f64::INFINITY,
        has_zero: true,
        has_infinity: true,
        kind: InputContents::Numbers,
    };

    /// The values that stress may give an input, or `None` if it must not change the input.
    /// `is_mask` is true if the input is used as an attention mask.
    pub fn of(tensor: &HostTensor, origin: InputOrigin, is_mask: bool) -> Option<Self> {
        if tensor.is_empty() {
            return None;
        }
        if is_mask && tensor.dtype() == DType::Bool && origin != InputOrigin::Weight {
            return Some(Self { kind: InputContents::Flags, ..Self::ALL });
        }
        if !tensor.dtype().is_float() {
            return None;
        }
        let has_infinity = FloatFormat::of(tensor.dtype()).has_infinity;
        let range = Self::of_origin(tensor, origin)?;
        let kind = if is_mask { InputContents::Biases } else { range.kind };
        Some(Self { has_infinity, kind, ..range })
    }

    fn of_origin(tensor: &HostTensor, origin: InputOrigin) -> Option<Self> {
        match origin {
            InputOrigin::Discrete | InputOrigin::Weight | InputOrigin::Blocks => None,
            InputOrigin::Unpacked { quant, is_random } => {
                is_random.then_some(Self { kind: InputContents::Blocks(quant), ..Self::ALL })
            }
            InputOrigin::Unbounded => Some(Self::ALL),
            InputOrigin::Uniform(low, high) => {
                // A uniform fill excludes its upper end.
                let short_of_high = high * (1.0 - FloatFormat::of(tensor.dtype()).unit);
                Some(Self::around(low, high.min(short_of_high).max(low)))
            }
            InputOrigin::Listed => Some(Self::of_values(tensor)),
            // The user's own data shows which sign the input must have. But it is only one example,
            // so its minimum and maximum are not bounds.
            InputOrigin::Given => Some(match Self::of_values(tensor) {
                range if range.low == range.high => Self::ALL,
                range if range.low == 0.0 => Self { high: f64::INFINITY, ..range },
                range if range.high == 0.0 => Self { low: f64::NEG_INFINITY, ..range },
                _ => Self::ALL,
            }),
        }
    }

    /// The interval from `least` to `most`, extended to zero.
    fn around(least: f64, most: f64) -> Self {
        let has_zero = (least..=most).contains(&0.0);
        Self { low: least.min(0.0), high: most.max(0.0), has_zero, ..Self::ALL }
    }

    fn of_values(tensor: &HostTensor) -> Self {
        let numbers = tensor.to_f64_vec().into_iter().filter(|x| !x.is_nan());
        let ends = numbers.map(|x| (x, x)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
        ends.map_or(Self::ALL, |(least, most)| Self::around(least, most))
    }

    pub fn is_confined(self) -> bool {
        self.low.is_finite() || self.high.is_finite()
    }

    pub fn has_positive(self) -> bool {
        self.high > 0.0
    }

    pub fn has_negative(self) -> bool {
        self.low < 0.0
    }

    /// Moves `x` into the range: it gets a sign that the range permits, and is clamped to the ends.
    /// If the range excludes zero, the result is large enough not to round to zero in `dtype`.
    pub fn confine(self, x: f64, dtype: DType) -> f64 {
        let least = if self.has_zero { 0.0 } else { FloatFormat::of(dtype).quantum() };
        match (self.has_negative(), self.has_positive()) {
            (true, true) => x.clamp(self.low, self.high),
            (true, false) => (-x.abs().max(least)).max(self.low),
            (false, _) => x.abs().max(least).min(self.high),
        }
    }
}

/// Prints the range in interval notation, such as `(0, 1]`.
impl fmt::Display for ValueRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_reached = |end: f64| end.is_finite() && (end != 0.0 || self.has_zero);
        let open = if is_reached(self.low) { '[' } else { '(' };
        let close = if is_reached(self.high) { ']' } else { ')' };
        write!(f, "{open}{}, {}{close}", short(self.low), short(self.high))
    }
}
