//! The input values that each stress family (a named kind of numerically hard values) generates.

use super::range::{InputContents, ValueRange};
use crate::config::options::Family;
use crate::{DType, HostTensor};
use tensor_parity_kernels::tensor::dtype::{self, StressMagnitudes};
use tensor_parity_kernels::tensor::float::FloatFormat;
use tensor_parity_kernels::tensor::quant::ScaleRange;
use tensor_parity_kernels::tensor::random::RandomStream;

/// How a stress run replaces a tensor's values with hard ones. A row is a slice along the last
/// axis.
#[derive(Clone, Copy)]
pub(super) enum FamilyChange {
    /// Each element is redrawn as this function of a standard normal value and the dtype.
    Draw(fn(f64, DType) -> f64),
    /// Each element is redrawn with a standard deviation of 1 around a large mean. The field is the
    /// sign of the mean, 1 or -1.
    Shift(f64),
    /// Every element becomes 0.
    Zeros,
    /// Every second element becomes -0.
    NegativeZeros,
    /// The input becomes a large negative constant, and the other inputs become the same constant
    /// with a positive sign.
    Oppose,
    /// The last element of each row becomes far larger than the rest.
    Spike,
    /// One element is replaced by the second field, a NaN or an Inf. The first field is its
    /// relative position, from 0 to 1, both among the rows and within its row.
    Plant(f64, f64),
    /// Part of every second row becomes -Inf, or `false` in a `bool` mask. The fields are the start
    /// and end of that part, as fractions of the row's length.
    Mask(f64, f64),
}

const INF: f64 = f64::INFINITY;
/// The magnitude of the constant inputs in the stress run `opposite_signs`. In attention with a
/// head size of 64, `q` and `k` of this magnitude give logits of -131072, below the -5e4 that some
/// kernels use in place of -Inf. It is a power of two, so the logits have no rounding error.
const OPPOSED: f64 = 128.0;

/// The standard deviation of the inputs in the stress run `large`. Its square overflows `f16`, and
/// its exponential overflows `f32`.
pub(super) const LARGE: f64 = 300.0;
/// The standard deviation of the inputs in the stress run `small`. Its square is close to the usual
/// epsilon of a norm, so a wrong epsilon shows.
pub(super) const SMALL: f64 = 2e-3;
/// Standard normal values divided by this are nearly all below 1, so that they are subnormal once
/// multiplied by the smallest normal number.
const BELOW_NORMAL: f64 = 8.0;
/// The input values of the stress runs `constant` and `large_constant`. No binary format represents
/// them exactly, so sums of them have rounding errors.
const CONSTANT: f64 = 0.7;
const LARGE_CONSTANT: f64 = 300.3;

fn magnitudes(dtype: DType) -> StressMagnitudes {
    dtype::stress_sizes(dtype).expect("only floats are changed")
}

/// True if the hard values of `family` can be given to an input whose permitted values are `range`.
pub(super) fn suits(family: Family, range: ValueRange) -> bool {
    match (FamilyChange::of(family), range.kind) {
        (_, InputContents::Blocks(_)) => scales(family).is_some(),
        (FamilyChange::Mask(..), InputContents::Biases | InputContents::Flags) => {
            range.has_infinity
        }
        (_, InputContents::Flags) => false,
        (change, InputContents::Numbers | InputContents::Biases) => change.suits(range),
    }
}

/// The block scales that a randomly generated quantised input gets in the stress run `family`, or
/// `None` if that run does not apply to quantised inputs.
pub(super) fn scales(family: Family) -> Option<ScaleRange> {
    match family {
        Family::Huge => Some(ScaleRange::Largest),
        Family::Subnormal => Some(ScaleRange::Subnormal),
        Family::Zeros => Some(ScaleRange::Zero),
        _ => None,
    }
}

impl FamilyChange {
    pub fn of(family: Family) -> Self {
        match family {
            Family::LargeMean => Self::Shift(1.0),
            Family::NegativeMean => Self::Shift(-1.0),
            Family::Large => Self::Draw(|z, _| z * LARGE),
            Family::Huge => Self::Draw(|z, dtype| z * magnitudes(dtype).extreme),
            Family::Small => Self::Draw(|z, _| z * SMALL),
            Family::Tiny => Self::Draw(|z, dtype| z / magnitudes(dtype).extreme),
            Family::Subnormal => {
                Self::Draw(|z, dtype| z * FloatFormat::of(dtype).min_normal / BELOW_NORMAL)
            }
            Family::Constant => Self::Draw(|_, _| CONSTANT),
            Family::LargeConstant => Self::Draw(|_, _| LARGE_CONSTANT),
            Family::Zeros => Self::Zeros,
            Family::Halves => Self::Draw(|z, _| (z * 2.0).floor() + 0.5),
            Family::NegativeZero => Self::NegativeZeros,
            Family::TailSpike => Self::Spike,
            Family::NanStart => Self::Plant(0.0, f64::NAN),
            Family::NanMiddle => Self::Plant(0.5, f64::NAN),
            Family::NanEnd => Self::Plant(1.0, f64::NAN),
            Family::InfStart => Self::Plant(0.0, INF),
            Family::InfMiddle => Self::Plant(0.5, INF),
            Family::InfEnd => Self::Plant(1.0, INF),
            Family::NegInfStart => Self::Plant(0.0, -INF),
            Family::NegInfMiddle => Self::Plant(0.5, -INF),
            Family::NegInfEnd => Self::Plant(1.0, -INF),
            Family::MaskedFirstHalf => Self::Mask(0.0, 0.5),
            Family::MaskedSecondHalf => Self::Mask(0.5, 1.0),
            Family::MaskedRow => Self::Mask(0.0, 1.0),
            Family::OppositeSigns => Self::Oppose,
        }
    }

