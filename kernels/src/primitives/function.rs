//! The scalar functions that generated code can compute, and the parameters of the matmul and
//! attention primitives.

use crate::tensor::quant::Quant;

/// An elementwise function of values in registers. A mask is 0 or 1, in the same float type as the
/// other operands.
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
    /// Rounds to the nearest integer, ties to even.
    Round,
    Add,
    Sub,
    Mul,
    Div,
    Pow,
    /// `Max` and `Min` both propagate NaN.
    Max,
    Min,
    /// `a * b + c`, rounded once.
    Fma,
    Eq,
    Ne,
    Lt,
    Le,
    /// With operands `mask, a, b`: `a` where the mask is non-zero, else `b`.
    Select,
    /// Converts `f64` to `f32`, rounding to nearest.
    Demote,
    /// Converts `f64` to `f32`, rounding to odd, so that a further rounding to 16 or 8 bits equals
    /// a direct one.
    DemoteOdd,
    /// Converts `f32` to `f64`.
    Promote,
    /// Rounds an `f32` to `f16` and converts it back. The other `Through` functions do the same for
    /// their types.
    ThroughF16,
    ThroughBf16,
    ThroughF8e4m3,
    ThroughF8e5m2,
    /// Truncates to an integer, saturating at ±2^53. NaN gives 0.
    Integer,
    /// Bitwise and. All functions from here on take integers held in `f64`, and treat them as
    /// 64-bit two's complement.
    And,
    Or,
    Xor,
    /// `Shl` and `Shr` shift by 0 to 63 bits.
    Shl,
    Shr,
    /// The low 32 bits of a product.
    LowProduct,
    /// The `f32` whose bit pattern is the operand.
    FloatOfBits,
}

impl ScalarFunction {
    /// The function's name in snake case. Generated C and CUDA call it as `NAME_f32` or `NAME_f64`,
    /// which their support code defines.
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
    /// The operands keep the precision of the registers, f32 or f64.
    Full,
    /// The kernel rounds the operands to tf32, which has 11 significant bits.
    Tf32,
    /// The operands are 16-bit in the graph, so tensor cores are accurate enough.
    Half,
    /// The right operand is quantised in blocks along the summed dimension. Its primitive is a view
    /// of the packed bytes, in which each column points at the first byte of its blocks.
    Blocks {
        quant: Quant,
        /// Whether the left operand has been rounded to GGML's `Q8_K` format along the summed
        /// dimension, which allows integer dot products.
        left_is_q8_k: bool,
    },
}

/// How attention computes its logits from the dot products of queries and keys.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LogitFormula {
    pub scale: f64,
    /// If set, a scaled logit `x` becomes `softcap * tanh(x / softcap)`.
    pub softcap: Option<f64>,
    /// The inclusive range of `key position - query position` in which a query attends to a key.
    pub band: [i64; 2],
}
