//! `sort` and `topk`, and the operation that gives their values.
//!
//! Unlike the indices, the values have no discontinuity: elements that rounding may swap are nearly
//! equal, so a swap only widens the error.

use super::SortOrder;
use super::neighbours::Neighbours;
use crate::ops::indexing::{GatheredElements, gathered};
use crate::ops::lines::{TiedCandidates, positions_along, selected};
use crate::ops::prelude::*;
use crate::rounding::REACH;
use crate::rounding::identity::Selection;
use crate::rounding::thresholds::MAX_BRANCHES;
use crate::tensor::elementary::log1p;

pub(crate) struct Sort(pub SortOrder);

impl Expr {
    /// The `k` largest elements along an axis in descending order, and their `i64` indices. NaN
    /// counts as largest.
    ///
    /// Elements that are equal, or within rounding of each other, may come in any order. Whatever
    /// is computed from the indices is then judged against the order that the kernel chose.
    #[track_caller]
    pub fn topk(self, k: usize, axis: isize) -> (Self, Self) {
        self.sorted(k, self.axis("topk", axis), true)
    }

    /// Like [`topk`](Self::topk), but the `k` elements may come in any order, as with PyTorch's
    /// `sorted=False`. The values and the indices must be in the same order.
    #[track_caller]
    pub fn topk_unsorted(self, k: usize, axis: isize) -> (Self, Self) {
        let at = self.axis("topk_unsorted", axis);
        let ids = self.sorted(k, at, true).1.result_of(Composite::TopkUnsorted(at), &[self]);
        (self.gather(ids, axis), ids)
    }

    /// All elements along an axis in ascending order, and their `i64` indices. Nearly equal
    /// elements may come in any order, as in [`topk`](Self::topk).
    #[track_caller]
    pub fn sort(self, axis: isize) -> (Self, Self) {
        let at = self.axis("sort", axis);
        self.sorted(self.dim(axis), at, false)
    }

    /// The first `k` values of the sort, and their indices.
    #[track_caller]
    pub(crate) fn sorted(self, k: usize, axis: usize, descending: bool) -> (Self, Self) {
        let to = shape::with_size(&self.shape(), axis, k);
        let values = self.resized(Op::Sort { axis, descending, ids: false }, to.clone());
        let ids = Op::Sort { axis, descending, ids: true };
        (values, self.push(ids, &[self], Some((to, DType::I64))))
    }
}

impl Operation for Sort {
    fn info(&self) -> OpInfo {
        OpInfo {
            name: self.0.name(),
            class: OpClass::Combination,
            singularity: Singularity::Smooth,
        }
    }

    fn result_type(&self, typing: &TypeCheck<'_>) -> Result<TensorType> {
        self.0.values_type(typing)
    }

    fn dependencies(&self, _: &TensorType) -> Box<dyn Dependencies + '_> {
        Box::new(ReadsAlongAxis(self.0.axis))
    }

    fn eager(&self, call: &EagerStep<'_>) -> Result<HostTensor> {
        let (x, to) = (call.operands[0], &call.out.shape);
        let picks = self.0.picks(&x.to_f64_vec(), x.shape(), to);
        computed!(call, |x| GatheredElements(&picks).apply(x, to, Real::ZERO))
    }

    fn rounding(&self, step: &ExactStep<'_>, operands: Vec<Arc<Estimate>>) -> Result<Estimate> {
        let ([x], to) = (array(operands), &step.out.shape);
        let (mut picks, mut ties) = (vec![0; shape::count(to)], vec![]);
        let lines = self.0.lines(&x.value, &x.shape);
        for (line, results) in lines.zip(positions_along(to, self.0.axis)) {
            results.iter().zip(&line).for_each(|(&result, &pick)| picks[result] = pick);
            if !x.is_exact() {
                ties.extend(self.ties(&x, &line, &results, step.context.is_compared));
            }
        }
        Ok(selected(&x, &picks, ties, step))
    }

    fn lower_bound(&self, operands: &[Arc<Estimate>], _: &TensorType) -> Option<f64> {
        operands[0].origin.lower_bound
    }

    fn lower(&self, g: &mut PrimitiveGraph, operands: &[usize], to: &TensorType) -> Result<usize> {
        let ids = self.0.lower_indices(g, operands[0], &to.shape);
        Ok(gathered(g, operands[0], ids, self.0.axis))
    }

    fn gradient(&self, &GradientStep { x, y, dy, .. }: &GradientStep<'_>) -> Option<Expr> {
        let SortOrder { axis, descending } = self.0;
        let zeros = x.filled(&x.shape(), 0.0);
        Some(zeros.scatter(x.sorted(y.shape()[axis], axis, descending).1, dy, axis as isize))
    }
}

impl Sort {
    /// The widened error of each sorted value for which rounding may select another, nearly equal
    /// element. `line` has the row-major positions of one slice of `x` in sorted order, and
    /// `results` the positions of that slice's values in the output.
    fn ties(
        &self,
        x: &Estimate,
        line: &[usize],
        results: &[usize],
        is_compared: bool,
    ) -> Vec<TiedCandidates> {
        let neighbours = Neighbours::new(x, line, self.0);
        let of_rank = |(rank, (deviation, drift)): (usize, (f64, f64))| {
            let this = x.at(line[rank]);
            let all = || neighbours.before(rank).chain(neighbours.from(rank));
            let is_unbounded = deviation == f64::INFINITY;
            (is_unbounded || all().any(|run| !x.at(run[0]).is_copy_of(this))).then(|| {
                let is_listed =
                    is_compared && !is_unbounded && all().flatten().nth(MAX_BRANCHES).is_none();
                let selection = is_listed.then(|| {
                    let earlier = neighbours.before(rank).map(<[_]>::len).sum();
                    Selection::new(all().flatten().map(|&at| x.at(at)), earlier, self.0.descending)
                });
                TiedCandidates { result: results[rank], deviation, drift, selection }
            })
        };
        self.errors(x, line, results.len()).into_iter().enumerate().filter_map(of_rank).collect()
    }

    /// The standard deviation and the signed bias of each of the first `kept` sorted values of a
    /// slice. `line` has the slice's row-major positions in `x`.
    ///
    /// The value at a sorted position is bounded by its values when all elements err by `-REACH`
    /// and by `+REACH` standard deviations. Among elements that are closer than their errors, those
    /// whose errors point towards the front come first, which biases the first values.
    fn errors(&self, x: &Estimate, line: &[usize], kept: usize) -> Vec<(f64, f64)> {
        let order = self.0;
        if line.iter().any(|&at| x.deviation(at) == f64::INFINITY) {
            return vec![(f64::INFINITY, 0.0); kept];
        }
        let [low, values, high] = [-REACH, 0.0, REACH].map(|reach| {
            let mut moved: Vec<f64> =
                line.iter().map(|&at| x.value[at] + reach * x.deviation(at)).collect();
            moved.sort_by(|&a, &b| order.compare(a, b));
            moved
        });
        let of_rank = |rank: usize| {
            let value = values[rank];
            if !value.is_finite() {
                return (0.0, 0.0);
            }
            let deviation = (high[rank] - value).max(value - low[rank]) / REACH;
            let before =
                |bound: f64| values.partition_point(|&other| order.compare(other, bound).is_lt());
            let near = |step: f64| {
                before(value + step * deviation).abs_diff(before(value + step * deviation / 1024.0))
            };
            let lead = |step: f64| log1p(near(step) as f64).sqrt();
            (deviation, deviation * (lead(-1.0) - lead(1.0)))
        };
        (0..kept).map(of_rank).collect()
    }
}
