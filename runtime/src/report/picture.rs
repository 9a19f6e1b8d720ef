//! Where in an output the errors are, and how large.

use super::{Body, Row};
use tensor_parity_kernels::budget::measure::Reading;

/// The upper ends of the histogram's bins, as ratios of error to what is allowed.
pub(super) const BINS: [f64; 10] =
    [0.0, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 100.0, f64::INFINITY];

/// An output as a matrix whose columns are its last axis.
#[derive(Clone)]
pub(crate) struct Picture {
    pub title: String,
    pub rows: usize,
    pub columns: usize,
    /// Each element's error over what is allowed. NaN stands for a wrong Inf or NaN.
    ratios: Vec<f32>,
}

impl Picture {
    pub fn new(title: String, shape: &[usize], readings: &[Reading]) -> Self {
        let ratio = |reading: &Reading| match *reading {
            Reading::Number { ratio, .. } if ratio > 1.0 => (ratio as f32).max(1f32.next_up()),
            Reading::Number { ratio, .. } => ratio as f32,
            Reading::WrongSign => f32::INFINITY,
            Reading::WrongClass => f32::NAN,
            _ => 0.0,
        };
        let columns = shape.last().copied().unwrap_or(1).max(1);
        Self {
            title,
            rows: readings.len() / columns,
            columns,
            ratios: readings.iter().map(ratio).collect(),
        }
    }

    /// The worst ratio in each cell of a grid of at most this size.
    pub(super) fn grid(&self, max_rows: usize, max_columns: usize) -> Vec<Vec<f32>> {
        let (rows, columns) = (self.rows.min(max_rows), self.columns.min(max_columns));
        let mut grid = vec![vec![0f32; columns]; rows];
        for (row, ratios) in self.ratios.chunks(self.columns).enumerate() {
            let cells = &mut grid[row * rows / self.rows];
            for (column, &ratio) in ratios.iter().enumerate() {
                let cell = &mut cells[column * columns / self.columns];
                *cell = if ratio.is_nan() || ratio > *cell { ratio } else { *cell };
            }
        }
        grid
    }

    /// How many elements are in each of [`BINS`]. A wrong Inf or NaN is in the last.
    pub(super) fn histogram(&self) -> [usize; BINS.len()] {
        let mut counts = [0; BINS.len()];
        self.ratios.iter().for_each(|&ratio| counts[bin(ratio)] += 1);
        counts
    }

    /// The small map for the terminal.
    pub fn map(&self) -> Row {
        let symbol = |&ratio: &f32| match ratio {
            _ if ratio.is_nan() => 'N',
            ..=0.5 => '.',
            ..=1.0 => ':',
            ..=10.0 => 'x',
            _ => '#',
        };
        let mut lines: Vec<String> =
            self.grid(6, 64).iter().map(|cells| cells.iter().map(symbol).collect()).collect();
        lines.push(format!(
            "{} x {}   . within  : near  x outside  # 10 times outside  N Inf or NaN",
            self.rows, self.columns
        ));
        Row::new("map", Body::Map(lines))
    }
}

pub(super) fn bin(ratio: f32) -> usize {
    BINS.iter().position(|&end| f64::from(ratio) <= end).unwrap_or(BINS.len() - 1)
}
