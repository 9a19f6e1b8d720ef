//! Each element's error divided by its allowed error, for the maps and histograms in reports.

use super::ElementVerdict;

/// Each element's error divided by its allowed error, as a matrix with one row for each slice along
/// the tensor's last axis. NaN marks an element whose class (finite, +Inf, -Inf or NaN) is wrong.
#[derive(Clone)]
#[allow(missing_docs, reason = "they are the matrix's sizes")]
pub struct ErrorRatios {
    pub rows: usize,
    pub columns: usize,
    ratios: Vec<f32>,
}

impl ErrorRatios {
    /// The ratios for the verdicts on a tensor of this shape.
    pub fn new(verdicts: &[ElementVerdict], shape: &[usize]) -> Self {
        let ratio = |verdict: &ElementVerdict| match *verdict {
            ElementVerdict::Number { ratio, .. } if ratio > 1.0 => {
                (ratio as f32).max(1f32.next_up())
            }
            ElementVerdict::Number { ratio, .. } => ratio as f32,
            ElementVerdict::WrongSign => f32::INFINITY,
            ElementVerdict::WrongClass => f32::NAN,
            _ => 0.0,
        };
        let columns = shape.last().copied().unwrap_or(1).max(1);
        let ratios = verdicts.iter().map(ratio).collect();
        Self { rows: verdicts.len() / columns, columns, ratios }
    }

    /// The row-major positions of the elements that fail.
    pub fn outside(&self) -> Vec<usize> {
        let fails = |&flat: &usize| self.ratios[flat] > 1.0 || self.ratios[flat].is_nan();
        (0..self.ratios.len()).filter(fails).collect()
    }

    /// Shrinks the matrix to at most this size, keeping the worst ratio in each cell.
    pub fn grid(&self, max_rows: usize, max_columns: usize) -> Vec<Vec<f32>> {
        let (rows, columns) = (self.rows.min(max_rows), self.columns.min(max_columns));
        let places =
            Vec::from_iter((0..self.columns).map(|column| column * columns / self.columns));
        let mut grid = vec![vec![0f32; columns]; rows];
        for (row, ratios) in self.ratios.chunks(self.columns).enumerate() {
            let cells = &mut grid[row * rows / self.rows];
            for (&place, &ratio) in places.iter().zip(ratios) {
                let cell = &mut cells[place];
                *cell = if ratio.is_nan() || ratio > *cell { ratio } else { *cell };
            }
        }
        grid
    }

    /// How many ratios are in each [`bin`](Self::bin).
    pub fn histogram(&self, ends: &[f64]) -> Vec<usize> {
        let mut counts = vec![0; ends.len()];
        self.ratios.iter().for_each(|&ratio| counts[Self::bin(ratio, ends)] += 1);
        counts
    }

    /// The index of the first bin that contains `ratio`, given the bins' upper `ends`. NaN goes
    /// into the last bin.
    pub fn bin(ratio: f32, ends: &[f64]) -> usize {
        ends.iter().position(|&end| f64::from(ratio) <= end).unwrap_or(ends.len() - 1)
    }
}
