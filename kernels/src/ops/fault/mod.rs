//! Faults: the bugs that kernels are known to have.
//!
//! Each operation lists the faults that it can have, and computes its result with each of them.
//! After a test fails, the report names a fault as the cause of the failure if it reproduces the
//! kernel's wrong output.

mod step;
mod sums;

pub(crate) use step::FaultyStep;
pub use sums::{SummationOrder, TermRange};

use super::Op;
use crate::DType;
use crate::graph::{Node, Program};

/// A way in which a kernel may get one operation wrong.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// The result is multiplied by this factor.
    Scale(f64),
    /// A norm, or an addition next to a square root, uses this epsilon in place of the graph's.
    Epsilon(f64),
    /// The epsilon is added outside the square root instead of inside, or the reverse.
    MisplacedEpsilon,
    /// The `tanh` approximation of GELU is used instead of the exact form, or the reverse.
    OtherGelu,
    /// An RMS norm is computed instead of a layer norm, or the reverse.
    OtherNorm,
    /// A variance is divided by `n - 1` in place of `n`, or the reverse.
    OtherDivisor,
    /// An RMS norm divides by `n - 1`.
    RmsNormDivisor,
    /// A variance is computed as `mean(x^2) - mean(x)^2`, with sums in this order.
    OnePassVariance(SummationOrder),
    /// A softmax does not subtract the row's maximum before `exp`, and so may overflow or
    /// underflow.
    Unshifted,
    /// A sum leaves out some of its terms.
    Dropped(TermRange),
    /// A softmax wrongly masks out some of its elements.
    Masked(TermRange),
    /// A sum is accumulated in this 16-bit dtype, in this order. If the flag is true, each product
    /// is also rounded to that dtype before it is added.
    NarrowSums(DType, SummationOrder, bool),
    /// A norm rounds the squares of its elements to its 16-bit dtype before it sums them.
    NarrowSquares,
    /// The operands of a product are rounded to tf32's 11 bits, or truncated if the flag is true.
    Tf32(bool),
    /// The result is rounded toward zero, and not to nearest.
    Truncated,
    /// One edge of a mask is off by one. Each element becomes the larger of itself and its
    /// neighbour at this offset (-1 or 1) in the row, or the smaller if the flag is true.
    MaskEdge(isize, bool),
    /// A slice that should take one half of a tensor takes the other half.
    OtherHalf,
    /// `cat` joins two tensors of the same shape in the wrong order.
    SwappedOperands,
    /// The halves of the last axis of the result are exchanged.
    SwappedHalves,
}

impl Fault {
    /// Whether the bug changes how values are rounded. Its effect depends on the exact bits of a
    /// kernel's intermediate values. So it is simulated with each node rounded to its dtype, as in
    /// the eager reference, and not in `f64`.
    pub fn changes_rounding(self) -> bool {
        use Fault::{NarrowSquares, NarrowSums, OnePassVariance, Tf32, Unshifted};
        matches!(self, OnePassVariance(_) | NarrowSums(..) | NarrowSquares | Tf32(_) | Unshifted)
    }

    /// The bugs that any operation which computes a variance may have: the one-pass formula, and
    /// the wrong divisor.
    pub(crate) fn of_variances() -> Vec<Self> {
        let one_pass = SummationOrder::ALL.map(Self::OnePassVariance);
        [&one_pass[..], &[Self::OtherDivisor]].concat()
    }

    /// The four ways in which a mask can be off by one.
    pub const MASK_EDGES: [Self; 4] = [
        Self::MaskEdge(-1, false),
        Self::MaskEdge(-1, true),
        Self::MaskEdge(1, false),
        Self::MaskEdge(1, true),
    ];

    /// Every way to accumulate a sum in 16 bits, the likeliest first.
    pub fn narrow_sums() -> impl Iterator<Item = Self> {
        let in_order = |order| {
            let in_dtype =
                move |dtype| [false, true].map(|flag| Self::NarrowSums(dtype, order, flag));
            [DType::F16, DType::BF16].into_iter().flat_map(in_dtype)
        };
        SummationOrder::ALL.into_iter().flat_map(in_order)
    }
}

/// A node in which a kernel may have a bug, with the graph around it, which decides what bugs are
/// possible there.
#[derive(Clone, Copy)]
pub struct FaultSite<'a> {
    /// The graph.
    pub program: &'a Program,
    /// The node.
    pub node: &'a Node,
}

impl std::ops::Deref for FaultSite<'_> {
    type Target = Node;

    fn deref(&self) -> &Node {
        self.node
    }
}

impl FaultSite<'_> {
    /// The known bugs that a kernel can have in this node. A bug with a numeric parameter, such as
    /// an epsilon, holds the graph's correct value, and the caller fits the kernel's value from
    /// there.
    pub fn faults(self) -> Vec<Fault> {
        self.op().operation().faults(self)
    }

    /// The node that computes the operand with index `slot`, in the same graph.
    pub fn operand(self, slot: usize) -> Self {
        Self { node: &self.program.nodes()[self.operands()[slot]], ..self }
    }

    /// The node's value, if it is a scalar.
    pub fn scalar(self) -> Option<f64> {
        if let Op::Scalar(value) = *self.op() { Some(value) } else { None }
    }

    /// The bugs that any sum along this axis of the first operand may have (dropped terms, a 16-bit
    /// accumulator, a wrong scale), followed by `others`.
    pub(crate) fn sum_faults(self, axis: usize, others: &[Fault]) -> Vec<Fault> {
        let dropped = TermRange::within(self.operand(0).shape()[axis]).map(Fault::Dropped);
        let common = dropped.chain(Fault::narrow_sums()).chain([Fault::Scale(1.0)]);
        common.chain(others.to_vec()).collect()
    }

    /// The bugs of a matmul or convolution that uses tf32 on tensor cores: its operands are rounded
    /// or truncated. Empty unless the node is `f32`.
    pub(crate) fn tf32_faults(self) -> &'static [Fault] {
        if self.dtype() == DType::F32 { &[Fault::Tf32(false), Fault::Tf32(true)] } else { &[] }
    }

    /// The bugs that the node may have if it is a mask: an edge that is off by one. Empty for a
    /// tensor with no axes.
    pub(crate) fn mask_faults(self) -> Vec<Fault> {
        if self.shape().is_empty() { vec![] } else { Fault::MASK_EDGES.to_vec() }
    }
}
