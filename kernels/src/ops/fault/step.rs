//! Sums, means and variances as a kernel with a given bug (a fault) computes them. The
//! implementations of `Operation::with_fault` share them.

use super::{Fault, FaultSite};
use crate::tensor::dtype;
use crate::tensor::float::{self, FloatFormat};
use crate::tensor::movement::{self, Shaped};

/// The arguments of `Operation::with_fault`: a fault, and the node and operands to apply it to.
pub(crate) struct FaultyStep<'a> {
    pub fault: Fault,
    pub site: FaultSite<'a>,
    pub operands: &'a [Shaped<'a, f64>],
}

impl FaultyStep<'_> {
    /// Applies `rule` to each row of the first operand along `axis`. Returns `None` if the rows are
    /// empty, since the fault then changes nothing.
    pub fn map_rows(&self, axis: usize, rule: impl Fn(&[f64]) -> Vec<f64>) -> Option<Vec<f64>> {
        let (x, from) = self.operands[0];
        let rows = movement::to_lines(x, from, axis);
        let results = rows.chunks(from[axis].max(1)).flat_map(rule).collect();
        (from[axis] > 0).then(|| movement::from_lines(results, self.site.shape(), axis))
    }

    /// The sum of `terms`, as a kernel with the fault computes it.
    pub fn total(&self, terms: &[f64]) -> f64 {
        match self.fault {
            Fault::NarrowSums(dtype, order, _) => order.total(terms, dtype),
            Fault::OnePassVariance(order) => order.total(terms, dtype::working(self.site.dtype())),
            Fault::Dropped(part) => {
                let part = part.range(terms.len());
                terms[..part.start].iter().chain(&terms[part.end..]).sum()
            }
            _ => terms.iter().sum(),
        }
    }

    /// Rounds a product or a square as a kernel with the fault does before adding it to a sum.
    fn term(&self, product: f64) -> f64 {
        match self.fault {
            Fault::NarrowSums(dtype, _, true) => FloatFormat::of(dtype).nearest(product),
            Fault::NarrowSums(..) => product,
            Fault::NarrowSquares => float::round(product, self.site.dtype()),
            _ => self.working(product),
        }
    }

    /// Rounds `value` to f32 (f64 in f64 tests) if the simulated bug changes how values are
    /// rounded. Other bugs are simulated in f64, so `value` stays unchanged.
    pub fn working(&self, value: f64) -> f64 {
        let working = dtype::working(self.site.dtype());
        if self.fault.changes_rounding() { float::round(value, working) } else { value }
    }

    /// The divisor of a mean or a variance. It is `row.len() - correction`, unless the fault is a
    /// wrong divisor.
    pub fn divisor(&self, row: &[f64], correction: usize) -> f64 {
        let is_wrong = matches!(self.fault, Fault::OtherDivisor | Fault::RmsNormDivisor);
        let correction = if is_wrong { usize::from(correction == 0) } else { correction };
        row.len().saturating_sub(correction) as f64
    }

    /// A row's mean (or 0 unless `is_centered`) and its variance about that value, as a kernel with
    /// the fault computes them. A correct kernel divides by `row.len() - correction`.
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
