//! A stable merge sort as a chain of primitives, each of which is one pass over the data.
//!
//! A pass stores *records*. A record is two `i64`: a key that orders as the element does, and the
//! element's position in its line (its slice along the sorted axis).

use super::index::IndexExpr;
use super::{PrimitiveGraph, PrimitiveKind};
use crate::DType;
use crate::tensor::shape;

/// One pass of a merge sort. It divides each line into runs of `span` elements, and stores the
/// sorted records of one run after another. The first pass sorts its runs by insertion, and each
/// later pass merges pairs of runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct SortPass {
    /// The number of elements in a line.
    pub len: usize,
    /// The number of results that are wanted from each line. No run keeps more records than this,
    /// so a top-k takes `len * log(k)` steps.
    pub k: usize,
    pub span: usize,
    pub descending: bool,
}

impl SortPass {
    /// The length of the runs of the first pass. Insertion is as fast as merging up to here.
    const FIRST_SPAN: usize = 32;

    /// The pass whose runs this one merges, or `None` for the first pass.
    pub fn previous(self) -> Option<Self> {
        (self.span > Self::FIRST_SPAN).then_some(Self { span: self.span / 2, ..self })
    }

    /// The number of runs in a line.
    pub fn runs(self) -> usize {
        self.len.div_ceil(self.span)
    }

    /// The number of records that are kept of each run. A line's last run may have fewer.
    pub fn kept(self) -> usize {
        self.span.min(self.k)
    }

    /// The number of records of a line.
    pub fn records(self) -> usize {
        self.len / self.span * self.kept() + (self.len % self.span).min(self.k)
    }
}

impl PrimitiveGraph {
    /// The `i64` positions of the first `k` elements when `x` is sorted along `axis`. Equal
    /// elements keep their order, NaN counts as largest, and -0.0 equals 0.0.
    pub fn argsort(&mut self, x: usize, axis: usize, k: usize, descending: bool) -> usize {
        let from = self.shape(x);
        let (len, lines) = (from[axis], shape::with_size(&from, axis, 1));
        let span = len.next_power_of_two().max(SortPass::FIRST_SPAN);
        let records = self.sort_pass(x, axis, SortPass { len, k, span, descending });

        let to = shape::with_size(&from, axis, k);
        let mut line = IndexExpr::axes(&to);
        let rank = std::mem::take(&mut line[axis]);
        let index = vec![IndexExpr::ravel(&line, &lines), rank * 2 + 1];
        let positions = self.view(records, &to, index, vec![]);
        // Diagnosis can only look at a view that some loop kernel computes.
        self.nodes[positions].must_store = true;
        positions
    }

    /// The primitive with the records of `pass`, which has a row for each line of `x`. It and the
    /// passes before it are added only once, so a sort's values and indices share them.
    fn sort_pass(&mut self, x: usize, axis: usize, pass: SortPass) -> usize {
        if let Some(&records) = self.sort_passes.get(&(x, axis, pass)) {
            return records;
        }
        let lines = shape::with_size(&self.nodes[x].shape, axis, 1);
        let rows = shape::count(&lines);
        let operand = match pass.previous() {
            Some(previous) => self.sort_pass(x, axis, previous),
            None => {
                let axes = IndexExpr::axes(&[rows, pass.len]);
                let mut index = axes[0].unravel(&lines);
                index[axis] = axes[1].clone();
                self.view(x, &[rows, pass.len], index, vec![])
            }
        };
        let to = [rows, 2 * pass.records()];
        let records = self.push(PrimitiveKind::Sort(pass), &[operand], &to, DType::I64);
        self.sort_passes.insert((x, axis, pass), records);
        records
    }
}
