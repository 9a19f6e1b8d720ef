//! [`Op`], the public description of an operation that graphs store and backends match on, and the
//! mapping from each variant to the type that implements it.

use super::custom::Custom;
use super::operation::Operation;
use super::{
    Binary, Bitwise, Compare, Composite, OpClass, Reduction, Singularity, Unary, Window,
    elementwise, indexing, lines, moves, order, products, sources, windows,
};

/// The operation that a node computes, with PyTorch's semantics.
///
/// Axes are counted from the front. The operands of an arithmetic operation all have the same
/// dtype, since type promotion appears in the graph as [`Op::Cast`]. Elementwise operands broadcast
/// as in NumPy.
///
/// An existing variant never gains a field, because a backend could overlook it. New behaviour
/// always gets a new variant.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Op {
    /// The graph's input at this position.
    Input(usize),
    /// A constant with no axes. It has the dtype of the tensor that it is combined with, but as in
    /// PyTorch it keeps `f32` precision in `f16` and `bf16` arithmetic.
    Scalar(f64),
    /// The `i64` sequence 0, 1, 2 and so on. The node's shape gives its length.
    Arange,
    /// An elementwise function of one operand.
    Unary(Unary),
    /// An elementwise function of two operands.
    Binary(Binary),
    /// An elementwise bit operation on two integer operands.
    Bitwise(Bitwise),
    /// An elementwise comparison, which gives a `bool` mask.
    Compare(Compare),
    /// Takes `mask, a, b`, and gives `a` where the mask is true and `b` elsewhere.
    Where,
    /// Conversion to the node's dtype.
    Cast,
    /// Takes `x, ids`, and gives the slices of `x` at the one-dimensional indices `ids`.
    IndexSelect {
        /// The axis that `ids` index.
        axis: usize,
    },
    /// Takes `x, ids`, and gives for each index the element of `x` at that position along the axis.
    /// On all other axes, `x` and `ids` have the same size.
    Gather {
        /// The axis that `ids` index.
        axis: usize,
    },
    /// Takes `x, ids, src`, and gives `x` with each element of `src` written at the position along
    /// the axis that the matching element of `ids` names. `ids` and `src` have the same shape,
    /// which equals that of `x` on all other axes.
    Scatter {
        /// The axis that `ids` index.
        axis: usize,
        /// Whether the elements are added to `x`. Otherwise they overwrite it, and if several go to
        /// the same position, any one of them may win.
        adds: bool,
    },
    /// Sorts along an axis, and keeps as many leading elements as the node's shape has room for.
    /// NaN counts as the largest value.
    Sort {
        /// The axis to sort along.
        axis: usize,
        /// Whether the largest comes first.
        descending: bool,
        /// Whether the result holds the elements' `i64` indices instead of their values.
        ids: bool,
    },
    /// Reduces an axis, which is kept with size 1.
    Reduce {
        /// The kind of reduction.
        kind: Reduction,
        /// The axis to reduce.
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
        /// Whether the result is the logarithm of the softmax.
        log: bool,
    },
    /// Layer norm or RMS norm over the last axis. Takes `x`, followed by the weight and the bias if
    /// they are present.
    Norm {
        /// Whether the mean is removed first, as in layer norm.
        centered: bool,
        /// Added to the mean square before the square root is taken.
        eps: f64,
        /// Whether a weight is among the operands.
        weight: bool,
        /// Whether a bias is among the operands.
        bias: bool,
    },
    /// The matrix product of `[.., m, k]` and `[.., k, n]`. The leading axes broadcast.
    Matmul,
    /// A 2D convolution. Takes `x` of shape `[batch, channels, height, width]`, a weight of shape
    /// `[out, channels / groups, height, width]`, and an optional bias.
    Conv2d {
        /// The size, stride, padding and dilation of the sliding window.
        window: Window,
        /// The number of separate groups of channels.
        groups: usize,
    },
    /// The maximum of each window over the last two axes.
    MaxPool2d(Window),
    /// The mean of each window over the last two axes. Padding counts as zeros.
    AvgPool2d(Window),
    /// An operation defined by a user's closure. The node carries the name that the user gave it.
    Custom(Custom),
    /// A higher-level operation that earlier nodes already compute in several steps. The first
    /// operand is the result of those steps, so a backend may simply return it. A backend that
    /// implements the operation itself uses the remaining operands instead.
    Composite(Composite),
    /// The same elements in the node's shape.
    Reshape,
    /// Broadcasts the operand to the node's shape.
    Broadcast,
    /// Reorders the axes.
    Permute {
        /// Axis `i` of the result is axis `order[i]` of the operand.
        order: Vec<usize>,
    },
    /// A contiguous range along an axis. The node's shape gives its length.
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
    /// Concatenates the operands along an axis.
    Cat {
        /// The axis to join along.
        axis: usize,
    },
}

impl Op {
    /// The name of the `Expr` method that creates this operation.
    pub fn name(&self) -> &'static str {
        self.operation().info().name
    }

    /// The object that implements this operation's shape checks, references, gradient and so on.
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

// These are free functions and not methods, so that they are no part of the public API of `Op`.

/// The kind of work that `op` does on elements.
pub fn class(op: &Op) -> OpClass {
    op.operation().info().class
}

/// Whether `op` has a pole or a discontinuity, near which it may turn a small error into a large
/// one, and of which kind.
pub fn singularity(op: &Op) -> Singularity {
    op.operation().info().singularity
}

/// Whether `op` computes new values, rather than supplying or moving them.
pub fn is_arithmetic(op: &Op) -> bool {
    match class(op) {
        OpClass::Input | OpClass::Constant | OpClass::Move => false,
        OpClass::Conversion | OpClass::Elementwise | OpClass::Combination => true,
    }
}
