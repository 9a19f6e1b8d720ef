//! Exports elementwise operations.

use super::{ExportResult, ExportedValue, ModelWriter};
use crate::proto::AttributeProto;
use crate::tensor::working;
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};
use tensor_parity::DType;
use tensor_parity::graph::{Binary, Bitwise, Compare, Unary};

impl ModelWriter {
    pub(super) fn unary(&mut self, function: Unary, x: &ExportedValue) -> ExportResult {
        let operator = match function {
            Unary::Neg => "Neg",
            Unary::Abs => "Abs",
            Unary::Sqrt => "Sqrt",
            Unary::Recip => "Reciprocal",
            Unary::Exp => "Exp",
            Unary::Log => "Log",
            Unary::Sin => "Sin",
            Unary::Cos => "Cos",
            Unary::Tanh => "Tanh",
            Unary::Erf => "Erf",
            Unary::Sigmoid => "Sigmoid",
            Unary::Relu => "Relu",
            Unary::Floor => "Floor",
            Unary::Ceil => "Ceil",
            Unary::Round => "Round",
            Unary::Sqr => return self.map("Mul", &[x, x]),
            Unary::Gelu | Unary::GeluTanh => return self.gelu(x, function == Unary::GeluTanh),
            Unary::Rsqrt => {
                let wide = self.cast(x, working(x.dtype))?;
                let root = self.map("Sqrt", &[&wide])?;
                let y = self.map("Reciprocal", &[&root])?;
                return self.cast(&y, x.dtype);
            }
            Unary::Silu => {
                let wide = self.cast(x, working(x.dtype))?;
                let gate = self.map("Sigmoid", &[&wide])?;
                let y = self.map("Mul", &[&wide, &gate])?;
                return self.cast(&y, x.dtype);
            }
            _ => bail!("the exporter does not support this operation"),
        };
        self.map(operator, &[x])
    }

    /// Exports GELU. ONNX defines `Gelu` with f32 constants, so in f64 it is written as several
    /// operators.
    fn gelu(&mut self, x: &ExportedValue, is_tanh: bool) -> ExportResult {
        if x.dtype != DType::F64 {
            let form = AttributeProto::text("approximate", if is_tanh { "tanh" } else { "none" });
            return self.node("Gelu", &[x], vec![form], (x.dtype, &x.shape));
        }
        let step = if is_tanh {
            let square = self.map("Mul", &[x, x])?;
            let cubic = self.with_scalar("Mul", &square, 0.044715)?;
            let factor = self.with_scalar("Add", &cubic, 1.0)?;
            let inner = self.map("Mul", &[x, &factor])?;
            let scaled = self.with_scalar("Mul", &inner, FRAC_2_SQRT_PI * FRAC_1_SQRT_2)?;
            self.map("Tanh", &[&scaled])?
        } else {
            let scaled = self.with_scalar("Mul", x, FRAC_1_SQRT_2)?;
            self.map("Erf", &[&scaled])?
        };
        let (gate, half) = (self.with_scalar("Add", &step, 1.0)?, self.with_scalar("Mul", x, 0.5)?);
        self.map("Mul", &[&half, &gate])
    }

    pub(super) fn with_scalar(
        &mut self,
        operator: &str,
        x: &ExportedValue,
        scalar: f64,
    ) -> ExportResult {
        let scalar = self.scalar(scalar, x.dtype)?;
        self.map(operator, &[x, &scalar])
    }

    pub(super) fn binary(
        &mut self,
        function: Binary,
        [a, b]: [&ExportedValue; 2],
        (dtype, shape): (DType, &[usize]),
    ) -> ExportResult {
        let operator = match (function, dtype) {
            (Binary::Maximum, DType::Bool) => "Or",
            (Binary::Minimum, DType::Bool) => "And",
            (Binary::Add, _) => "Add",
            (Binary::Sub, _) => "Sub",
            (Binary::Mul, _) => "Mul",
            (Binary::Div, _) => "Div",
            (Binary::Maximum, _) => "Max",
            (Binary::Minimum, _) => "Min",
            (Binary::Pow, _) => "Pow",
            _ => bail!("the exporter does not support this operation"),
        };
        let common = if a.dtype == b.dtype { dtype } else { working(dtype) };
        let (a, b) = (self.cast(a, common)?, self.cast(b, common)?);
        let y = self.node(operator, &[&a, &b], vec![], (common, shape))?;
        self.cast(&y, dtype)
    }

