//! Rewrites a matrix access in the coordinates that the tiled matmul and attention loops use: an
//! element index along one dimension, and a vector index along the other.

use crate::compile::ir::{BufferAccess, KernelBody};
use crate::primitives::index::{BoundsGuard, IndexExpr, LoopVar};

/// The two dimensions of a matrix. Each is a loop variable, its true size, and its size when padded
/// to whole tiles.
pub(super) struct VectorFrame {
    /// The dimension that is indexed element by element.
    pub single: (LoopVar, usize, usize),
    /// The dimension that is indexed in vectors, as `Step * lanes + Lane`.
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

    /// `access` in these coordinates, guarded so that the padding of both dimensions reads as zero.
    pub fn access(&self, access: &BufferAccess) -> BufferAccess {
        access.substitute(
            &|var| self.position(var),
            &[self.guard(self.single), self.guard(self.vector)],
        )
    }

    /// `body` in these coordinates, for one vector. Only the vector dimension is guarded, so the
    /// caller must keep the `single` variable in range.
    pub fn body(&self, body: &KernelBody) -> KernelBody {
        body.substitute(&|var| self.position(var), &[self.guard(self.vector)], |_| true)
    }
}
