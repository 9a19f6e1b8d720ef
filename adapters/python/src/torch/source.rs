//! A graph as the Python function that someone who uses PyTorch would write.

use tensor_parity::graph::{Binary, Node, Op, Program, Reduction, Unary, Window};
use tensor_parity::{DType, Error};

/// The function `graph`. Its variables are numbered, so no name of the user's becomes code.
/// The result of each operation that `is_stored` goes through the function `stored`.
pub(super) fn function(
    program: &Program,
    is_stored: &dyn Fn(&Op) -> bool,
) -> Result<String, Error> {
    let (mut parameters, mut body) = (vec![], String::new());
    for (id, node) in program.nodes().iter().enumerate() {
        match node.op() {
            Op::Input(_) => parameters.push(format!("v{id}")),
            Op::Scalar(_) => {}
            op => {
                let Some(expression) = (Writer { program, node }).expression() else {
                    let (name, location) = (op.name(), node.location());
                    return Err(Error::new(format!("PyTorch has no `{name}` ({location})")));
                };
                let expression =
                    if is_stored(node.op()) { format!("stored({expression})") } else { expression };
                body += &format!("    v{id} = {expression}\n");
            }
        }
    }
    let outputs: Vec<String> = program.outputs().iter().map(|id| format!("v{id}")).collect();
    Ok(format!(
        "def graph({}):\n{body}    return [{}]\n",
        parameters.join(", "),
        outputs.join(", ")
    ))
}

struct Writer<'a> {
    program: &'a Program,
    node: &'a Node,
}

impl Writer<'_> {
    fn expression(&self) -> Option<String> {
        let (x, shape) = (self.tensor(0)?, self.node.shape());
        let last = self.node.operands().len() - 1;
        let optional =
            |is_given, position| if is_given { self.tensor(position) } else { Some("None".into()) };
        Some(match *self.node.op() {
            Op::Unary(function) => unary(function, &x)?,
            Op::Binary(function) => self.binary(function)?,
            Op::Compare(relation) => format!("{x}.{}({})", relation.name(), self.number(1)?),
            Op::Where => format!("torch.where({x}, {}, {})", self.tensor(1)?, self.tensor(2)?),
            Op::Cast => format!("{x}.to({})", dtype(self.node.dtype())?),
            Op::IndexSelect { axis } => format!("{x}.index_select({axis}, {})", self.tensor(1)?),
            Op::Reduce { kind, axis } => reduce(kind, &x, axis)?,
            Op::Cumsum { axis } => format!("{x}.cumsum({axis})"),
            Op::Softmax { axis, .. } => format!("{x}.{}({axis})", self.node.op().name()),
            Op::Norm { centered, eps, weight, bias } => {
                let (width, weight) = (shape.last()?, optional(weight, 1)?);
                match centered {
                    true => format!(
                        "F.layer_norm({x}, [{width}], {weight}, {}, {eps:?})",
                        optional(bias, last)?
                    ),
                    false => format!("F.rms_norm({x}, [{width}], {weight}, {eps:?})"),
                }
            }
            Op::Matmul => format!("{x} @ {}", self.tensor(1)?),
            Op::Conv2d { window: Window { stride, padding, dilation, .. }, groups } => format!(
                "F.conv2d({x}, {}, {}, {stride:?}, {padding:?}, {dilation:?}, {groups})",
                self.tensor(1)?,
                optional(last == 2, 2)?
            ),
            Op::MaxPool2d(ref window) | Op::AvgPool2d(ref window) => self.pool(&x, window),
            Op::Reshape => format!("{x}.reshape({shape:?})"),
            Op::Broadcast => format!("{x}.expand({shape:?})"),
            Op::Permute { ref order } => format!("{x}.permute({order:?})"),
            Op::Narrow { axis, start } => format!("{x}.narrow({axis}, {start}, {})", shape[axis]),
            Op::Pad { axis, before, value } => {
                let mut sides = vec![0; 2 * (shape.len() - 1 - axis)];
                sides.extend([before, shape[axis] - before - self.operand(0).shape()[axis]]);
                format!("F.pad({x}, {sides:?}, value={})", literal(value, self.node.dtype()))
            }
            Op::Cat { axis } => {
                let parts = (0..=last).map(|position| self.tensor(position));
                format!("torch.cat([{}], {axis})", parts.collect::<Option<Vec<_>>>()?.join(", "))
            }
            _ => return None,
        })
    }

    fn operand(&self, position: usize) -> &Node {
        &self.program.nodes()[self.node.operands()[position]]
    }

    /// An operand where PyTorch takes a Python number too.
    fn number(&self, position: usize) -> Option<String> {
        let id = self.node.operands().get(position)?;
        Some(match self.operand(position).op() {
            &Op::Scalar(value) => literal(value, self.operand(position).dtype()),
            _ => format!("v{id}"),
        })
    }

    fn tensor(&self, position: usize) -> Option<String> {
        let text = self.number(position)?;
        Some(match (self.operand(position).op(), dtype(self.operand(position).dtype())?) {
            (Op::Scalar(_), dtype) => {
                format!("torch.full([], {text}, dtype={dtype}, device=DEVICE)")
            }
            _ => text,
        })
    }

    fn binary(&self, function: Binary) -> Option<String> {
        let (a, b) = (self.number(0)?, self.number(1)?);
        Some(match function {
            Binary::Add => format!("{a} + {b}"),
            Binary::Sub => format!("{a} - {b}"),
            Binary::Mul => format!("{a} * {b}"),
            // `number / tensor` would be a reciprocal and a product.
            Binary::Div => format!("torch.div({a}, {b})"),
            Binary::Pow => format!("torch.pow({a}, {b})"),
            Binary::Maximum | Binary::Minimum => {
                format!("torch.{}({}, {})", function.name(), self.tensor(0)?, self.tensor(1)?)
            }
            _ => return None,
        })
    }

    /// PyTorch's pools take three or four axes.
    fn pool(&self, x: &str, Window { size, stride, padding, .. }: &Window) -> String {
        let (name, from) = (self.node.op().name(), self.operand(0).shape());
        let pool = |x: &str| format!("F.{name}({x}, {size:?}, {stride:?}, {padding:?})");
        match from.split_at(from.len() - 2) {
            ([_, _], _) => pool(x),
            (stack, plane) => {
                let images = [stack.iter().product(), 1, plane[0], plane[1]];
                let pooled = pool(&format!("{x}.reshape({images:?})"));
                format!("{pooled}.reshape({:?})", self.node.shape())
            }
        }
    }
}