    pub(super) fn bitwise(
        &mut self,
        function: Bitwise,
        [a, b]: [&ExportedValue; 2],
        shape: &[usize],
    ) -> ExportResult {
        let operator = match function {
            Bitwise::And => "BitwiseAnd",
            Bitwise::Or => "BitwiseOr",
            Bitwise::Xor => "BitwiseXor",
            Bitwise::Shl | Bitwise::Shr => {
                return self.shift(function == Bitwise::Shl, [a, b], shape);
            }
            _ => bail!("the exporter does not support this operation"),
        };
        self.node(operator, &[a, b], vec![], (a.dtype, shape))
    }

    /// Exports a bit shift as a multiplication or division by a power of two in f64. ONNX's
    /// `BitShift` takes no signed type, and leaves large shifts undefined. Here a negative or too
    /// large count shifts out all bits.
    fn shift(
        &mut self,
        is_left: bool,
        [a, b]: [&ExportedValue; 2],
        shape: &[usize],
    ) -> ExportResult {
        let (wide, places) = (self.cast(a, DType::F64)?, self.cast(b, DType::F64)?);
        let (zero, two) = (self.scalar(0.0, DType::F64)?, self.scalar(2.0, DType::F64)?);
        let bits = self.scalar(8.0 * a.dtype.size() as f64, DType::F64)?;
        let [is_negative, is_inside] =
            [&zero, &bits].map(|bound| self.compare(Compare::Lt, [&places, bound], &b.shape));
        let (of_places, is_inside) = ((DType::F64, &b.shape[..]), is_inside?);
        let places = self.node("Where", &[&is_inside, &places, &bits], vec![], of_places)?;
        let places = self.node("Where", &[&is_negative?, &bits, &places], vec![], of_places)?;
        let mut power = self.node("Pow", &[&two, &places], vec![], of_places)?;
        if is_left {
            let is_kept = self.compare(Compare::Lt, [&places, &bits], &b.shape)?;
            power = self.node("Where", &[&is_kept, &power, &zero], vec![], of_places)?;
        }
        let operator = if is_left { "Mul" } else { "Div" };
        let scaled = self.node(operator, &[&wide, &power], vec![], (DType::F64, shape))?;
        let mut whole = self.map("Floor", &[&scaled])?;
        if is_left && a.dtype != DType::I64 {
            // Drop all but the low 32 bits before the cast, so that the integer stays within 2^53.
            let high = self.with_scalar("Div", &whole, 2f64.powi(32))?;
            let high = self.map("Floor", &[&high])?;
            let high = self.with_scalar("Mul", &high, 2f64.powi(32))?;
            whole = self.map("Sub", &[&whole, &high])?;
        }
        let mut whole = self.cast(&whole, DType::I64)?;
        if a.dtype != DType::I64 {
            whole = self.with_scalar("BitwiseAnd", &whole, u32::MAX.into())?;
        }
        self.cast(&whole, a.dtype)
    }

    /// Exports a `Where` on one-byte values through f32. ONNX's `Where` takes no fp8, and engines
    /// lack it for other one-byte types.
    pub(super) fn select_bytes(
        &mut self,
        operands: &[&ExportedValue],
        (dtype, shape): (DType, &[usize]),
    ) -> ExportResult {
        let (a, b) = (self.cast(operands[1], DType::F32)?, self.cast(operands[2], DType::F32)?);
        let y = self.node("Where", &[operands[0], &a, &b], vec![], (DType::F32, shape))?;
        self.cast(&y, dtype)
    }

    pub(super) fn compare(
        &mut self,
        relation: Compare,
        [a, b]: [&ExportedValue; 2],
        shape: &[usize],
    ) -> ExportResult {
        let operator = match relation {
            Compare::Eq | Compare::Ne => "Equal",
            Compare::Lt => "Less",
            Compare::Le => "LessOrEqual",
            Compare::Gt => "Greater",
            Compare::Ge => "GreaterOrEqual",
            _ => bail!("the exporter does not support this operation"),
        };
        let (a, b) = (self.number(a)?, self.number(b)?);
        let mask = self.node(operator, &[&a, &b], vec![], (DType::Bool, shape))?;
        if relation == Compare::Ne { self.map("Not", &[&mask]) } else { Ok(mask) }
    }
}
