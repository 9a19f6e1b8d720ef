//! The variables in which a tiled driver asks for one vector of a matrix.

use crate::compile::ir::{Access, Body};
use crate::primitives::index::{Guard, Index, Var};

/// One variable counted singly and one in vectors, each with its true and its padded size.
pub(super) struct Frame {
    pub single: (Var, usize, usize),
    pub vector: (Var, usize, usize),
    pub lanes: usize,
}

impl Frame {
    fn position(&self, var: Var) -> Option<Index> {
        let steps = Index::var(Var::Step, self.vector.2 / self.lanes);
        match var {
            _ if var == self.single.0 => Some(Index::var(var, self.single.2)),
            _ if var == self.vector.0 => {
                Some(steps * self.lanes as i64 + Index::var(Var::Lane, self.lanes))
            }
            _ => None,
        }
    }

    fn guard(&self, (var, size, _): (Var, usize, usize)) -> Guard {
        Guard::new(self.position(var).expect("one of the two"), size)
    }

    pub fn access(&self, access: &Access) -> Access {
        access.substitute(
            &|var| self.position(var),
            &[self.guard(self.single), self.guard(self.vector)],
        )
    }

    /// A body for one vector, if the single variable is within its size.
    pub fn body(&self, body: &Body) -> Body {
        body.substitute(&|var| self.position(var), &[self.guard(self.vector)], |_| true)
    }
}
