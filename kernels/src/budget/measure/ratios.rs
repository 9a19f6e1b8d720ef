//! Each element's error divided by its allowed error, for the maps and histograms in reports.

use super::{CHUNK, ElementVerdict, ToleranceCheck, screen};
use crate::HostTensor;
use crate::host::{pages, threads};
use crate::tensor::raw;
use std::ops::Range;
use std::sync::Arc;

/// Each element's error divided by its allowed error, as a matrix with one row for each slice along
/// the tensor's last axis. NaN marks an element whose class (finite, +Inf, -Inf or NaN) is wrong.
#[derive(Clone)]
#[allow(missing_docs, reason = "they are the matrix's sizes")]
pub struct ErrorRatios {
    pub rows: usize,
    pub columns: usize,
    ratios: Arc<Vec<f32>>,
}

/// Where the elements that fail lie, in the matrix of [`ErrorRatios`].
#[derive(Default)]
pub struct FailingElements {
    /// How many there are.
    pub count: usize,
    /// Their row-major positions, as ascending runs.
    pub runs: Vec<Range<usize>>,
    /// The rows that have any, in ascending order.
    pub rows: Vec<usize>,
    /// The columns that have any, in ascending order.
    pub columns: Vec<usize>,
}

impl ErrorRatios {
    /// The ratios that `check` gives the elements of `tensor`.
    pub fn new(check: &ToleranceCheck, tensor: &HostTensor, threads: usize) -> Self {
        let narrowed = |ratio: f64| {
            let least = if ratio > 1.0 { 1f32.next_up() } else { 0.0 };
            if ratio as f32 > least { ratio as f32 } else { least }
        };
        let ratio = |verdict| match verdict {
            ElementVerdict::Number { ratio, .. } => narrowed(ratio),
            ElementVerdict::WrongSign => f32::INFINITY,
            ElementVerdict::WrongClass => f32::NAN,
            _ => 0.0,
        };
        let (tensor, mut ratios) = (raw::dense(tensor), pages::zeros(tensor.len()));
        let chunks = (0..).step_by(CHUNK).zip(ratios.chunks_mut(CHUNK)).collect();
        threads::map_owned(threads, chunks, |(first, ratios)| {
            let (values, mut measures) =
                (check.values(&tensor, first..first + ratios.len()), screen::BlockMeasures::new());
            let blocks = values.chunks(screen::BLOCK).zip(ratios.chunks_mut(screen::BLOCK));
            for (start, (values, ratios)) in (first..).step_by(screen::BLOCK).zip(blocks) {
                match measures.measure(check, start, values) {
                    Some(found) => {
                        ratios.iter_mut().zip(found).for_each(|(to, &x)| *to = narrowed(x))
                    }
                    None => {
                        check.judge_all(start, values, |flat, _, x| ratios[flat - start] = ratio(x))
                    }
                }
            }
        });
        let columns = tensor.shape().last().copied().unwrap_or(1).max(1);
        Self { rows: ratios.len() / columns, columns, ratios: Arc::new(ratios) }
    }

    /// Finds the elements that fail.
    pub fn failing(&self) -> FailingElements {
        /// This many elements are tested at once, in a loop that vectorises.
        const GROUP: usize = 32;
        let fails = |ratio: f32| (ratio > 1.0) | ratio.is_nan();
        let (mut found, mut is_failing) = (FailingElements::default(), vec![false; self.columns]);
        for (row, ratios) in self.ratios.chunks(self.columns).enumerate() {
            let groups = (0..).step_by(GROUP).zip(ratios.chunks(GROUP));
            let groups =
                groups.filter(|(_, group)| group.iter().fold(false, |any, &x| any | fails(x)));
            let before = found.count;
            for (first, group) in groups {
                for (column, _) in (first..).zip(group).filter(|(_, ratio)| fails(**ratio)) {
                    let flat = row * self.columns + column;
                    match found.runs.last_mut().filter(|run| run.end == flat) {
                        Some(run) => run.end += 1,
                        None => found.runs.push(flat..flat + 1),
                    }
                    (is_failing[column], found.count) = (true, found.count + 1);
                }
            }
            found.rows.extend((found.count > before).then_some(row));
        }
        FailingElements {
            columns: (0..self.columns).filter(|&at| is_failing[at]).collect(),
            ..found
        }
    }

    /// Shrinks the matrix to at most this size, keeping the worst ratio in each cell.
    pub fn grid(&self, max_rows: usize, max_columns: usize) -> Vec<Vec<f32>> {
        let (rows, columns) = (self.rows.min(max_rows), self.columns.min(max_columns));
        let first_of = |cell: usize| (cell * self.columns).div_ceil(columns);
        let cells = Vec::from_iter((0..columns).map(|cell| first_of(cell)..first_of(cell + 1)));
        let mut grid = vec![vec![0f32; columns]; rows];
        // Each band of rows is first reduced to one. Ratios are not negative, so they sort like
        // their bits, with NaN last. A maximum of integers vectorises.
        let (mut worst, band) = (vec![0; self.columns], |row: usize| row * rows / self.rows);
        for (row, ratios) in self.ratios.chunks(self.columns).enumerate() {
            worst
                .iter_mut()
                .zip(ratios)
                .for_each(|(worst, x)| *worst = (x.to_bits() as i32).max(*worst));
            if band(row + 1) > band(row) {
                for (to, cell) in grid[band(row)].iter_mut().zip(&cells) {
                    *to = f32::from_bits(
                        worst[cell.clone()].iter().copied().fold(0, i32::max) as u32
                    );
                }
                worst.fill(0);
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
