//! The arithmetic that generated code can do.

use crate::tensor::quant::Quant;

/// Arithmetic on registers. Masks are 0 or 1 in the type of the other operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum ScalarFunction {
    Neg,
    Abs,
    Sqrt,
    Exp,
    Log,
    Sin,
    Cos,
    Tanh,
    Erf,
    Floor,
    Ceil,
    /// Ties go to even.
    Round,
    Add,
    Sub,
    Mul,
    Div,
    Pow,
    /// Keeps NaN, as `Min` does.
    Max,
    Min,
    /// `a * b + c`, rounded once.
    Fma,
    Eq,
    Ne,
    Lt,
    Le,
    /// Operands `mask, a, b`.
    Select,
    /// From `f64` to `f32`.
    Demote,
    /// The same, such that a further rounding is as good as a direct one.
    DemoteOdd,
    /// From `f32` to `f64`.
    Promote,
    /// To `f16` and back.
    ThroughF16,
    ThroughBf16,
    ThroughF8e4m3,
    ThroughF8e5m2,
    /// Truncates and saturates. NaN gives 0.
    Integer,
    /// This and the next ones take whole numbers in `f64`, as 64 bits of two's complement.
    And,
    Or,
    Xor,
    /// By 0 to 63 places, as `Shr` is.
    Shl,
    Shr,
    /// The low 32 bits of a product.
    LowProduct,
    /// The `f32` with these bits.
    FloatOfBits,
}

impl ScalarFunction {
    /// Each prelude defines this with `_f32` and `_f64`, for the type of the operands.
    pub(crate) fn name(self) -> String {
        let mut name = String::new();
        for letter in format!("{self:?}").chars() {
            name.extend((letter.is_uppercase() && !name.is_empty()).then_some('_'));
            name.push(letter.to_ascii_lowercase());
        }
        name
    }

    /// The value that a reduction with this function starts from.
    pub(crate) fn identity(self) -> f64 {
        match self {
            Self::Max => f64::NEG_INFINITY,
            Self::Min => f64::INFINITY,
            _ => 0.0,
        }
    }
}

/// The precision of a matrix product's operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MatmulPrecision {
    /// That of the registers.
    Full,
    /// They are to be rounded to 11 significant bits.
    Tf32,
    /// The graph has them in 16 bits, so tensor cores are accurate enough.
    Half,
    /// The right one is quantised along the depth. Its operand gives the first byte of each column's blocks.
    Blocks {
        quant: Quant,
        /// Whether the left one has been rounded to `Q8_K` along the depth.
        left_is_q8_k: bool,
    },
}

/// How attention makes its logits from the products of queries and keys.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LogitFormula {
    pub scale: f64,
    pub softcap: Option<f64>,
    /// The least and the most by which the position of a key that a query sees is above its own.
    pub band: [i64; 2],
}
