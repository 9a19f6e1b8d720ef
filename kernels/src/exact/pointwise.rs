//! Carrying errors through an elementwise operation, given its rule for one element.

use super::alike;
use super::estimate::{Estimate, Field, combine};
use super::precision::Precision;
use crate::{movement, shape};
use std::borrow::Cow;

/// One element of an operand.
#[derive(Clone, Copy)]
pub(super) struct Point {
    pub value: f64,
    pub variance: f64,
}

impl Point {
    /// Whether a sound implementation might have `x` here.
    #[inline]
    pub fn reaches(self, x: f64) -> bool {
        let gap = self.value - x;
        self.variance > 0.0 && gap * gap <= super::REACH * super::REACH * self.variance
    }
}

/// What an operation does at one element.
#[derive(Clone, Copy)]
pub(super) struct Local<const N: usize> {
    pub value: f64,
    /// How much of each operand's error arrives.
    pub slopes: [f64; N],
    /// The variance that the operation adds.
    pub variance: f64,
    /// The part of the added error that has a known direction.
    pub bias: f64,
    /// Whether a sound result may be anything.
    pub is_open: bool,
}

impl<const N: usize> Local<N> {
    /// A result that adds no error.
    #[inline]
    pub fn new(value: f64, slopes: [f64; N]) -> Self {
        Self { value, slopes, variance: 0.0, bias: 0.0, is_open: false }
    }

    /// A result that may be anything, because an operand is within its error of a pole.
    #[inline]
    pub fn unbounded(value: f64) -> Self {
        Self { is_open: true, ..Self::new(value, [0.0; N]) }
    }

    #[inline]
    pub fn plus(self, variance: f64) -> Self {
        Self { variance: self.variance + variance, ..self }
    }

    #[inline]
    pub fn biased(self, bias: f64) -> Self {
        Self { bias: self.bias + bias, ..self }
    }

    /// Adds the rounding of the result.
    #[inline]
    pub fn stored(self, precision: &Precision) -> Self {
        self.plus(precision.store.variance(self.value)).biased(-precision.store.flushed(self.value))
    }
}

/// An array broadcast to the result's shape. One of a single element, or of none, is not expanded.
pub(super) struct Broadcast<'a> {
    data: Cow<'a, [f64]>,
    mask: usize,
}

impl<'a> Broadcast<'a> {
    pub fn new(data: &'a [f64], from: &[usize], to: &[usize]) -> Self {
        match data.len() {
            0 => Self { data: Cow::Borrowed(&[0.0]), mask: 0 },
            1 => Self { data: Cow::Borrowed(data), mask: 0 },
            _ => Self { data: movement::expand(data, from, to), mask: usize::MAX },
        }
    }

    #[inline]
    pub fn at(&self, flat: usize) -> f64 {
        self.data[flat & self.mask]
    }
}

/// Applies `rule` to each element of the broadcast operands. It also gets the element's position.
#[inline]
pub(super) fn map<const N: usize>(
    operands: [&Estimate; N],
    precision: &Precision,
    mut rule: impl FnMut([Point; N], usize) -> Local<N>,
) -> Estimate {
    let to = operands.iter().try_fold(vec![], |to, x| shape::broadcast(&to, &x.shape));
    let to = to.expect("the graph checked the shapes");
    let count = shape::count(&to);
    let values = operands.map(|x| Broadcast::new(&x.value, &x.shape, &to));
    let variances = operands.map(|x| Broadcast::new(&x.variance, &x.shape, &to));
    let points = |flat| -> [Point; N] {
        std::array::from_fn(|i| Point {
            value: values[i].at(flat),
            variance: variances[i].at(flat),
        })
    };
    let is_related =
        N == 2 && operands[0].lineage.iter().any(|id| operands[N - 1].lineage.contains(id));

    let mut out = Estimate::new(&to, Vec::with_capacity(count), Vec::with_capacity(count));
    let mut common = Common::new(operands, &to, precision.summed);
    for flat in 0..count {
        let points = points(flat);
        let local = rule(points, flat);
        let parts = inherited(&points, &local);
        let mut variance = parts.iter().sum::<f64>() + local.variance;
        // Errors from one source may add in full. They never cancel: `a*b - a*b` is not 0 under FMA.
        if N == 2 && (is_related || points[0].value == points[N - 1].value) {
            variance += 2.0 * parts[0].sqrt() * parts[N - 1].sqrt();
        }
        if local.is_open || !(variance.is_finite() && local.value.is_finite()) {
            let is_open = local.is_open
                || points
                    .iter()
                    .zip(local.slopes)
                    .any(|(x, by)| x.variance == f64::INFINITY && by != 0.0);
            variance = if is_open || local.value.is_finite() { f64::INFINITY } else { 0.0 };
        }
        out.value.push(local.value);
        out.variance.push(variance);
        if let Some(common) = &mut common {
            common.push(flat, &local);
        }
    }
    if let Some(common) = common {
        (out.bias, out.shared) = (common.bias, common.shared);
    }
    out.spread =
        operands.iter().enumerate().filter(|(_, x)| x.spread > 0.0).fold(0.0, |sum, (i, x)| {
            let shares = alike::sample(count).map(|flat| {
                inherited(&points(flat), &rule(points(flat), flat))[i] / out.variance[flat]
            });
            let (total, taken) =
                shares.filter(|s| s.is_finite()).fold((0.0, 0.0), |(t, n), s| (t + s, n + 1.0));
            sum + x.spread * total / f64::max(taken, 1.0)
        });
    out
}

/// The variance that arrives from each operand.
#[inline]
fn inherited<const N: usize>(points: &[Point; N], local: &Local<N>) -> [f64; N] {
    std::array::from_fn(|i| match (points[i].variance, local.slopes[i]) {
        (0.0, _) | (_, 0.0) => 0.0,
        (variance, slope) => slope * (slope * variance),
    })
}

/// The errors with a common cause, on their way through the operation.
struct Common<'a, const N: usize> {
    biases: [Broadcast<'a>; N],
    incoming: [Field; N],
    bias: Field,
    shared: Field,
}

impl<'a, const N: usize> Common<'a, N> {
    fn new(operands: [&'a Estimate; N], to: &[usize], is_needed: bool) -> Option<Self> {
        is_needed.then(|| {
            let incoming = operands.map(|x| x.shared_as(to));
            let present = incoming.iter().filter(|field| !field.is_empty());
            Self {
                biases: operands.map(|x| Broadcast::new(&x.bias.deviation, &x.shape, to)),
                bias: Field::everywhere(Vec::with_capacity(shape::count(to))),
                shared: Field { axes: present.fold(0, |axes, f| axes | f.axes), deviation: vec![] },
                incoming,
            }
        })
    }

    #[inline]
    fn push(&mut self, flat: usize, local: &Local<N>) {
        let through = |start: f64, of: &dyn Fn(usize) -> f64| {
            (0..N).fold(start, |sum, i| match of(i) {
                0.0 => sum,
                deviation => combine(sum, local.slopes[i] * deviation),
            })
        };
        self.bias.deviation.push(through(local.bias, &|i| self.biases[i].at(flat)));
        if self.shared.axes != 0 {
            let of = |i: usize| self.incoming[i].deviation.get(flat).copied().unwrap_or(0.0);
            self.shared.deviation.push(through(0.0, &of));
        }
    }
}
