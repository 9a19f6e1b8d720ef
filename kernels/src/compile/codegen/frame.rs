//! The variables in which a tiled driver asks for one vector of a matrix.

use crate::compile::ir::{BufferAccess, KernelBody};
use crate::primitives::index::{BoundsGuard, IndexExpr, LoopVar};

/// One variable counted singly and one in vectors, each with its true and its padded size.
pub(super) struct VectorFrame {
    pub single: (LoopVar, usize, usize),
    pub vector: (LoopVar, usize, usize),
    pub lanes: usize,
}

impl VectorFrame {
    fn position(&self, var: LoopVar) -> Option<IndexExpr> {
        let steps = IndexExpr::var(LoopVar::Step, self.vector.2 / self.lanes);
        match var {
            _ if var == self.single.0 => Some(IndexExpr::var(var, self.single.2)),
            _ if var == self.vector.0 => {
                Some(steps * self.lanes as i64 + IndexExpr::var(LoopVar::Lane, self.lanes))
            }
            _ => None,
        }
    }

    fn guard(&self, (var, size, _): (LoopVar, usize, usize)) -> BoundsGuard {
        BoundsGuard::new(self.position(var).expect("one of the two"), size)
    }

    pub fn access(&self, access: &BufferAccess) -> BufferAccess {
        access.substitute(
            &|var| self.position(var),
            &[self.guard(self.single), self.guard(self.vector)],
        )
    }

    /// A body for one vector, if the single variable is within its size.
    pub fn body(&self, body: &KernelBody) -> KernelBody {
        body.substitute(&|var| self.position(var), &[self.guard(self.vector)], |_| true)
    }
}
