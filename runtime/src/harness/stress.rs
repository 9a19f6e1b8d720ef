//! The families of hard input values that `stress` runs.

use crate::{DType, HostTensor, Inputs};
use tensor_parity_kernels::float::Format;
use tensor_parity_kernels::random::Stream;

/// Beyond this many float inputs, the others only take part in the families for all at once.
const MAX_INPUTS: usize = 8;

/// One family, on one float input or on all. Indices and masks are left as they are.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Stress {
    family: usize,
    input: Option<usize>,
}

/// How a family changes a tensor, whose last axis it takes as rows.
#[derive(Clone, Copy)]
enum Change {
    /// Each value from a fresh standard normal one and the dtype.
    Draw(fn(f64, DType) -> f64),
    /// Every other element becomes this.
    Alternate(f64),
    /// The last element of each row becomes far larger than the rest.
    Spike,
    /// One element, this far along the tensor and along its row, becomes this value.
    Plant(f64, f64),
    /// This part of every other row becomes -Inf.
    Mask(f64, f64),
}

const INF: f64 = f64::INFINITY;
const FAMILIES: &[(&str, Change)] = &[
    ("large_mean", Change::Draw(|z, dtype| z + large_mean(dtype))),
    ("negative_mean", Change::Draw(|z, dtype| z - large_mean(dtype))),
    ("large", Change::Draw(|z, _| z * 300.0)),
    ("huge", Change::Draw(|z, dtype| z * extreme(dtype))),
    ("small", Change::Draw(|z, _| z * 2e-3)),
    ("tiny", Change::Draw(|z, dtype| z / extreme(dtype))),
    ("subnormal", Change::Draw(|z, dtype| z * Format::of(dtype).min_normal / 8.0)),
    ("constant", Change::Draw(|_, _| 0.7)),
    ("large_constant", Change::Draw(|_, _| 300.3)),
    ("zeros", Change::Draw(|_, _| 0.0)),
    ("halves", Change::Draw(|z, _| (z * 2.0).floor() + 0.5)),
    ("negative_zero", Change::Alternate(-0.0)),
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

impl Stress {
    /// Each family on each float input in turn, and those that redraw values on all inputs at once.
    pub fn all(inputs: &Inputs) -> Vec<Self> {
        let floats: Vec<usize> =
            (0..inputs.len()).filter(|&at| is_stressed(&inputs.tensors()[at])).collect();
        let of_family = |family: usize| {
            let together = matches!(FAMILIES[family].1, Change::Draw(_) | Change::Alternate(_))
                && floats.len() > 1;
            floats
                .iter()
                .take(MAX_INPUTS)
                .map(|&at| Some(at))
                .chain(together.then_some(None))
                .map(move |input| Self { family, input })
        };
        (0..FAMILIES.len()).flat_map(of_family).collect()
    }

    pub fn family(self) -> &'static str {
        FAMILIES[self.family].0
    }

    /// Such as "`large_mean` in input `x`".
    pub fn describe(self, inputs: &Inputs) -> String {
        let name = self
            .input
            .and_then(|at| inputs.iter().nth(at))
            .map(|(name, _)| format!("input `{name}`"));
        format!("`{}` in {}", self.family(), name.as_deref().unwrap_or("all inputs"))
    }

    /// The input goes by its position, which needs no quoting in a shell.
    pub fn spell(self) -> String {
        self.input.map_or(self.family().to_owned(), |at| format!("{}.{at}", self.family()))
    }

    pub fn parse(text: &str) -> Option<Self> {
        let (name, input) =
            text.split_once('.').map_or((text, None), |(name, at)| (name, Some(at)));
        Some(Self {
            family: FAMILIES.iter().position(|family| family.0 == name)?,
            input: input.map(str::parse).transpose().ok()?,
        })
    }

    pub fn apply(self, inputs: &Inputs, seed: u64) -> Inputs {
        inputs.map(|at, tensor| {
            if self.input.is_some_and(|input| input != at) || !is_stressed(tensor) {
                return tensor.clone();
            }
            let stream = Stream::new(seed, &format!("{} {at}", self.family()));
            HostTensor::from_f64(
                FAMILIES[self.family].1.apply(tensor, stream),
                tensor.shape(),
                tensor.dtype(),
            )
        })
    }
}

fn is_stressed(tensor: &HostTensor) -> bool {
    tensor.dtype().is_float() && !tensor.is_empty()
}

impl Change {
    fn apply(self, tensor: &HostTensor, mut stream: Stream) -> Vec<f64> {
        let mut values = tensor.to_f64_vec();
        let width = tensor.shape().last().copied().unwrap_or(1);
        let part = |share: f64, of: usize| (share * of as f64) as usize;
        match self {
            Self::Draw(value) => {
                return stream
                    .normal(values.len(), 0.0, 1.0)
                    .into_iter()
                    .map(|z| value(z, tensor.dtype()))
                    .collect();
            }
            Self::Alternate(value) => values.iter_mut().step_by(2).for_each(|x| *x = value),
            Self::Spike => {
                let largest = values
                    .iter()
                    .filter(|x| x.is_finite())
                    .fold(1f64, |largest, x| largest.max(x.abs()));
                values.chunks_mut(width).for_each(|row| row[width - 1] = 100.0 * largest);
            }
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
