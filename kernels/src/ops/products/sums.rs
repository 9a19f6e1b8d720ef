//! The errors that a kernel makes in summing one dot product of a matrix product.

use super::factors::FactorSummary;
use super::tensor_cores::DotProductTerms;
use crate::rounding::NodePrecision;
use crate::rounding::alike::products_alike;
use crate::rounding::samples::ElementEstimate;
use crate::rounding::summation::{self, SumProfile};

/// The unit roundoff of tf32. Hardware may truncate to tf32, which errs by up to twice as much.
const TF32_UNIT: f64 = 1.0 / 2048.0;

/// The rounding rule for the dot products of one row of the left operand, of `len` terms each.
#[derive(Clone, Copy)]
pub(super) struct SumRule<'a> {
    pub len: f64,
    pub row: FactorSummary,
    pub precision: &'a NodePrecision,
}

impl SumRule<'_> {
    /// The errors of the dot product with `column`, whose terms have the sum `value` and the sum of
    /// squares `squares`. It has no branches, so that a loop over the columns vectorises.
    #[inline(always)]
    pub fn entry(
        &self,
        value: f64,
        squares: f64,
        column: FactorSummary,
        on_tensor_cores: bool,
    ) -> ElementEstimate {
        let (Self { len, row, .. }, NodePrecision { accumulator, store, tf32, .. }) =
            (*self, self.precision);
        let stored = store.variance(value);
        let inflation = if on_tensor_cores { row.inflation * column.inflation } else { 1.0 };

        let absorbed = (row.absorbed * column.mean).abs().max((column.absorbed * row.mean).abs());
        let partials =
            (row.partials * column.mean * column.mean).max(column.partials * row.mean * row.mean);
        let (alike, absorbed) = (products_alike(row.alike, column.alike), absorbed.copysign(value));
        let terms = SumProfile { len, sum: value, squares, partials, alike, absorbed };
        let entry = ElementEstimate { value, own: stored, ..ElementEstimate::default() };
        let mut entry = terms.errors(accumulator).added_to(entry);
        if on_tensor_cores {
            // For tf32, both operands are truncated by up to an ulp. Half an ulp of that is
            // systematic, and the rest is random.
            let truncated = TF32_UNIT * TF32_UNIT * (2.0 * squares / 3.0 + value * value);
            entry.own += if *tf32 { truncated } else { 0.0 };
            entry.drift -= if *tf32 { TF32_UNIT * value } else { 0.0 };
            let (squares, balance) =
                (squares * inflation * inflation, row.balance * column.balance);
            let terms = DotProductTerms { len, sum: value, squares, partials, balance };
            entry.own += terms.variance();
            entry.drift += terms.drift();
        }

        let (grid, bound) = (row.grid * column.grid, row.norm * column.norm * inflation);
        let is_lossless = !tf32 & summation::is_lossless(grid, bound, accumulator);
        let own = if store.represents(value) { 0.0 } else { stored };
        if is_lossless {
            ElementEstimate { value, own, ..ElementEstimate::default() }
        } else {
            entry
        }
    }
}
