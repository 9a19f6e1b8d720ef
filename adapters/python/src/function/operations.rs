//! The operations that the Python side records. Each is one method of `Expr`, or a few.

use serde_json::Value;
use tensor_parity::{Attention, Conv, DType, Error, Expr, Graph, Operand, Pool};

/// Adds the operation `op`.
pub(super) fn apply(g: &Graph, op: &str, a: &Arguments<'_>) -> Result<Expr, Error> {
    if let Some(function) = unary(op) {
        return Ok(function(a.x(0)));
    } else if let Some(function) = along_axis(op) {
        return Ok(function(a.x(0), a.axis(1)));
    } else if let Some(result) = binary(g, op, a) {
        return Ok(result);
    }
    Ok(match op {
        "full" => g.full(a.sizes(1), a.number(0), a.dtype(2)),
        "arange" => g.arange(a.size(0)),
        "as" => a.x(0).reshape(a.sizes(1)).to_dtype(a.dtype(2)),
        "cast" => a.x(0).to_dtype(a.dtype(1)),
        "cast_like" => a.x(0).to_dtype(a.x(1).dtype()),
        "where" => a.x(0).where_cond(a.x(1), a.x(2)),
        "clamp" => a.x(0).clamp(a.x(1), a.x(2)),
        "grad" => a.x(0).grad(a.x(1), a.x(2)),

        "reshape" => a.x(0).reshape(a.sizes(1)),
        "broadcast" => a.x(0).broadcast_as(a.sizes(1)),
        "permute" => a.x(0).permute(a.list(1).each(Arguments::axis)),
        "narrow" => a.x(0).narrow(a.axis(1), a.size(2), a.size(3)),
        "pad" => a.x(0).pad(a.axis(1), a.size(2), a.size(3), a.number(4)),
        "cat" => Expr::cat(&a.list(0).each(Arguments::x), a.axis(1)),

        "index_select" => a.x(0).index_select(a.x(1), a.axis(2)),
        "gather" => a.x(0).gather(a.x(1), a.axis(2)),
        "scatter" => a.x(0).scatter(a.x(1), a.x(2), a.axis(3)),
        "scatter_add" => a.x(0).scatter_add(a.x(1), a.x(2), a.axis(3)),
        "index_add" => a.x(0).index_add(a.x(1), a.x(2), a.axis(3)),
        "topk_unsorted" => a.x(0).topk_unsorted(a.size(2), a.axis(1)).1,
        "sort" => sort(a),

        "var" => a.x(0).var(a.axis(1), a.size(2)),
        "matmul" => a.x(0).matmul(a.x(1)),
        "layer_norm" => a.x(0).layer_norm(a.optional(1), a.optional(2), a.number(3)),
        "rms_norm" => a.x(0).rms_norm(a.optional(1), a.number(2)),
        "group_norm" => a.x(0).group_norm(a.size(1), a.optional(2), a.optional(3), a.number(4)),
        "attention" => attention(a),
        "conv2d" => {
            let options = Conv::new().stride(a.pair(3)).padding(a.pair(4)).dilation(a.pair(5));
            a.x(0).conv2d(a.x(1), a.optional(2), options.groups(a.size(6)))
        }
        "max_pool2d" => a.x(0).max_pool2d(pool(a)),
        "avg_pool2d" => a.x(0).avg_pool2d(pool(a)),
        _ => return Err(Error::new(format!("Python has recorded the unknown operation `{op}`"))),
    })
}

fn unary(op: &str) -> Option<fn(Expr) -> Expr> {
    macro_rules! methods {
        ($($name:ident)*) => { [$((stringify!($name), Expr::$name as fn(Expr) -> Expr)),*] };
    }
    let methods = methods! {
        abs sqr sqrt rsqrt recip exp expm1 log log1p sin cos tanh erf sigmoid relu silu gelu
        gelu_tanh floor ceil round detach
    };
    Some(match op {
        "neg" => |x| -x,
        "not" => |x| !x,
        // A node of its own, so that a gradient can be taken for one use of a tensor.
        "alias" => |x| x.unsqueeze(0).squeeze(0),
        "erfc" => |x| x.map("erfc", libm::erfc),
        "lgamma" => |x| x.map("lgamma", libm::lgamma),
        _ => methods.into_iter().find(|&(name, _)| name == op)?.1,
    })
}

fn along_axis(op: &str) -> Option<fn(Expr, isize) -> Expr> {
    Some(match op {
        "sum" => Expr::sum_keepdim,
        "mean" => Expr::mean_keepdim,
        "max" => Expr::max_keepdim,
        "min" => Expr::min_keepdim,
        "argmax" => Expr::argmax_keepdim,
        "logsumexp" => Expr::logsumexp_keepdim,
        "cumsum" => Expr::cumsum,
        "softmax" => Expr::softmax,
        "log_softmax" => Expr::log_softmax,
        "tril" => Expr::tril,
        "triu" => Expr::triu,
        _ => return None,
    })
}

