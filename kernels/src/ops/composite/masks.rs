//! `tril` and `triu`, and `only_where` for outputs that have padding.

use crate::ops::prelude::*;

impl Expr {
    /// The lower triangle of the matrices in the last two axes, with zeros above `diagonal`. The
    /// main diagonal is 0, and those above it are positive.
    #[track_caller]
    pub fn tril(self, diagonal: isize) -> Self {
        let keep = self.diagonals("tril").le(diagonal as f64);
        self.masked(keep).result_of(Composite::Tril(diagonal), &[self])
    }

    /// The upper triangle of the matrices in the last two axes, with zeros below `diagonal`.
    /// Diagonals are numbered as in [`tril`](Self::tril).
    #[track_caller]
    pub fn triu(self, diagonal: isize) -> Self {
        let keep = self.diagonals("triu").ge(diagonal as f64);
        self.masked(keep).result_of(Composite::Triu(diagonal), &[self])
    }

    /// Marks the elements where `mask` is false as padding. In an output, a kernel may leave any
    /// value there.
    ///
    /// The elements stay padding through reshapes, transposes, `narrow`, `cat` and casts. All other
    /// operations read them as zeros.
    #[track_caller]
    pub fn only_where(self, mask: Self) -> Self {
        let (shape, mask_shape, dtype) = (self.shape(), mask.shape(), mask.dtype());
        let is_bool = dtype == DType::Bool;
        assert!(is_bool, "only_where: the mask is {dtype}, not bool; `ne(0.0)` makes one");
        let fits = shape::broadcast(&shape, &mask_shape).as_ref() == Some(&shape);
        assert!(fits, "only_where: a mask of shape {mask_shape:?} does not broadcast to {shape:?}");
        self.masked(mask).result_of(Composite::OnlyWhere, &[mask])
    }

    /// The matrix of `column - row` for the last two axes. `name` is the operation to name in a
    /// panic.
    #[track_caller]
    pub(crate) fn diagonals(self, name: &str) -> Self {
        let shape = self.shape();
        let [.., rows, columns] = shape[..] else {
            panic!("{name}: shape {shape:?} has fewer than two axes")
        };
        self.positions(columns, 0) - self.positions(rows, 1)
    }
}
