//! Sums, means and variances as a kernel with a given bug (a fault) computes them. The
//! implementations of `Operation::with_fault` share them.

use super::{Fault, FaultSite};
use crate::DType;
use crate::tensor::dtype;
use crate::tensor::float::FloatFormat;
use crate::tensor::movement::{self, Shaped};

/// The arguments of `Operation::with_fault`: a fault, and the node and operands to apply it to.
pub(crate) struct FaultyStep<'a> {
    pub fault: Fault,
    pub site: FaultSite<'a>,
    pub operands: &'a [Shaped<'a, f64>],
    /// Whether the kernel's steps are rounded to `f32`.
    rounds_to_f32: bool,
}

impl<'a> FaultyStep<'a> {
    pub fn new(fault: Fault, site: FaultSite<'a>, operands: &'a [Shaped<'a, f64>]) -> Self {
        let rounds_to_f32 = fault.changes_rounding() && dtype::working(site.dtype()) == DType::F32;
        Self { fault, site, operands, rounds_to_f32 }
    }

    /// Applies `rule` to each row of the first operand along `axis`. Returns `None` if the rows are
    /// empty, since the fault then changes nothing.
    pub fn map_rows(&self, axis: usize, rule: impl Fn(&[f64]) -> Vec<f64>) -> Option<Vec<f64>> {
        let (x, from) = self.operands[0];
        let rows = movement::to_lines(x, from, axis);
        let results = Vec::from_iter(rows.chunks(from[axis].max(1)).map(rule)).concat();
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

    /// Rounds products or squares as a kernel with the fault does before adding them to a sum.
    fn round_terms(&self, terms: &mut [f64]) {
        let format = match self.fault {
            Fault::NarrowSums(dtype, _, true) => FloatFormat::of(dtype),
            Fault::NarrowSums(..) => return,
            Fault::NarrowSquares => FloatFormat::of(self.site.dtype()),
            _ => return terms.iter_mut().for_each(|term| *term = self.working(*term)),
        };
        terms.iter_mut().for_each(|term| *term = format.nearest(*term));
    }

    /// Rounds `value` to f32 (f64 in f64 tests) if the simulated bug changes how values are
    /// rounded. Other bugs are simulated in f64, so `value` stays unchanged.
    #[inline]
    pub fn working(&self, value: f64) -> f64 {
        if self.rounds_to_f32 { f64::from(value as f32) } else { value }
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
            let mut terms = Vec::from_iter(row.iter().map(|x| self.working(x - center).powi(2)));
            self.round_terms(&mut terms);
            self.total(&terms)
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
