//! Triangular masks, and outputs with padding.

use crate::ops::prelude::*;

impl Expr {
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

    /// For a matrix of the last two axes, each element's column less its row.
    #[track_caller]
    pub(crate) fn diagonals(self, name: &str) -> Self {
        let shape = self.shape();
        let [.., rows, columns] = shape[..] else {
            panic!("{name}: shape {shape:?} has no two axes")
        };
        self.positions(columns, 0) - self.positions(rows, 1)
    }
}
