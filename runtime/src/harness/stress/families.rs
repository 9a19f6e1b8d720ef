//! The families of hard input values that `stress` runs.

use super::span::Span;
use crate::{DType, HostTensor};
use tensor_parity_kernels::float::Format;
use tensor_parity_kernels::random::Stream;

/// How a family changes a tensor, whose last axis it takes as rows.
#[derive(Clone, Copy)]
pub(super) enum Change {
    /// Each value from a fresh standard normal one and the dtype.
    Draw(fn(f64, DType) -> f64),
    /// Standard normal values around a large mean of this sign.
    Shift(f64),
    /// All zeros.
    Zeros,
    /// Every other element becomes -0.
    NegativeZeros,
    /// A large negative constant, while all other inputs become its opposite.
    Oppose,
    /// The last element of each row becomes far larger than the rest.
    Spike,
    /// One element, this far along the tensor and along its row, becomes this value.
    Plant(f64, f64),
    /// This part of every other row becomes -Inf.
    Mask(f64, f64),
}

const INF: f64 = f64::INFINITY;
/// In attention 64 wide, `q` and `k` of this size give logits of -131072, below the -5e4 that kernels
/// take for -Inf. As a power of two it leaves them exact.
const OPPOSED: f64 = 128.0;

/// A name is the key of its family's random values, and `macros/src/stress.rs` lists it too.
pub(super) const FAMILIES: &[(&str, Change)] = &[
    ("large_mean", Change::Shift(1.0)),
    ("negative_mean", Change::Shift(-1.0)),
    ("large", Change::Draw(|z, _| z * 300.0)),
    ("huge", Change::Draw(|z, dtype| z * extreme(dtype))),
    ("small", Change::Draw(|z, _| z * 2e-3)),
    ("tiny", Change::Draw(|z, dtype| z / extreme(dtype))),
    ("subnormal", Change::Draw(|z, dtype| z * Format::of(dtype).min_normal / 8.0)),
    ("constant", Change::Draw(|_, _| 0.7)),
    ("large_constant", Change::Draw(|_, _| 300.3)),
    ("zeros", Change::Zeros),
    ("halves", Change::Draw(|z, _| (z * 2.0).floor() + 0.5)),
    ("negative_zero", Change::NegativeZeros),
    ("tail_spike", Change::Spike),
    ("nan_start", Change::Plant(0.0, f64::NAN)),
    ("nan_middle", Change::Plant(0.5, f64::NAN)),
    ("nan_end", Change::Plant(1.0, f64::NAN)),
    ("inf_start", Change::Plant(0.0, INF)),
    ("inf_middle", Change::Plant(0.5, INF)),
    ("inf_end", Change::Plant(1.0, INF)),
    ("neg_inf_start", Change::Plant(0.0, -INF)),
    ("neg_inf_middle", Change::Plant(0.5, -INF)),
    ("neg_inf_end", Change::Plant(1.0, -INF)),
    ("masked_first_half", Change::Mask(0.0, 0.5)),
    ("masked_second_half", Change::Mask(0.5, 1.0)),
    ("masked_row", Change::Mask(0.0, 1.0)),
    ("opposite_signs", Change::Oppose),
];

/// A mean beside which the dtype still resolves a spread of 1.
fn large_mean(dtype: DType) -> f64 {
    match dtype {
        DType::BF16 => 100.0,
        DType::F16 => 1000.0,
        DType::F32 => 1e4,
        _ => 1e8,
    }
}

/// A size whose square still fits the type that the dtype is computed in.
fn extreme(dtype: DType) -> f64 {
    match dtype {
        DType::F16 => 8e3,
        DType::F64 => 1e50,
        _ => 1e15,
    }
}

impl Change {
    /// Whether it makes sense for an input of this span. Inf keeps a span's sign, though not its ends.
    pub fn suits(self, span: Span) -> bool {
        let has_sign_of = |x: f64| if x < 0.0 { span.has_negative() } else { span.has_positive() };
        match self {
            Self::Draw(_) | Self::Spike => span.has_positive() || span.has_negative(),
            Self::Shift(sign) => has_sign_of(sign),
            Self::Zeros => span.has_zero,
            Self::NegativeZeros => span.has_zero && span.has_negative(),
            Self::Plant(_, value) => value.is_nan() || has_sign_of(value),
            Self::Mask(..) | Self::Oppose => span.has_negative(),
        }
    }

    pub fn is_nonfinite(self) -> bool {
        matches!(self, Self::Plant(..) | Self::Mask(..))
    }

    /// Whether it also gets a run on all inputs at once.
    pub fn goes_on_all(self) -> bool {
        matches!(self, Self::Draw(_) | Self::Shift(_) | Self::Zeros | Self::NegativeZeros)
    }

    /// What becomes of the other inputs in a run on one.
    pub fn of_others(self) -> Option<Self> {
        matches!(self, Self::Oppose).then_some(Self::Draw(|_, _| OPPOSED))
    }

    pub fn apply(self, tensor: &HostTensor, span: Span, mut stream: Stream) -> Vec<f64> {
        let (mut values, dtype) = (tensor.to_f64_vec(), tensor.dtype());
        let width = tensor.shape().last().copied().unwrap_or(1);
        let part = |share: f64, of: usize| (share * of as f64) as usize;
        let mut draw = |value: &dyn Fn(f64) -> f64| {
            let normal = stream.normal(tensor.len(), 0.0, 1.0);
            normal.into_iter().map(|z| span.confine(value(z), dtype)).collect()
        };
        match self {
            Self::Draw(value) => values = draw(&|z| value(z, dtype)),
            Self::Shift(sign) => values = draw(&|z| z + sign * large_mean(dtype)),
            Self::Zeros => values.fill(0.0),
            Self::NegativeZeros => values.iter_mut().step_by(2).for_each(|x| *x = -0.0),
            Self::Oppose => values.fill(span.confine(-OPPOSED, dtype)),
            Self::Spike => spike(&mut values, width, span, dtype),
            Self::Plant(share, value) => {
                let rows = values.len() / width;
                values
                    [part(share, rows).min(rows - 1) * width + part(share, width).min(width - 1)] =
                    value;
            }
            Self::Mask(from, to) => values
                .chunks_mut(width)
                .step_by(2)
                .for_each(|row| row[part(from, width)..part(to, width)].fill(-INF)),
        }
        values
    }
}

/// Where the span has no room above the values, they give way instead.
fn spike(values: &mut [f64], width: usize, span: Span, dtype: DType) {
    const RATIO: f64 = 100.0;
    let largest =
        values.iter().filter(|x| x.is_finite()).fold(0f64, |largest, x| largest.max(x.abs()));
    let peak = span.confine(RATIO * largest.max(1.0), dtype);
    if peak.abs() < RATIO * largest {
        let scale = peak.abs() / (RATIO * largest);
        values
            .iter_mut()
            .filter(|x| x.is_finite())
            .for_each(|x| *x = span.confine(*x * scale, dtype));
    }
    values.chunks_mut(width).for_each(|row| row[width - 1] = peak);
}
