//! The operations of a graph.

use super::custom::Custom;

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
    /// A function of each element.
    Unary(Unary),
    /// A function of each pair of elements.
    Binary(Binary),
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

/// Defines an enum whose variants each have a name and a list of them all.
macro_rules! named {
    ($(#[$doc:meta])* $enum:ident { $($variant:ident $name:literal $meaning:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum $enum {
            $(#[doc = $meaning] $variant,)*
        }

        impl $enum {
            /// Every variant.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The name in lower case, as in reports.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}
pub(crate) use named;

named! {
    /// A function of one element.
    Unary {
        Neg "neg" "`-x`",
        Abs "abs" "`|x|`",
        Sqr "sqr" "`x * x`",
        Sqrt "sqrt" "The square root.",
        Rsqrt "rsqrt" "`1 / sqrt(x)`",
        Recip "recip" "`1 / x`",
        Exp "exp" "`e^x`",
        Log "log" "The natural logarithm.",
        Sin "sin" "The sine.",
        Cos "cos" "The cosine.",
        Tanh "tanh" "The hyperbolic tangent.",
        Erf "erf" "The error function.",
        Sigmoid "sigmoid" "`1 / (1 + exp(-x))`",
        Relu "relu" "`max(x, 0)`, keeping NaN.",
        Silu "silu" "`x * sigmoid(x)`",
        Gelu "gelu" "`x / 2 * (1 + erf(x / sqrt(2)))`",
        GeluTanh "gelu_tanh" "`x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3)))`",
        Floor "floor" "Rounds down.",
        Ceil "ceil" "Rounds up.",
        Round "round" "Rounds to the nearest integer, ties to even.",
    }
}

named! {
    /// A function of two elements.
    Binary {
        Add "add" "`a + b`",
        Sub "sub" "`a - b`",
        Mul "mul" "`a * b`",
        Div "div" "`a / b`",
        Maximum "maximum" "The larger one, or NaN if either is.",
        Minimum "minimum" "The smaller one, or NaN if either is.",
        Pow "powf" "`a` to the power `b`, as in C.",
    }
}

named! {
    /// A comparison. With a NaN operand only `Ne` holds.
    Compare {
        Eq "eq" "`a == b`",
        Ne "ne" "`a != b`",
        Lt "lt" "`a < b`",
        Le "le" "`a <= b`",
        Gt "gt" "`a > b`",
        Ge "ge" "`a >= b`",
    }
}

/// What a reduction takes of a line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reduction {
    /// The sum.
    Sum,
    /// The mean.
    Mean,
    /// The largest element, or NaN if there is one.
    Max,
    /// The smallest element, or NaN if there is one.
    Min,
    /// The position of the first largest element. NaN counts as largest.
    Argmax,
    /// The squared distances from the mean, summed and divided by `n - correction`.
    Var {
        /// 0 for the population variance, 1 for the sample variance.
        correction: usize,
    },
}

/// A window that slides over the last two axes. Each field is `[vertical, horizontal]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    /// The number of taps.
    pub size: [usize; 2],
    /// The step between positions of the window.
    pub stride: [usize; 2],
    /// The padding on each side.
    pub padding: [usize; 2],
    /// The step between taps.
    pub dilation: [usize; 2],
}

impl Window {
    pub(crate) fn taps(&self) -> usize {
        self.size[0] * self.size[1]
    }

    /// How many positions the window has on a plane, if it fits at all.
    pub fn positions(&self, plane: [usize; 2]) -> Option<[usize; 2]> {
        let along = |axis: usize| {
            let reach = self.size[axis].checked_sub(1)?.checked_mul(self.dilation[axis])?;
            let padded = plane[axis].checked_add(self.padding[axis].checked_mul(2)?)?;
            Some(padded.checked_sub(reach)?.checked_sub(1)?.checked_div(self.stride[axis])? + 1)
        };
        Some([along(0)?, along(1)?])
    }
}

impl Op {
    /// The name of the `Expr` method that makes this operation.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Input(_) => "input",
            Self::Scalar(_) => "scalar",
            Self::Unary(function) => function.name(),
            Self::Binary(function) => function.name(),
            Self::Compare(relation) => relation.name(),
            Self::Where => "where_cond",
            Self::Cast => "to_dtype",
            Self::IndexSelect { .. } => "index_select",
            Self::Reduce { kind: Reduction::Sum, .. } => "sum",
            Self::Reduce { kind: Reduction::Mean, .. } => "mean",
            Self::Reduce { kind: Reduction::Max, .. } => "max",
            Self::Reduce { kind: Reduction::Min, .. } => "min",
            Self::Reduce { kind: Reduction::Argmax, .. } => "argmax",
            Self::Reduce { kind: Reduction::Var { .. }, .. } => "var",
            Self::Cumsum { .. } => "cumsum",
            Self::Softmax { log: false, .. } => "softmax",
            Self::Softmax { log: true, .. } => "log_softmax",
            Self::Norm { centered: true, .. } => "layer_norm",
            Self::Norm { centered: false, .. } => "rms_norm",
            Self::Matmul => "matmul",
            Self::Conv2d { .. } => "conv2d",
            Self::MaxPool2d(_) => "max_pool2d",
            Self::AvgPool2d(_) => "avg_pool2d",
            Self::Custom(_) => "custom",
            Self::Reshape => "reshape",
            Self::Broadcast => "broadcast_as",
            Self::Permute { .. } => "permute",
            Self::Narrow { .. } => "narrow",
            Self::Pad { .. } => "pad",
            Self::Cat { .. } => "cat",
        }
    }
}

/// The pattern of the operations that only move elements, for [`crate::movement::apply`].
macro_rules! shape_ops {
    () => {
        Op::Reshape
            | Op::Broadcast
            | Op::Permute { .. }
            | Op::Narrow { .. }
            | Op::Pad { .. }
            | Op::Cat { .. }
    };
}
pub(crate) use shape_ops;

/// Whether `op` computes new values, rather than supplying or moving them.
pub fn is_arithmetic(op: &Op) -> bool {
    !matches!(op, Op::Input(_) | Op::Scalar(_) | Op::IndexSelect { .. } | shape_ops!())
}
