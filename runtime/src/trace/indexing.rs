//! Positions: making them, reading and writing at them, and sorting.

use super::{Expr, Operand};
use tensor_parity_kernels::DType;
use tensor_parity_kernels::ops::{Composite, Op};
use tensor_parity_kernels::tensor::{dtype, shape};

impl Expr {
    /// The slices along an axis at the positions `ids`, whose shape takes that axis's place.
    /// A position outside the axis fails the test.
    #[track_caller]
    pub fn index_select(self, ids: Self, axis: isize) -> Self {
        let (shape, axis) = (self.shape(), self.axis("index_select", axis));
        let selected = self.apply(Op::IndexSelect { axis }, &[ids.to_indices().flatten(0)]);
        match ids.shape() {
            own if own.len() > 1 => {
                selected.reshape([&shape[..axis], &own, &shape[axis + 1..]].concat())
            }
            _ => selected,
        }
    }

    /// For each of `ids`, the element at that position along the axis, and in its own place on the others.
    #[track_caller]
    pub fn gather(self, ids: Self, axis: isize) -> Self {
        let axis = self.axis("gather", axis);
        self.cut_to(&ids.shape(), Some(axis)).apply(Op::Gather { axis }, &[ids.to_indices()])
    }

    /// This tensor with each element of `src` put at the position along the axis that `ids` has in its place.
    /// Where several go to one position, any of them is right.
    #[track_caller]
    pub fn scatter(self, ids: Self, src: impl Into<Operand>, axis: isize) -> Self {
        let src = match src.into() {
            src if src.tensor().is_some() => self.tensor(src, self.dtype()),
            scalar => self.rounded(scalar, self.dtype()).broadcast_as(ids.shape()),
        };
        self.scattered(ids, src, self.axis("scatter", axis), false)
    }

    /// As [`scatter`](Self::scatter), and the elements are added to what is there. A kernel may keep those sums
    /// in the dtype, as atomic additions do.
    #[track_caller]
    pub fn scatter_add(self, ids: Self, src: Self, axis: isize) -> Self {
        let (x, axis) = (self.to_number(), self.axis("scatter_add", axis));
        x.scattered(ids, src.to_dtype(x.dtype()), axis, true).to_dtype(self.dtype())
    }

    /// This tensor with each slice of `src` along the axis added to the one at its position in `ids`.
    #[track_caller]
    pub fn index_add(self, ids: Self, src: Self, axis: isize) -> Self {
        let (own, at, of_ids, of_src) =
            (self.shape(), self.axis("index_add", axis), ids.shape(), src.shape());
        assert!(
            of_ids.len() == 1 && of_src == shape::with_size(&own, at, of_ids[0]),
            "index_add: indices of shape {of_ids:?} and a source of shape {of_src:?} do not fit axis {at} of shape {own:?}"
        );
        let (ids, src) = (ids.to_indices(), src.to_dtype(self.dtype()));
        let spread =
            ids.reshape(shape::with_size(&vec![1; own.len()], at, of_ids[0])).broadcast_as(of_src);
        self.scatter_add(spread, src, axis).spells(Composite::IndexAdd(at), &[self, ids, src])
    }

    /// The matrices of the last two axes with zeros above a diagonal, which is counted up from the main one.
    #[track_caller]
    pub fn tril(self, diagonal: isize) -> Self {
        self.masked(self.diagonals("tril").le(diagonal as f64))
            .spells(Composite::Tril(diagonal), &[self])
    }

    /// The same with zeros below the diagonal.
    #[track_caller]
    pub fn triu(self, diagonal: isize) -> Self {
        self.masked(self.diagonals("triu").ge(diagonal as f64))
            .spells(Composite::Triu(diagonal), &[self])
    }

    /// The `k` largest elements along an axis, the largest first, and their `i64` positions. NaN counts as largest.
    ///
    /// Among elements that are equal, or within rounding of that, any order is right. What is computed from the
    /// positions is then judged by the order that the kernel took.
    #[track_caller]
    pub fn topk(self, k: usize, axis: isize) -> (Self, Self) {
        self.sorted(k, self.axis("topk", axis), true)
    }

