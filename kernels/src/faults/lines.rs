//! The operations that sum along a line, with a fault in them.

use super::{Fault, SummationOrder};
use crate::DType;
use crate::graph::Node;
use crate::ops::products::dense;
use crate::ops::{Op, Reduction};
use crate::tensor::float::{self, FloatFormat};
use crate::tensor::movement::{self, Shaped};
use crate::tensor::{dtype, shape};
use std::array::from_fn;

/// A fault in an operation of this dtype.
#[derive(Clone, Copy)]
struct FaultyArithmetic(Fault, DType);

/// The node's result, if it is such an operation.
pub(super) fn apply(fault: Fault, node: &Node, operands: &[Shaped<'_, f64>]) -> Option<Vec<f64>> {
    let (faulty, (x, from)) = (FaultyArithmetic(fault, node.dtype()), *operands.first()?);
    let along = |axis: usize, rule: &dyn Fn(&[f64]) -> Vec<f64>| {
        let lines = movement::to_lines(x, from, axis);
        let results = lines.chunks(from[axis].max(1)).flat_map(rule).collect();
        (from[axis] > 0).then(|| movement::from_lines(results, node.shape(), axis))
    };
    match *node.op() {
        Op::Reduce { kind: Reduction::Sum, axis } => along(axis, &|line| vec![faulty.total(line)]),
        Op::Reduce { kind: Reduction::Mean, axis } => {
            along(axis, &|line| vec![faulty.total(line) / faulty.divisor(line, 0)])
        }
        Op::Reduce { kind: Reduction::Var { correction }, axis } => {
            along(axis, &|line| vec![faulty.moments(line, true, correction).1])
        }
        Op::Softmax { axis, log } => along(axis, &|line| faulty.softmax(line, log)),
        Op::Norm { centered, eps, weight, bias } => {
            let mut y = along(from.len() - 1, &|line| faulty.normalize(line, centered, eps))?;
            let each = |slot: usize| movement::expand(operands[slot].0, operands[slot].1, from);
            if weight {
                y.iter_mut().zip(&*each(1)).for_each(|(y, weight)| *y *= weight);
            }
            if bias {
                y.iter_mut().zip(&*each(operands.len() - 1)).for_each(|(y, bias)| *y += bias);
            }
            Some(y)
        }
        Op::Matmul => faulty.matmul(operands[0], operands[1]),
        _ => None,
    }
}

impl FaultyArithmetic {
    fn total(self, terms: &[f64]) -> f64 {
        match self.0 {
            Fault::NarrowSums(dtype, order, _) => order.total(terms, dtype),
            Fault::OnePassVariance(order) => order.total(terms, dtype::working(self.1)),
            Fault::Dropped(part) => {
                let part = part.of(terms.len());
                terms[..part.start].iter().chain(&terms[part.end..]).sum()
            }
            _ => terms.iter().sum(),
        }
    }

    /// A product, or a square, as it is added to its sum.
    fn term(self, product: f64) -> f64 {
        match self.0 {
            Fault::NarrowSums(dtype, _, true) => FloatFormat::of(dtype).nearest(product),
            Fault::NarrowSums(..) => product,
            Fault::NarrowSquares => float::round(product, self.1),
            _ => self.working(product),
        }
    }

    /// A value in the working type, where that is part of the fault.
    fn working(self, value: f64) -> f64 {
        if self.0.is_of_rounding() { float::round(value, dtype::working(self.1)) } else { value }
    }

    fn divisor(self, line: &[f64], correction: usize) -> f64 {
        let other = usize::from(correction == 0);
        line.len().saturating_sub(if self.0 == Fault::OtherDivisor { other } else { correction })
            as f64
    }

    /// The center of a line, and the variance about it.
    fn moments(self, line: &[f64], is_centered: bool, correction: usize) -> (f64, f64) {
        let n = line.len() as f64;
        let center = if is_centered { self.working(self.total(line) / n) } else { 0.0 };
        let squares = |center: f64| {
            self.total(
                &line
                    .iter()
                    .map(|x| self.term(self.working(x - center).powi(2)))
                    .collect::<Vec<_>>(),
            )
        };
        let squares = match self.0 {
            Fault::OnePassVariance(_) => {
                n * (self.working(squares(0.0) / n) - self.working(center * center))
            }
            _ => squares(center),
        };
        (center, squares / self.divisor(line, correction))
    }

    fn normalize(self, line: &[f64], is_centered: bool, eps: f64) -> Vec<f64> {
        let (center, variance) = self.moments(line, is_centered != (self.0 == Fault::OtherNorm), 0);
        let root = match self.0 {
            Fault::Epsilon(eps) => (variance + eps).sqrt(),
            Fault::MisplacedEpsilon => variance.sqrt() + eps,
            _ => (variance + eps).sqrt(),
        };
        line.iter().map(|x| (x - center) / root).collect()
    }

    fn softmax(self, line: &[f64], is_log: bool) -> Vec<f64> {
        let mut line = line.to_vec();
        if let Fault::Masked(part) = self.0 {
            let part = part.of(line.len());
            line[part].fill(f64::NEG_INFINITY);
        }
        let max = line.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        let shift = if self.0 == Fault::Unshifted { 0.0 } else { max };
        let terms: Vec<f64> = line.iter().map(|x| self.working(libm::exp(x - shift))).collect();
        let total = self.working(self.total(&terms));
        let result = |(x, term): (&f64, f64)| {
            if is_log { x - shift - libm::log(total) } else { term / total }
        };
        line.iter().zip(terms).map(result).collect()
    }

    fn matmul(self, a: Shaped<'_, f64>, b: Shaped<'_, f64>) -> Option<Vec<f64>> {
        let ((_, m, k), (_, _, n)) = (shape::matrices(a.1), shape::matrices(b.1));
        match self.0 {
            _ if k == 0 => None,
            Fault::Dropped(part) => {
                let mut kept = a.0.to_vec();
                kept.chunks_mut(k).for_each(|row| row[part.of(k)].fill(0.0));
                Some(dense::matmul((&kept, a.1), b))
            }
            Fault::NarrowSums(dtype, order, also_products) => {
                let (pairs, format) = (dense::batch_pairs(a.1, b.1), FloatFormat::of(dtype));
                let product = |(i, j): (usize, usize)| {
                    let (a, b) = (&a.0[i * m * k..][..m * k], &b.0[j * k * n..][..k * n]);
                    narrow_product(a, b, k, (order, format, also_products))
                };
                Some(pairs.into_iter().flat_map(product).collect())
            }
            _ => None,
        }
    }
}

/// The product of two matrices with every addition rounded, and perhaps every term.
fn narrow_product(
    a: &[f64],
    b: &[f64],
    depth: usize,
    (order, format, also_products): (SummationOrder, FloatFormat, bool),
) -> Vec<f64> {
    const COLUMNS: usize = 8;
    let n = b.len() / depth;
    let (mut out, mut terms) = (vec![0.0; a.len() / depth * n], vec![]);
    for first in (0..n).step_by(COLUMNS) {
        let count = COLUMNS.min(n - first);
        let panel: Vec<[f64; COLUMNS]> =
            b.chunks(n).map(|row| from_fn(|at| row[first + at.min(count - 1)])).collect();
        for (row, out) in a.chunks(depth).zip(out.chunks_mut(n)) {
            terms.clear();
            terms.extend(row.iter().zip(&panel).map(|(x, ys)| ys.map(|y| x * y)));
            if also_products {
                terms.as_flattened_mut().iter_mut().for_each(|term| *term = format.nearest(*term));
            }
            out[first..][..count].copy_from_slice(&order.totals(&terms, format)[..count]);
        }
    }
    out
}
