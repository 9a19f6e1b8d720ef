//! Where in an output the errors are, and how large.

use super::{Row, RowContent};
use tensor_parity_kernels::budget::measure::ErrorRatios;

/// The upper ends of the histogram's bins, as ratios of error to what is allowed.
pub(super) const BINS: [f64; 10] =
    [0.0, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 100.0, f64::INFINITY];

/// An output's errors, under its label.
#[derive(Clone)]
pub(crate) struct ErrorMap {
    pub title: String,
    pub ratios: ErrorRatios,
}

impl ErrorMap {
    /// The small map for the terminal.
    pub fn map(&self) -> Row {
        let symbol = |&ratio: &f32| match ratio {
            _ if ratio.is_nan() => 'N',
            ..=0.5 => '.',
            ..=1.0 => ':',
            ..=10.0 => 'x',
            _ => '#',
        };
        let mut lines: Vec<String> = self
            .ratios
            .grid(6, 64)
            .iter()
            .map(|cells| cells.iter().map(symbol).collect())
            .collect();
        lines.push(format!(
            "{} x {}   . within  : near  x outside  # 10 times outside  N Inf or NaN",
            self.ratios.rows, self.ratios.columns
        ));
        Row::new("map", RowContent::Map(lines))
    }
}

pub(super) fn bin(ratio: f32) -> usize {
    ErrorRatios::bin(ratio, &BINS)
}
