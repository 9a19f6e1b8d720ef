//! A tensor taken apart into its lines along an axis.

use super::alike::Partners;
use super::blocks::PIECE;
use super::estimate::Estimate;
use crate::{movement, shape, threads};
use std::borrow::Cow;

pub(super) struct Lines<'a> {
    pub count: usize,
    pub len: usize,
    pub partners: Partners,
    arrays: [Cow<'a, [f64]>; 4],
}

/// One line. The arrays after `value` are empty where the tensor's are.
#[derive(Clone, Copy)]
pub(super) struct Line<'a> {
    pub value: &'a [f64],
    pub variance: &'a [f64],
    pub fields: [&'a [f64]; 2],
}

impl<'a> Lines<'a> {
    pub fn new(x: &'a Estimate, axis: usize) -> Self {
        let (outer, len, inner) = shape::around(&x.shape, axis);
        let arrays = [&x.value, &x.variance, &x.bias.deviation, &x.shared.deviation].map(|array| {
            if array.is_empty() {
                Cow::Borrowed(&[][..])
            } else {
                movement::to_lines(array, &x.shape, axis)
            }
        });
        Self { count: outer * inner, len, partners: Partners::new(len), arrays }
    }

    pub fn get(&self, line: usize) -> Line<'_> {
        let range = line * self.len..(line + 1) * self.len;
        let [value, variance, bias, shared] =
            self.arrays.each_ref().map(|array| array.get(range.clone()).unwrap_or_default());
        Line { value, variance, fields: [bias, shared] }
    }

    pub fn iter(&self) -> impl Iterator<Item = Line<'_>> {
        (0..self.count).map(|line| self.get(line))
    }

    /// What `work` gives for each line, in order.
    pub fn map<T: Send + Sync>(
        &self,
        threads: usize,
        work: impl Fn(Line<'_>) -> T + Sync,
    ) -> Vec<T> {
        let at_once = PIECE.div_ceil(self.len.max(1));
        let of_piece = |piece: usize| -> Vec<T> {
            (piece * at_once..self.count.min((piece + 1) * at_once))
                .map(|line| work(self.get(line)))
                .collect()
        };
        threads::map(threads, self.count.div_ceil(at_once), of_piece)
            .into_iter()
            .flatten()
            .collect()
    }
}

impl Line<'_> {
    #[inline]
    pub fn variance(&self, i: usize) -> f64 {
        self.variance.get(i).copied().unwrap_or(0.0)
    }

    /// Whether some element may be anything.
    pub fn is_open(&self) -> bool {
        self.variance.contains(&f64::INFINITY)
    }
}