fn unary(function: Unary, x: &str) -> Option<String> {
    use Unary::*;
    Some(match function {
        Neg | Abs | Sqrt | Rsqrt | Exp | Log | Sin | Cos | Tanh | Erf | Sigmoid | Relu | Floor
        | Ceil | Round => format!("{x}.{}()", function.name()),
        Sqr => format!("{x}.square()"),
        Recip => format!("{x}.reciprocal()"),
        Silu => format!("F.silu({x})"),
        Gelu => format!("F.gelu({x})"),
        GeluTanh => format!("F.gelu({x}, approximate=\"tanh\")"),
        _ => return None,
    })
}

fn reduce(kind: Reduction, x: &str, axis: usize) -> Option<String> {
    let method = match kind {
        Reduction::Sum => "sum",
        Reduction::Mean => "mean",
        Reduction::Max => "amax",
        Reduction::Min => "amin",
        Reduction::Argmax => "argmax",
        Reduction::Var { correction } => {
            return Some(format!("{x}.var({axis}, correction={correction}, keepdim=True)"));
        }
        _ => return None,
    };
    Some(format!("{x}.{method}({axis}, keepdim=True)"))
}

fn dtype(dtype: DType) -> Option<&'static str> {
    Some(match dtype {
        DType::F16 => "torch.float16",
        DType::BF16 => "torch.bfloat16",
        DType::F32 => "torch.float32",
        DType::F64 => "torch.float64",
        DType::I64 => "torch.int64",
        DType::Bool => "torch.bool",
        _ => return None,
    })
}

fn literal(value: f64, dtype: DType) -> String {
    match value {
        _ if !dtype.is_float() => (value as i64).to_string(),
        f64::INFINITY => "torch.inf".into(),
        f64::NEG_INFINITY => "-torch.inf".into(),
        _ if value.is_nan() => "torch.nan".into(),
        _ => format!("{value:?}"),
    }
}
