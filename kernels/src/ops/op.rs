//! The list of operations, as a graph and its backends know them.

use super::custom::Custom;
use super::operation::Operation;
use super::{
    Binary, Bitwise, Compare, Composite, OpClass, Reduction, Singularity, Unary, Window,
    elementwise, indexing, lines, moves, order, products, sources, windows,
};

/// What a node computes. Its semantics are PyTorch's.
///
/// Axes are counted from the front. The operands of an arithmetic operation have one dtype, since
/// promotion appears in the graph as [`Op::Cast`]. Elementwise operands broadcast as in NumPy.
///
/// A variant never gains a field, which a backend could overlook. A new meaning is a new variant.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Op {
    /// The input at this position.
    Input(usize),
    /// A number with no axes. It has the dtype of the tensor it meets, but as in PyTorch it takes
    /// part in `f16` and `bf16` arithmetic at `f32` precision.
    Scalar(f64),
    /// The `i64` numbers from 0 on, as many as the node's shape says.
    Arange,
    /// A function of each element.
    Unary(Unary),
    /// A function of each pair of elements.
    Binary(Binary),
    /// A function of the bits of each pair of integers.
    Bitwise(Bitwise),
    /// A comparison of each pair of elements, giving a mask.
    Compare(Compare),
    /// Operands `mask, a, b`: `a` where the mask is set, else `b`.
    Where,
    /// Conversion to the node's dtype.
    Cast,
    /// Operands `x, ids`: the slices of `x` at the one-dimensional `ids`.
    IndexSelect {
        /// The axis that `ids` index.
        axis: usize,
    },
    /// Operands `x, ids`: for each of `ids`, the element of `x` at that position along the axis. On the other
    /// axes both have one size.
    Gather {
        /// The axis that `ids` index.
        axis: usize,
    },
    /// Operands `x, ids, src`: `x` with each element of `src` put at the position along the axis that `ids` has
    /// in its place. `ids` and `src` have one shape, which on the other axes is that of `x`.
    Scatter {
        /// The axis that `ids` index.
        axis: usize,
        /// Whether the elements are added to what is there. Otherwise any one of those for a position stays.
        adds: bool,
    },
    /// The first elements of each line in sorted order, as many as the node's shape says. NaN counts as largest.
    Sort {
        /// The axis of the lines.
        axis: usize,
        /// Whether the largest comes first.
        descending: bool,
        /// Whether the result has the elements' `i64` positions in place of their values.
        ids: bool,
    },
    /// One value for each line along an axis, which stays with size 1.
    Reduce {
        /// What is taken of each line.
        kind: Reduction,
        /// The axis of the lines.
        axis: usize,
    },
    /// Running sums.
    Cumsum {
        /// The axis to sum along.
        axis: usize,
    },
    /// `exp(x) / sum(exp(x))`.
    Softmax {
        /// The axis to sum along.
        axis: usize,
        /// Whether the result is the logarithm of that.
        log: bool,
    },
    /// Layer norm or RMS norm over the last axis. Operands `x`, then the weight and the bias if
    /// there are any.
    Norm {
        /// Whether the mean is removed first, as in layer norm.
        centered: bool,
        /// Added to the mean square, under the root.
        eps: f64,
        /// Whether a weight is among the operands.
        weight: bool,
        /// Whether a bias is among the operands.
        bias: bool,
    },
    /// `[.., m, k]` times `[.., k, n]`. The leading axes broadcast.
    Matmul,
    /// Operands `x` as `[batch, channels, height, width]`, the weight as
    /// `[out, channels / groups, height, width]`, and perhaps a bias.
    Conv2d {
        /// Where the weight is applied.
        window: Window,
        /// The number of separate groups of channels.
        groups: usize,
    },
    /// The maximum of each window over the last two axes.
    MaxPool2d(Window),
    /// The mean of each window over the last two axes. Padding counts as zeros.
    AvgPool2d(Window),
    /// An operation that the user's closure defines. The node has its name.
    Custom(Custom),
    /// An operation that other nodes spell out. Their result is its first operand, so a backend may just pass
    /// that on. One that has the operation finds its operands after that.
    Composite(Composite),
    /// The same elements in the node's shape.
    Reshape,
    /// Repetition up to the node's shape.
    Broadcast,
    /// Reordered axes.
    Permute {
        /// Axis `i` of the result is axis `order[i]` of the operand.
        order: Vec<usize>,
    },
    /// A range along an axis, as long as the node's shape says.
    Narrow {
        /// The axis to cut.
        axis: usize,
        /// The first position that is kept.
        start: usize,
    },
    /// Constant padding along an axis, up to the node's shape.
    Pad {
        /// The axis to extend.
        axis: usize,
        /// The number of positions added in front.
        before: usize,
        /// The value of the added elements.
        value: f64,
    },
    /// The operands joined along an axis.
    Cat {
        /// The axis to join along.
        axis: usize,
    },
}