    /// True if the change can be applied to a float input whose permitted values are `range`. An
    /// Inf must have a sign that the range permits, but may lie beyond the range's ends.
    fn suits(self, range: ValueRange) -> bool {
        let has_sign_of =
            |x: f64| if x < 0.0 { range.has_negative() } else { range.has_positive() };
        match self {
            Self::Draw(_) | Self::Spike => range.has_positive() || range.has_negative(),
            Self::Shift(sign) => has_sign_of(sign),
            Self::Zeros => range.has_zero,
            Self::NegativeZeros => range.has_zero && range.has_negative(),
            Self::Plant(_, value) => value.is_nan() || range.has_infinity && has_sign_of(value),
            Self::Mask(..) => range.has_infinity && range.has_negative(),
            Self::Oppose => range.has_negative(),
        }
    }

    pub fn is_nonfinite(self) -> bool {
        matches!(self, Self::Plant(..) | Self::Mask(..))
    }

    /// True if these hard values are also given to all inputs at once, besides to each input in
    /// turn.
    pub fn runs_on_all(self) -> bool {
        matches!(self, Self::Draw(_) | Self::Shift(_) | Self::Zeros | Self::NegativeZeros)
    }

    /// The change to the other inputs, in a run that applies this change to one input.
    pub fn for_others(self) -> Option<Self> {
        matches!(self, Self::Oppose).then_some(Self::Draw(|_, _| OPPOSED))
    }

    /// The new values of `tensor`, within `range`.
    pub fn apply(
        self,
        tensor: &HostTensor,
        range: ValueRange,
        mut stream: RandomStream,
    ) -> Vec<f64> {
        let (mut values, dtype) = (tensor.to_f64_vec(), tensor.dtype());
        let width = tensor.shape().last().copied().unwrap_or(1);
        let part = |fraction: f64, len: usize| (fraction * len as f64) as usize;
        let mut draw = |value: &dyn Fn(f64) -> f64| {
            let normal = stream.normal(tensor.len(), 0.0, 1.0);
            normal.into_iter().map(|z| range.confine(value(z), dtype)).collect()
        };
        match self {
            Self::Draw(value) => values = draw(&|z| value(z, dtype)),
            Self::Shift(sign) => values = draw(&|z| z + sign * magnitudes(dtype).large_mean),
            Self::Zeros => values.fill(0.0),
            Self::NegativeZeros => values.iter_mut().step_by(2).for_each(|x| *x = -0.0),
            Self::Oppose => values.fill(range.confine(-OPPOSED, dtype)),
            Self::Spike => spike(&mut values, width, range, dtype),
            Self::Plant(fraction, value) => {
                let rows = values.len() / width;
                let row = part(fraction, rows).min(rows - 1);
                values[row * width + part(fraction, width).min(width - 1)] = value;
            }
            Self::Mask(from, to) => {
                let masked = if range.kind == InputContents::Flags { 0.0 } else { -INF };
                for row in values.chunks_mut(width).step_by(2) {
                    row[part(from, width)..part(to, width)].fill(masked);
                }
            }
        }
        values
    }
}

/// Sets the last element of each row to a value at least 100 times as large as the others. If
/// `range` does not permit so large a value, the other elements are scaled down.
fn spike(values: &mut [f64], width: usize, range: ValueRange, dtype: DType) {
    const RATIO: f64 = 100.0;
    let largest =
        values.iter().filter(|x| x.is_finite()).fold(0f64, |largest, x| largest.max(x.abs()));
    let peak = range.confine(RATIO * largest.max(1.0), dtype);
    if peak.abs() < RATIO * largest {
        let scale = peak.abs() / (RATIO * largest);
        for x in values.iter_mut().filter(|x| x.is_finite()) {
            *x = range.confine(*x * scale, dtype);
        }
    }
    values.chunks_mut(width).for_each(|row| row[width - 1] = peak);
}
