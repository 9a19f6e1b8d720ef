//! The arithmetic that operations share when they run with a fault.

use super::{Fault, FaultSite};
use crate::tensor::dtype;
use crate::tensor::float::{self, FloatFormat};
use crate::tensor::movement::{self, Shaped};

/// One node that is run with a fault.
pub(crate) struct FaultyStep<'a> {
    pub fault: Fault,
    pub site: FaultSite<'a>,
    pub operands: &'a [Shaped<'a, f64>],
}

impl FaultyStep<'_> {
    /// Applies `rule` to each row of the first operand along an axis. Empty rows have no fault.
    pub fn along(&self, axis: usize, rule: impl Fn(&[f64]) -> Vec<f64>) -> Option<Vec<f64>> {
        let (x, from) = self.operands[0];
        let rows = movement::to_lines(x, from, axis);
        let results = rows.chunks(from[axis].max(1)).flat_map(rule).collect();
        (from[axis] > 0).then(|| movement::from_lines(results, self.site.shape(), axis))
    }

    /// The sum of `terms` under the fault.
    pub fn total(&self, terms: &[f64]) -> f64 {
        match self.fault {
            Fault::NarrowSums(dtype, order, _) => order.total(terms, dtype),
            Fault::OnePassVariance(order) => order.total(terms, dtype::working(self.site.dtype())),
            Fault::Dropped(part) => {
                let part = part.of(terms.len());
                terms[..part.start].iter().chain(&terms[part.end..]).sum()
            }
            _ => terms.iter().sum(),
        }
    }

    /// A product, or a square, as it is added to its sum.
    fn term(&self, product: f64) -> f64 {
        match self.fault {
            Fault::NarrowSums(dtype, _, true) => FloatFormat::of(dtype).nearest(product),
            Fault::NarrowSums(..) => product,
            Fault::NarrowSquares => float::round(product, self.site.dtype()),
            _ => self.working(product),
        }
    }

    /// A value in the working type, where that is part of the fault.
    pub fn working(&self, value: f64) -> f64 {
        let working = dtype::working(self.site.dtype());
        if self.fault.is_of_rounding() { float::round(value, working) } else { value }
    }

    pub fn divisor(&self, row: &[f64], correction: usize) -> f64 {
        let is_wrong = matches!(self.fault, Fault::OtherDivisor | Fault::RmsNormDivisor);
        let correction = if is_wrong { usize::from(correction == 0) } else { correction };
        row.len().saturating_sub(correction) as f64
    }

    /// The center of a line, and the variance about it.
    pub fn moments(&self, row: &[f64], is_centered: bool, correction: usize) -> (f64, f64) {
        let n = row.len() as f64;
        let center = if is_centered { self.working(self.total(row) / n) } else { 0.0 };
        let squares = |center: f64| {
            let terms = row.iter().map(|x| self.term(self.working(x - center).powi(2)));
            self.total(&Vec::from_iter(terms))
        };
        let squares = match self.fault {
            Fault::OnePassVariance(_) => {
                n * (self.working(squares(0.0) / n) - self.working(center * center))
            }
            _ => squares(center),
        };
        (center, squares / self.divisor(row, correction))
    }
}