    /// The elements that [`topk`](Self::topk) gives and their positions, in any order, as PyTorch's `sorted=False` has
    /// them. Each value has to stand where its position does.
    #[track_caller]
    pub fn topk_unsorted(self, k: usize, axis: isize) -> (Self, Self) {
        let at = self.axis("topk_unsorted", axis);
        let ids = self.sorted(k, at, true).1.spells(Composite::TopkUnsorted(at), &[self]);
        (self.gather(ids, axis), ids)
    }

    /// All elements along an axis in rising order, and their positions. Ties are as in [`topk`](Self::topk).
    #[track_caller]
    pub fn sort(self, axis: isize) -> (Self, Self) {
        let at = self.axis("sort", axis);
        self.sorted(self.dim(axis), at, false)
    }

    /// This tensor as an output whose elements are padding where `mask` is not set. A kernel may leave anything
    /// there. They stay padding through reshapes, transposes, `narrow`, `cat` and casts, and are zeros to all else.
    #[track_caller]
    pub fn only_where(self, mask: Self) -> Self {
        let (own, of_mask, dtype) = (self.shape(), mask.shape(), mask.dtype());
        assert!(
            dtype == DType::Bool,
            "only_where: the mask is {dtype}, not bool; `ne(0.0)` makes one"
        );
        let fits = shape::broadcast(&own, &of_mask).as_ref() == Some(&own);
        assert!(fits, "only_where: a mask of shape {of_mask:?} does not broadcast to {own:?}");
        self.masked(mask).spells(Composite::OnlyWhere, &[mask])
    }

    /// The `i64` numbers below `len`, with so many axes of size 1 after theirs.
    #[track_caller]
    pub(super) fn positions(self, len: usize, trailing: usize) -> Self {
        self.push(Op::Arange, &[], Some((vec![len], DType::I64)))
            .reshape([vec![len], vec![1; trailing]].concat())
    }

    /// For a matrix of the last two axes, each element's column less its row.
    #[track_caller]
    pub(super) fn diagonals(self, name: &str) -> Self {
        let shape = self.shape();
        let [.., rows, columns] = shape[..] else {
            panic!("{name}: shape {shape:?} has no two axes")
        };
        self.positions(columns, 0) - self.positions(rows, 1)
    }

    /// Integers as `i64`. Anything else stays, for a shape rule to refuse.
    #[track_caller]
    pub(super) fn to_indices(self) -> Self {
        if dtype::is_integer(self.dtype()) { self.to_dtype(DType::I64) } else { self }
    }

    /// The part that indices of this shape reach, on all axes but one.
    #[track_caller]
    fn cut_to(mut self, reached: &[usize], whole: Option<usize>) -> Self {
        let shape = self.shape();
        for axis in
            (0..shape.len()).filter(|&axis| shape.len() == reached.len() && Some(axis) != whole)
        {
            if reached[axis] < shape[axis] {
                self = self.narrow(axis as isize, 0, reached[axis]);
            }
        }
        self
    }

    #[track_caller]
    fn scattered(self, ids: Self, src: Self, axis: usize, adds: bool) -> Self {
        let (shape, reached) = (self.shape(), ids.shape());
        let is_longer =
            |&at: &usize| shape.len() == reached.len() && at != axis && reached[at] < shape[at];
        let Some(at) = (0..shape.len()).find(is_longer) else {
            return self.apply(
                Op::Scatter { axis, adds },
                &[ids.to_indices(), src.cut_to(&reached, None)],
            );
        };
        let (along, len) = (at as isize, reached[at]);
        let written = self.narrow(along, 0, len).scattered(ids, src, axis, adds);
        Self::cat(&[written, self.narrow(along, len, shape[at] - len)], along)
    }

    #[track_caller]
    pub(super) fn sorted(self, k: usize, axis: usize, descending: bool) -> (Self, Self) {
        let to = shape::with_size(&self.shape(), axis, k);
        let values = self.resized(Op::Sort { axis, descending, ids: false }, to.clone());
        (
            values,
            self.push(Op::Sort { axis, descending, ids: true }, &[self], Some((to, DType::I64))),
        )
    }
}
