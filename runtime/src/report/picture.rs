//! The data for heat maps and histograms, which show where in an output the errors are and how
//! large they are.

use super::{Row, RowContent};
use tensor_parity_kernels::budget::measure::ErrorRatios;

/// The upper ends of the histogram's bins, as ratios of the error to the allowed error.
pub(super) const BINS: [f64; 10] =
    [0.0, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 100.0, f64::INFINITY];

/// The ratio of error to allowed error for each element of an output, with the output's label.
#[derive(Clone)]
pub(crate) struct ErrorMap {
    pub title: String,
    pub ratios: ErrorRatios,
}

impl ErrorMap {
    /// The report row with a small text heat map for the terminal.
    pub fn to_row(&self) -> Row {
        let symbol = |&ratio: &f32| match ratio {
            _ if ratio.is_nan() => 'N',
            ..=0.5 => '.',
            ..=1.0 => ':',
            ..=10.0 => 'x',
            _ => '#',
        };
        let grid = self.ratios.grid(6, 64);
        let mut lines: Vec<String> =
            grid.iter().map(|row| row.iter().map(symbol).collect()).collect();
        lines.push(format!(
            "{} x {}   . ok  : near the limit  x over it  # over 10 times  N Inf or NaN",
            self.ratios.rows, self.ratios.columns
        ));
        Row::new("map", RowContent::Map(lines))
    }
}

/// The index of the bin in [`BINS`] that `ratio` falls into.
pub(super) fn bin(ratio: f32) -> usize {
    ErrorRatios::bin(ratio, &BINS)
}