impl Op {
    /// The name of the `Expr` method that makes this operation.
    pub fn name(&self) -> &'static str {
        self.operation().about().name
    }

    /// The type that implements it.
    pub(crate) fn operation(&self) -> Box<dyn Operation + '_> {
        match *self {
            Self::Input(position) => Box::new(sources::Input(position)),
            Self::Scalar(value) => Box::new(sources::Scalar(value)),
            Self::Arange => Box::new(sources::Arange),
            Self::Unary(function) => Box::new(function),
            Self::Binary(function) => Box::new(function),
            Self::Bitwise(function) => Box::new(elementwise::IntegerOperation::Bitwise(function)),
            Self::Compare(relation) => Box::new(relation),
            Self::Where => Box::new(elementwise::Select),
            Self::Cast => Box::new(elementwise::Cast),
            Self::IndexSelect { axis } => Box::new(indexing::IndexSelect { axis }),
            Self::Gather { axis } => Box::new(indexing::Gather { axis }),
            Self::Scatter { axis, adds: false } => Box::new(indexing::Scatter { axis }),
            Self::Scatter { axis, adds: true } => Box::new(indexing::ScatterAdd { axis }),
            Self::Sort { axis, descending, ids } => {
                let order = order::SortOrder { axis, descending };
                if ids { Box::new(order::Argsort(order)) } else { Box::new(order::Sort(order)) }
            }
            Self::Composite(composite) => Box::new(composite),
            Self::Reduce { kind, axis } => kind.along(axis),
            Self::Cumsum { axis } => Box::new(lines::Cumsum { axis }),
            Self::Softmax { axis, log } => Box::new(lines::Softmax { axis, log }),
            Self::Norm { centered, eps, weight, bias } => {
                Box::new(lines::Norm { centered, eps, weight, bias })
            }
            Self::Matmul => Box::new(products::Matmul),
            Self::Conv2d { window, groups } => Box::new(windows::Conv2d { window, groups }),
            Self::MaxPool2d(window) => Box::new(windows::MaxPool(window)),
            Self::AvgPool2d(window) => Box::new(windows::AvgPool(window)),
            Self::Custom(ref custom) => custom.operation(),
            Self::Reshape => Box::new(moves::Reshape),
            Self::Broadcast => Box::new(moves::Broadcast),
            Self::Permute { ref order } => Box::new(moves::Permute { order }),
            Self::Narrow { axis, start } => Box::new(moves::Narrow { axis, start }),
            Self::Pad { axis, before, value } => Box::new(moves::Pad { axis, before, value }),
            Self::Cat { axis } => Box::new(moves::Cat { axis }),
        }
    }
}

// These are functions, so that they stay out of the public `Op`.

/// What `op` does with elements.
pub fn class(op: &Op) -> OpClass {
    op.operation().about().class
}

/// Where `op` may turn a small error into a large one.
pub fn edge(op: &Op) -> Singularity {
    op.operation().about().edge
}

/// Whether `op` computes new values, rather than supplying or moving them.
pub fn is_arithmetic(op: &Op) -> bool {
    match class(op) {
        OpClass::Input | OpClass::Constant | OpClass::Move => false,
        OpClass::Conversion | OpClass::Elementwise | OpClass::Combination => true,
    }
}
