//! Translates one graph operation into a PyTorch expression in Python.

use tensor_parity::DType;
use tensor_parity::graph::{
    AttentionForm, Binary, Bitwise, Composite, Node, Op, Program, Reduction, Unary, Window,
};

/// True if `node` is a composite operation, such as attention, that PyTorch runs as a whole, and
/// not through the simpler operations that the graph decomposes it into.
pub(super) fn is_native(node: &Node) -> bool {
    use Composite::*;
    match node.op() {
        Op::Composite(Attention(form)) => form.softcap.is_none(),
        Op::Composite(Logsumexp(_) | CrossEntropy | Clamp | GroupNorm { .. }) => true,
        Op::Composite(IndexAdd(_) | Tril(_) | Triu(_) | Gradient) => true,
        _ => false,
    }
}

pub(super) struct TorchExpression<'a> {
    pub program: &'a Program,
    pub node: &'a Node,
}

impl TorchExpression<'_> {
    /// The Python expression for the node, or `None` if PyTorch lacks its operation or dtype.
    pub fn expression(&self) -> Option<String> {
        let shape = self.node.shape();
        if *self.node.op() == Op::Arange {
            return Some(format!("torch.arange({}, device=DEVICE)", shape[0]));
        }
        let x = self.tensor(0)?;
        let last = self.node.operands().len() - 1;
        Some(match *self.node.op() {
            Op::Unary(function) => unary(function, &x)?,
            Op::Binary(function) => self.binary(function)?,
            Op::Bitwise(function) => format!("{x} {} {}", bitwise(function)?, self.tensor(1)?),
            Op::Gather { axis } => format!("{x}.gather({axis}, {})", self.tensor(1)?),
            Op::Scatter { axis, adds } => {
                let method = if adds { "scatter_add" } else { "scatter" };
                format!("{x}.{method}({axis}, {}, {})", self.tensor(1)?, self.tensor(2)?)
            }
            Op::Sort { axis, descending: true, ids } => {
                format!("{x}.topk({}, {axis})[{}]", shape[axis], u8::from(ids))
            }
            Op::Sort { axis, ids, .. } => format!("{x}.sort({axis})[{}]", u8::from(ids)),
            Op::Composite(composite) if is_native(self.node) => self.composite(composite)?,
            // A straight-through estimator: the value is the quantised one, and the gradient goes
            // to the unquantised operand unchanged.
            Op::Composite(Composite::FakeQuant(_)) => {
                format!("{x}.detach() + ({0} - {0}.detach()).nan_to_num()", self.tensor(1)?)
            }
            Op::Composite(Composite::Detached) => format!("{x}.detach()"),
            Op::Composite(_) => x,
            Op::Compare(relation) => format!("{x}.{}({})", relation.name(), self.number(1)?),
            Op::Where => format!("torch.where({x}, {}, {})", self.tensor(1)?, self.tensor(2)?),
            Op::Cast => format!("{x}.to({})", dtype(self.node.dtype())?),
            Op::IndexSelect { axis } => format!("{x}.index_select({axis}, {})", self.tensor(1)?),
            Op::Reduce { kind, axis } => reduce(kind, &x, axis)?,
            Op::Cumsum { axis } => format!("{x}.cumsum({axis})"),
            Op::Softmax { axis, .. } => format!("{x}.{}({axis})", self.node.op().name()),
            Op::Norm { centered, eps, weight, bias } => {
                let (width, weight) = (shape.last()?, self.optional(weight, 1)?);
                let bias = self.optional(centered && bias, last)?;
                match centered {
                    true => format!("F.layer_norm({x}, [{width}], {weight}, {bias}, {eps:?})"),
                    false => format!("F.rms_norm({x}, [{width}], {weight}, {eps:?})"),
                }
            }
            Op::Matmul => format!("{x} @ {}", self.tensor(1)?),
            Op::Conv2d { window: Window { stride, padding, dilation, .. }, groups } => {
                let operands =
                    format!("{x}, {}, {}", self.tensor(1)?, self.optional(last == 2, 2)?);
                format!("F.conv2d({operands}, {stride:?}, {padding:?}, {dilation:?}, {groups})")
            }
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

    /// The Python text of an operand, for a place where PyTorch also accepts a number. A scalar
    /// becomes a literal.
    fn number(&self, position: usize) -> Option<String> {
        let id = self.node.operands().get(position)?;
        Some(match self.operand(position).op() {
            &Op::Scalar(value) => literal(value, self.operand(position).dtype()),
            _ => format!("v{id}"),
        })
    }

    /// The Python text of an operand, for a place where PyTorch needs a tensor. A scalar becomes
    /// `torch.full`.
    fn tensor(&self, position: usize) -> Option<String> {
        let (text, operand) = (self.number(position)?, self.operand(position));
        let dtype = dtype(operand.dtype())?;
        Some(match operand.op() {
            Op::Scalar(_) => format!("torch.full([], {text}, dtype={dtype}, device=DEVICE)"),
            _ => text,
        })
    }

    /// The Python text of an optional tensor operand, which is `None` unless `is_given`.
    fn optional(&self, is_given: bool, position: usize) -> Option<String> {
        if is_given { self.tensor(position) } else { Some("None".into()) }
    }

    fn binary(&self, function: Binary) -> Option<String> {
        let (a, b) = (self.number(0)?, self.number(1)?);
        let is_bound = matches!(self.operand(1).op(), Op::Scalar(bound) if !bound.is_nan());
        Some(match function {
            Binary::Add => format!("{a} + {b}"),
            Binary::Sub => format!("{a} - {b}"),
            Binary::Mul => format!("{a} * {b}"),
            // With the operator `/`, PyTorch would compute `number / tensor` as a reciprocal and a
            // product, which rounds twice.
            Binary::Div => format!("torch.div({a}, {b})"),
            Binary::Pow => format!("torch.pow({a}, {b})"),
            Binary::Maximum if is_bound => format!("{}.clamp_min({b})", self.tensor(0)?),
            Binary::Minimum if is_bound => format!("{}.clamp_max({b})", self.tensor(0)?),
            Binary::Maximum | Binary::Minimum => {
                format!("torch.{}({}, {})", function.name(), self.tensor(0)?, self.tensor(1)?)
            }
            _ => return None,
        })
    }

    /// PyTorch's own call for a composite operation such as attention. Its arguments start at
    /// operand 1, since operand 0 is the result of its decomposition into simpler operations.
    fn composite(&self, composite: Composite) -> Option<String> {
        let (x, last) = (self.tensor(1)?, self.node.operands().len() - 1);
        Some(match composite {
            Composite::Attention(form) => self.attention(form)?,
            Composite::Logsumexp(axis) => format!("{x}.logsumexp({axis}, keepdim=True)"),
            Composite::Clamp => format!("{x}.clamp({}, {})", self.tensor(2)?, self.tensor(3)?),
            Composite::CrossEntropy => {
                let (classes, shape) = (self.operand(1).shape().last()?, self.node.shape());
                let rows: usize = shape.iter().product();
                let has_soft_targets = self.operand(2).dtype().is_float();
                let sizes = if has_soft_targets { vec![rows, *classes] } else { vec![rows] };
                let targets = format!("{}.reshape({sizes:?})", self.tensor(2)?);
                let operands = format!("{x}.reshape({rows}, {classes}), {targets}");
                format!("F.cross_entropy({operands}, reduction=\"none\").reshape({shape:?})")
            }
            Composite::GroupNorm { groups, eps, weight, bias } => {
                let (weight, bias) = (self.optional(weight, 2)?, self.optional(bias, last)?);
                format!("torch.group_norm({x}, {groups}, {weight}, {bias}, {eps:?})")
            }
            Composite::IndexAdd(axis) => {
                format!("{x}.index_add({axis}, {}, {})", self.tensor(2)?, self.tensor(3)?)
            }
            Composite::Tril(diagonal) | Composite::Triu(diagonal) => {
                format!("{x}.{}({diagonal})", self.node.op().name())
            }
            _ => return None,
        })
    }

    /// Writes attention as `scaled_dot_product_attention`. That only has a flag for plain causal
    /// masking, so a sliding window or a shifted diagonal becomes part of the mask.
    fn attention(&self, form: AttentionForm) -> Option<String> {
        let [q, k, v] = [self.tensor(1)?, self.tensor(2)?, self.tensor(3)?];
        let (queries, keys) = (self.operand(1).shape(), self.operand(2).shape());
        let logits = [queries[0], queries[1], queries[2], keys[2]];
        let expanded = |mask| (format!("{mask}.expand({logits:?})"), self.operand(4).dtype());
        let given = self.tensor(4).map(expanded);
        let mut band = format!("torch.ones({:?}, dtype=torch.bool, device=DEVICE)", &logits[2..]);
        band.extend(form.least_offset.map(|least| format!(".triu({least})")));
        band.extend(form.most_offset.map(|most| format!(".tril({most})")));
        let mask = match (form.least_offset, form.most_offset, given) {
            (None, None, None) => "attn_mask=None".to_owned(),
            (None, None, Some((mask, _))) => format!("attn_mask={mask}"),
            (None, Some(0), None) => "is_causal=True".to_owned(),
            (.., None) => format!("attn_mask={band}"),
            (.., Some((mask, DType::Bool))) => format!("attn_mask={band} & {mask}"),
            (.., Some((mask, _))) => format!("attn_mask={mask}.masked_fill(~{band}, -torch.inf)"),
        };
        let shared = if keys[1] == queries[1] { "" } else { ", enable_gqa=True" };
        let options = format!("{mask}, scale={:?}{shared}", form.scale);
        Some(format!("F.scaled_dot_product_attention({q}, {k}, {v}, {options})"))
    }

    /// PyTorch's 2D pools only take three or four axes, so any rank but four is reshaped to four.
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

fn bitwise(function: Bitwise) -> Option<&'static str> {
    Some(match function {
        Bitwise::And => "&",
        Bitwise::Or => "|",
        Bitwise::Xor => "^",
        Bitwise::Shl => "<<",
        Bitwise::Shr => ">>",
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
        DType::I8 => "torch.int8",
        DType::U8 => "torch.uint8",
        DType::I32 => "torch.int32",
        DType::U32 => "torch.uint32",
        DType::F8E4M3 => "torch.float8_e4m3fn",
        DType::F8E5M2 => "torch.float8_e5m2",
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
