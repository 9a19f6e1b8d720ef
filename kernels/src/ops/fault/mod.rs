//! The mistakes that kernels are known to make. Each operation lists those that it can have, and
//! computes its result under them. A report names one as the cause if it reproduces a kernel's error.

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
    /// Its result is this many times too large.
    Scale(f64),
    /// A norm, or the addition beside a root, has this epsilon.
    Epsilon(f64),
    /// The epsilon is on the other side of the root.
    MisplacedEpsilon,
    /// GELU has its other form.
    OtherGelu,
    /// A layer norm is an RMS norm, or the reverse.
    OtherNorm,
    /// A variance is divided by `n - 1` in place of `n`, or the reverse.
    OtherDivisor,
    /// An RMS norm divides by `n - 1`.
    RmsNormDivisor,
    /// A variance is the mean square less the squared mean, from sums in this order.
    OnePassVariance(SummationOrder),
    /// A softmax does not subtract the maximum.
    Unshifted,
    /// A sum leaves out some of its terms.
    Dropped(TermRange),
    /// A softmax takes some of its elements for masked.
    Masked(TermRange),
    /// A sum is kept in this type. With the flag, so is each of its products.
    NarrowSums(DType, SummationOrder, bool),
    /// The squares in a norm are rounded to its dtype.
    NarrowSquares,
    /// The operands of a product are rounded to 11 bits, or with the flag cut to them.
    Tf32(bool),
    /// The result is rounded toward zero.
    Truncated,
    /// One edge of a mask is off by one: each element becomes the larger of itself and its neighbour on this
    /// side, or with the flag the smaller.
    MaskEdge(isize, bool),
    /// A slice of one half of a tensor takes the other half.
    OtherHalf,
    /// Two halves are joined in the wrong order.
    SwappedOperands,
    /// The halves of the last axis of the result are exchanged.
    SwappedHalves,
}

impl Fault {
    /// Whether it changes how values round, so that it can only be reproduced on the values that a kernel
    /// really holds. Eager's come nearest to those.
    pub fn is_of_rounding(self) -> bool {
        use Fault::{NarrowSquares, NarrowSums, OnePassVariance, Tf32, Unshifted};
        matches!(self, OnePassVariance(_) | NarrowSums(..) | NarrowSquares | Tf32(_) | Unshifted)
    }

    /// The faults of anything that computes a variance.
    pub(crate) fn of_variances() -> Vec<Self> {
        let one_pass = SummationOrder::ALL.map(Self::OnePassVariance);
        [&one_pass[..], &[Self::OtherDivisor]].concat()
    }

    /// A mask that is off by one, in each of the four ways.
    pub const MASK_EDGES: [Self; 4] = [
        Self::MaskEdge(-1, false),
        Self::MaskEdge(-1, true),
        Self::MaskEdge(1, false),
        Self::MaskEdge(1, true),
    ];

    /// Every 16-bit accumulator, the likeliest first.
    pub fn narrow_sums() -> impl Iterator<Item = Self> {
        let in_order = |order| {
            let in_dtype =
                move |dtype| [false, true].map(|flag| Self::NarrowSums(dtype, order, flag));
            [DType::F16, DType::BF16].into_iter().flat_map(in_dtype)
        };
        SummationOrder::ALL.into_iter().flat_map(in_order)
    }
}

/// A node that may have a fault, with the graph around it.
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
    /// The faults that the node's operation can have here. One with a number has the graph's own.
    pub fn faults(self) -> Vec<Fault> {
        self.op().operation().faults(self)
    }

    /// The node of one of its operands.
    pub fn operand(self, slot: usize) -> Self {
        Self { node: &self.program.nodes()[self.operands()[slot]], ..self }
    }

    /// The node's value, if it is a scalar.
    pub fn scalar(self) -> Option<f64> {
        if let Op::Scalar(value) = *self.op() { Some(value) } else { None }
    }

    /// Returns true if the node is the first operand of such an operation.
    pub(crate) fn is_read_by(self, is_reader: impl Fn(&Op) -> bool) -> bool {
        let nodes = self.program.nodes();
        nodes.iter().any(|x| is_reader(x.op()) && std::ptr::eq(&nodes[x.operands()[0]], self.node))
    }

    /// The faults of any sum along this axis of the first operand, followed by `others`.
    pub(crate) fn sum_faults(self, axis: usize, others: &[Fault]) -> Vec<Fault> {
        let dropped = TermRange::within(self.operand(0).shape()[axis]).map(Fault::Dropped);
        let common = dropped.chain(Fault::narrow_sums()).chain([Fault::Scale(1.0)]);
        common.chain(others.to_vec()).collect()
    }

    /// The faults of a product that tensor cores might compute in tf32.
    pub(crate) fn tf32_faults(self) -> &'static [Fault] {
        if self.dtype() == DType::F32 { &[Fault::Tf32(false), Fault::Tf32(true)] } else { &[] }
    }

    /// The faults of a tensor that may be a mask.
    pub(crate) fn mask_faults(self) -> Vec<Fault> {
        if self.shape().is_empty() { vec![] } else { Fault::MASK_EDGES.to_vec() }
    }
}
