//! A tensor of exact values, and what is known of their errors.

use super::alike;
use crate::graph::{Binary, Node, Op, Reduction, Unary, shape_ops};
use crate::{eager, movement, shape};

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

    /// The result of moving elements. `rearrange` gets one array of each operand and the value
    /// that padding has in it.
    pub(super) fn rearranged(
        operands: &[&Self],
        to: &[usize],
        fill: f64,
        rearrange: impl Fn(&[movement::Operand<'_, f64>], f64) -> Vec<f64>,
    ) -> Self {
        let array = |pick: fn(&Self) -> &Vec<f64>, fill| {
            if fill == 0.0 && operands.iter().all(|x| pick(x).is_empty()) {
                return vec![];
            }
            let zeros = |x: &Self| vec![0.0; x.value.len() - pick(x).len()];
            let zeros: Vec<_> = operands.iter().map(|x| zeros(x)).collect();
            let arrays = operands.iter().zip(&zeros).map(|(x, zeros)| {
                (if pick(x).is_empty() { &zeros[..] } else { &pick(x)[..] }, &x.shape[..])
            });
            rearrange(&arrays.collect::<Vec<_>>(), fill)
        };
        let mut value = array(|x| &x.value, fill);
        value.resize(shape::count(to), fill);
        Self {
            bias: Field::everywhere(array(|x| &x.bias.deviation, 0.0)),
            shared: Field {
                axes: operands.iter().fold(0, |axes, x| axes | x.shared.axes),
                deviation: array(|x| &x.shared.deviation, 0.0),
            },
            spread: operands.iter().map(|x| x.spread * x.value.len() as f64).sum::<f64>()
                / operands.iter().map(|x| x.value.len()).sum::<usize>().max(1) as f64,
            ..Self::new(to, value, array(|x| &x.variance, 0.0))
        }
    }

    /// The result of a shape operation.
    pub(super) fn moved(op: &Op, operands: &[&Self], to: &[usize]) -> Self {
        let x = operands[0];
        if *op == Op::Reshape {
            return x.clone().reshaped(to);
        }
        let mut out = Self::rearranged(operands, to, eager::padding(op), |arrays, fill| {
            movement::apply(op, arrays, to, fill)
        });
        match op {
            Op::Permute { order } => {
                let moved = |(new, old): (usize, &usize)| (x.shared.axes >> old & 1) << new;
                out.shared.axes = order.iter().enumerate().map(moved).sum();
            }
            Op::Broadcast => out.shared = x.shared_as(to),
            _ => {}
        }
        out
    }

    /// The same elements in another shape. An axis is shared if it overlaps one that was.
    pub(super) fn reshaped(mut self, to: &[usize]) -> Self {
        let spans = |shape: &[usize]| -> Vec<_> {
            shape::strides(shape).into_iter().zip(shape).map(|(by, size)| (by, by * size)).collect()
        };
        let old = spans(&self.shape);
        let is_shared = |&(_, (low, high)): &(usize, (usize, usize))| {
            (0..old.len()).any(|i| self.shared.covers(i) && low.max(old[i].0) < high.min(old[i].1))
        };
        let axes = spans(to).into_iter().enumerate().filter(is_shared).map(|(axis, _)| 1 << axis);
        self.shared.axes = axes.sum();
        self.shape = to.to_vec();
        self
    }

    /// The shared error after broadcasting: copies of one element share all of its error.
    pub(super) fn shared_as(&self, to: &[usize]) -> Field {
        let strides = shape::broadcast_strides(&self.shape, to);
        let copied: u32 =
            (0..to.len()).filter(|&i| strides[i] == 0 && to[i] > 1).map(|i| 1 << i).sum();
        let axes = copied | self.shared.axes << (to.len() - self.shape.len());
        if copied == 0 {
            return Field { axes, deviation: self.shared.deviation.clone() };
        }
        let unbiased = |(flat, variance): (usize, &f64)| {
            let bias = self.bias.deviation.get(flat).unwrap_or(&0.0);
            (variance - bias * bias).max(0.0).sqrt()
        };
        let deviation: Vec<f64> = self.variance.iter().enumerate().map(unbiased).collect();
        if deviation.iter().all(|&deviation| deviation == 0.0) {
            return Field::default();
        }
        Field { axes, deviation: movement::expand(&deviation, &self.shape, to).into_owned() }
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

/// A bound from below that holds under any rounding, so that `sqrt(x * x + eps)` is not taken to
/// be near a pole however uncertain `x` is.
fn floor(node: &Node, operands: &[&Estimate]) -> Option<f64> {
    let floors = || operands.iter().map(|x| x.floor);
    let positive = |slot: usize| operands[slot].floor.filter(|&floor| floor >= 0.0);
    match *node.op() {
        Op::Input(_) => None,
        Op::Scalar(value) => Some(crate::float::round(value, node.dtype()).min(value)),
        Op::Unary(Unary::Abs | Unary::Sqr | Unary::Relu | Unary::Exp | Unary::Sigmoid)
        | Op::Softmax { log: false, .. }
        | Op::Reduce { kind: Reduction::Var { .. }, .. } => Some(0.0),
        Op::Unary(Unary::Sqrt) => Some(positive(0).map_or(0.0, f64::sqrt)),
        Op::Binary(Binary::Mul) if node.operands()[0] == node.operands()[1] => Some(0.0),
        Op::Binary(Binary::Pow) if operands[1].value.iter().all(|power| power % 2.0 == 0.0) => {
            Some(0.0)
        }
        Op::Binary(Binary::Mul | Binary::Div) => positive(0).and(positive(1)).and(Some(0.0)),
        Op::Binary(Binary::Add) => floors().sum(),
        Op::Binary(Binary::Maximum) => floors().flatten().reduce(f64::max),
        Op::Cast => positive(0).map(|floor| crate::float::round(floor, node.dtype()).min(floor)),
        Op::Reduce {
            kind: Reduction::Sum | Reduction::Mean | Reduction::Max | Reduction::Min,
            ..
        }
        | Op::Cumsum { .. }
        | Op::MaxPool2d(_) => positive(0),
        Op::AvgPool2d(_) => positive(0).and(Some(0.0)),
        Op::Pad { value, .. } => operands[0].floor.map(|floor| floor.min(value)),
        #[allow(unreachable_patterns, reason = "padding is handled above")]
        Op::Binary(Binary::Minimum) | shape_ops!() => {
            floors().try_fold(f64::INFINITY, |lowest, floor| Some(lowest.min(floor?)))
        }
        _ => None,
    }
}
