//! Rewrites a matrix access in the coordinates that the tiled matmul and attention loops use: an
//! element index along one dimension, and a vector index along the other.

use crate::compile::ir::{BufferAccess, KernelBody};
use crate::primitives::index::{BoundsGuard, IndexExpr, LoopVar};

/// How a tiled loop indexes a matrix: one dimension by element, and the other by vector. Each is
/// given as its loop variable, its true size, and its size when padded to whole tiles.
pub(super) struct VectorFrame {
    /// The dimension that is indexed element by element.
    pub single: (LoopVar, usize, usize),
    /// The dimension that is indexed in vectors. An element's index is `Step * lanes + Lane`, where
    /// the loop variable `Step` counts vectors.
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

    /// Rewrites `access` for a loop that indexes one dimension by element and the other by vector.
    /// It adds bounds checks, so that the padding of both dimensions to whole tiles reads as zero.
    pub fn access(&self, access: &BufferAccess) -> BufferAccess {
        access.substitute(
            &|var| self.position(var),
            &[self.guard(self.single), self.guard(self.vector)],
        )
    }

    /// Rewrites `body` to compute one vector of the matrix. Only the `vector` dimension gets a
    /// bounds check, so the caller must keep the `single` one in range.
    pub fn body(&self, body: &KernelBody) -> KernelBody {
        body.substitute(&|var| self.position(var), &[self.guard(self.vector)], |_| true)
    }
}