/// An elementwise operation of two operands, of which either may be a number.
fn binary(g: &Graph, op: &str, a: &Arguments<'_>) -> Option<Expr> {
    let function: fn(Expr, Operand) -> Expr = match op {
        "add" => |a, b| a + b,
        "sub" => |a, b| a - b,
        "mul" => |a, b| a * b,
        "div" => |a, b| a / b,
        "and" => |a, b| a & b,
        "or" => |a, b| a | b,
        "xor" => |a, b| a ^ b,
        "shl" => |a, b| a << b,
        "shr" => |a, b| a >> b,
        "pow" => Expr::powf,
        "maximum" => Expr::maximum,
        "minimum" => Expr::minimum,
        "eq" => Expr::eq,
        "ne" => Expr::ne,
        "lt" => Expr::lt,
        "le" => Expr::le,
        "gt" => Expr::gt,
        "ge" => Expr::ge,
        _ => return None,
    };
    Some(match (a.optional(0), op) {
        (Some(x), _) => function(x, a.operand(1)),
        (None, "sub") => a.number(0) - a.x(1),
        (None, "div") => a.number(0) / a.x(1),
        (None, "pow") => g.full([], a.number(0), DType::F64).powf(a.x(1)),
        (None, _) => function(a.x(1), a.operand(0)),
    })
}

fn sort(a: &Arguments<'_>) -> Expr {
    let (x, axis, count, is_descending, wants_indices) =
        (a.x(0), a.axis(1), a.size(2), a.flag(3), a.flag(4));
    let (values, indices) = if is_descending { x.topk(count, axis) } else { x.sort(axis) };
    if wants_indices { indices } else { values }.narrow(axis, 0, count)
}

fn attention(a: &Arguments<'_>) -> Expr {
    let options = a.optional(3).map_or(Attention::new(), |mask| Attention::new().mask(mask));
    let options = if a.flag(4) { options.causal() } else { options };
    let options = if a.given[5].is_null() { options } else { options.scale(a.number(5)) };
    a.x(0).attention(a.x(1), a.x(2), options)
}

fn pool(a: &Arguments<'_>) -> Pool {
    Pool::new(a.pair(1)).stride(a.pair(2)).padding(a.pair(3))
}

/// The arguments of one operation. This crate's own Python writes them, so a wrong kind is a panic.
pub(super) struct Arguments<'a> {
    /// The results of the earlier operations.
    pub values: &'a [Expr],
    pub given: &'a [Value],
}

impl Arguments<'_> {
    fn optional(&self, at: usize) -> Option<Expr> {
        Some(self.values[self.given[at].get("node")?.as_u64()? as usize])
    }

    fn x(&self, at: usize) -> Expr {
        self.optional(at).expect("a tensor")
    }

    fn operand(&self, at: usize) -> Operand {
        self.optional(at).map_or_else(|| self.number(at).into(), Operand::from)
    }

    /// JSON has no Inf or NaN, so those are text.
    fn number(&self, at: usize) -> f64 {
        let value = &self.given[at];
        let of_text = || value.as_str()?.parse().ok();
        value.as_f64().or(value.as_bool().map(f64::from)).or_else(of_text).expect("a number")
    }

    fn flag(&self, at: usize) -> bool {
        self.number(at) != 0.0
    }

    fn axis(&self, at: usize) -> isize {
        self.number(at) as isize
    }

    fn size(&self, at: usize) -> usize {
        self.number(at) as usize
    }

    fn sizes(&self, at: usize) -> Vec<usize> {
        self.list(at).each(Arguments::size)
    }

    fn pair(&self, at: usize) -> [usize; 2] {
        self.sizes(at).try_into().expect("two sizes")
    }

    pub fn text(&self, at: usize) -> &str {
        self.given[at].as_str().expect("text")
    }

    fn dtype(&self, at: usize) -> DType {
        use DType::*;
        let all = [F16, BF16, F32, F64, I64, Bool, I8, U8, I32, U32, F8E4M3, F8E5M2];
        all.into_iter().find(|&dtype| dtype_name(dtype) == self.text(at)).expect("a dtype")
    }

    fn list(&self, at: usize) -> Self {
        Self { given: self.given[at].as_array().expect("a list"), ..*self }
    }

    fn each<T>(&self, item: fn(&Self, usize) -> T) -> Vec<T> {
        (0..self.given.len()).map(|at| item(self, at)).collect()
    }
}

/// The name that safetensors has for a dtype, which the Python side uses too.
pub(super) fn dtype_name(dtype: DType) -> String {
    format!("{dtype:?}").to_uppercase().replace("F8", "F8_")
}
