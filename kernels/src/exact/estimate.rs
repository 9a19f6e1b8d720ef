//! A tensor of exact values, and what is known of their errors.

use super::alike;
use super::floor::floor;
use crate::graph::{Node, Op};

/// Exact values, with the variance of a sound implementation's error in each.
#[derive(Clone, Default)]
pub struct Estimate {
    pub(super) shape: Vec<usize>,
    pub(super) value: Vec<f64>,
    /// Empty when no element has any error.
    pub(super) variance: Vec<f64>,
    /// The part of the error that pulls all elements one way, such as a rounded scalar.
    pub(super) bias: Field,
    /// The part that elements share along some axes, such as a broadcast mean.
    pub(super) shared: Field,
    /// One over the root of the number of independent errors in the tensor.
    pub(super) spread: f64,
    pub(super) alternatives: Vec<Alternative>,
    /// No sound implementation gives an element below this.
    pub(super) floor: Option<f64>,
    /// The nodes whose errors arrive here element by element.
    pub(super) lineage: Vec<usize>,
    /// The length of the sums that gave these values, if sums did.
    pub(super) terms: usize,
    /// Whether the values are indices or a mask.
    pub(super) is_integer: bool,
}

/// One of the results that are right for an element near a jump.
#[derive(Clone, Copy, Debug)]
pub struct Alternative {
    /// The element's row-major position.
    pub flat: usize,
    /// The result.
    pub value: f64,
    /// The variance of its error.
    pub variance: f64,
}

/// How far, and which way, each element moves with an error that has a common cause. Such errors
/// add up in a sum instead of averaging out. They are counted in the variance too.
#[derive(Clone, Default)]
pub(super) struct Field {
    /// A bit for each axis along which the cause is the same.
    pub axes: u32,
    /// Empty when there is no such error.
    pub deviation: Vec<f64>,
}

impl Field {
    pub fn everywhere(deviation: Vec<f64>) -> Self {
        Self { axes: u32::MAX, deviation }
    }

    pub fn along(axis: usize, deviation: Vec<f64>) -> Self {
        Self { axes: 1 << axis, deviation }
    }

    pub fn is_empty(&self) -> bool {
        self.deviation.is_empty()
    }

    pub fn covers(&self, axis: usize) -> bool {
        !self.is_empty() && self.axes >> axis & 1 == 1
    }

    /// Takes in another cause. Separate causes must not cancel, so they add as squares.
    pub fn merge(&mut self, other: Self) {
        if self.is_empty() {
            *self = other;
        } else if !other.is_empty() {
            self.axes |= other.axes;
            self.deviation.iter_mut().zip(other.deviation).for_each(|(a, b)| *a = combine(*a, b));
        }
    }
}

/// Two deviations added as squares, with the sign of the larger.
#[inline]
pub(super) fn combine(a: f64, b: f64) -> f64 {
    (a * a + b * b).sqrt().copysign(a + b)
}

impl Estimate {
    pub(super) fn new(shape: &[usize], value: Vec<f64>, variance: Vec<f64>) -> Self {
        Self { shape: shape.to_vec(), value, variance, ..Self::default() }
    }

    /// The exact values, in row-major order.
    pub fn values(&self) -> &[f64] {
        &self.value
    }

    /// The variance of an element's error. Infinity means that a sound result may be anything.
    #[inline]
    pub fn variance(&self, flat: usize) -> f64 {
        self.variance.get(flat).copied().unwrap_or(0.0)
    }

    /// One over the root of the number of independent errors: 1 if all elements err together.
    pub fn spread(&self) -> f64 {
        self.spread
    }

    /// For elements near a jump, each result that is right, in order of position.
    pub fn alternatives(&self) -> &[Alternative] {
        &self.alternatives
    }

    pub(super) fn is_exact(&self) -> bool {
        self.variance.is_empty()
    }

    pub(super) fn fields(&self) -> [&Field; 2] {
        [&self.bias, &self.shared]
    }

    pub(super) fn fields_mut(&mut self) -> [&mut Field; 2] {
        [&mut self.bias, &mut self.shared]
    }

    /// The mean share of the variance that `part` gives for an element, from a sample.
    pub(super) fn share(&self, part: impl Fn(usize) -> f64) -> f64 {
        let shares = alike::sample(self.variance.len())
            .map(|flat| part(flat) / self.variance[flat])
            .filter(|share| share.is_finite());
        let (sum, count) =
            shares.fold((0.0, 0.0), |(sum, n), share| (sum + share.min(1.0), n + 1.0));
        sum / f64::max(count, 1.0)
    }

    /// Completes a node's result: drops what does not matter and notes what later nodes ask.
    pub(super) fn settle(&mut self, id: usize, node: &Node, operands: &[&Self], summed: bool) {
        self.floor = floor(node, operands);
        self.is_integer = !node.dtype().is_float();
        if self.variance.iter().all(|&variance| variance == 0.0) {
            (self.variance, self.spread) = (vec![], 0.0);
        } else if !matches!(node.op(), Op::Scalar(_)) {
            self.spread = self.spread.max(alike::spread(&self.value, &self.variance));
            self.lineage = lineage(id, node.op(), operands);
        }
        let variance = std::mem::take(&mut self.variance);
        // Even a sum over the whole tensor would get under a tenth of its variance from these.
        let negligible = 0.1 / variance.len() as f64;
        for field in self.fields_mut() {
            field.deviation.iter_mut().filter(|x| !x.is_finite()).for_each(|x| *x = 0.0);
            let mut pairs = field.deviation.iter().zip(&variance);
            if !summed || field.axes == 0 || pairs.all(|(x, total)| x * x <= negligible * total) {
                *field = Field::default();
            }
        }
        self.variance = variance;
    }
}

fn lineage(id: usize, op: &Op, operands: &[&Estimate]) -> Vec<usize> {
    const REMEMBERED: usize = 8;
    let keeps_position = matches!(
        op,
        Op::Unary(_)
            | Op::Binary(_)
            | Op::Where
            | Op::Cast
            | Op::Softmax { .. }
            | Op::Norm { .. }
            | Op::Reshape
            | Op::Broadcast
    );
    let inherited = operands.iter().filter(|_| keeps_position).flat_map(|x| &x.lineage);
    let mut lineage: Vec<usize> = inherited.copied().collect();
    lineage.sort_unstable_by(|a, b| b.cmp(a));
    lineage.dedup();
    lineage.truncate(REMEMBERED);
    if lineage.is_empty() { vec![id] } else { lineage }
}
