//! Runs a graph with candle, translating each operation as a candle user would write it.

use crate::convert::{candle_type, from_candle_as, to_candle};
use crate::quantized::{self, ggml_type};
use candle_core::quantized::QTensor;
use candle_core::{Device, Result, Tensor, bail};
use candle_nn::ops;
use std::collections::HashMap;
use tensor_parity::graph::{
    Binary, Compare, Composite, Node, Op, Program, Reduction, Unary, Window,
};
use tensor_parity::{DType, Error, HostTensor, Inputs};

pub(crate) fn run(
    program: &Program,
    inputs: &Inputs,
    device: &Device,
) -> std::result::Result<Vec<HostTensor>, Error> {
    let (needed, mut unquantised) = (program.needed(is_native), HashMap::new());
    let outputs = program.evaluate(|id, operands: &[&Option<Tensor>]| {
        let node = &program.nodes()[id];
        // The first operand of a composite operation is the result of its decomposition into
        // simpler ones. Skip it if candle runs the composite natively.
        let operands: Vec<&Tensor> =
            operands.iter().copied().skip(is_native(node).into()).flatten().collect();
        // `QMatMul` quantises its activations itself, so keep the input of each `fake_quant`.
        if let (Op::Composite(Composite::FakeQuant(_)), [x]) = (node.op(), &operands[..]) {
            unquantised.insert(id, (*x).clone());
        }
        let compute = || {
            let x = node.operands().first().and_then(|first| unquantised.get(first));
            quantized::qmatmul(program, node, x, inputs)
                .unwrap_or_else(|| run_node(program, node, &operands, inputs, device))
        };
        needed[id].then(compute).transpose().map_err(|error| {
            let (name, dtype, location) = (node.op().name(), node.dtype(), node.source_line());
            Error::new(format!("candle cannot run `{name}` in {dtype} ({location}):\n{error}"))
        })
    })?;
    let to_host = |(output, &id): (&Tensor, &usize)| {
        from_candle_as(output, program.nodes()[id].dtype()).map_err(Error::new)
    };
    outputs.iter().flatten().zip(program.outputs()).map(to_host).collect()
}

/// True if `node` is a composite operation, such as `logsumexp`, that candle runs as a whole, and
/// not through the simpler operations that the graph decomposes it into.
fn is_native(node: &Node) -> bool {
    match *node.op() {
        Op::Composite(Composite::Quantized(quant) | Composite::FakeQuant(quant)) => {
            ggml_type(quant).is_some()
        }
        Op::Composite(Composite::Logsumexp(_) | Composite::IndexAdd(_)) => {
            node.dtype() != DType::Bool
        }
        _ => false,
    }
}

fn run_node(
    program: &Program,
    node: &Node,
    operands: &[&Tensor],
    inputs: &Inputs,
    device: &Device,
) -> Result<Tensor> {
    let (shape, dtype) = (node.shape(), candle_type(node.dtype())?);
    let spread = |position: usize| operands[position].broadcast_as(shape);
    let dense = |position: usize| operands[position].contiguous();
    let x = match *node.op() {
        Op::Input(_) => return to_candle(&inputs[node.name().unwrap_or_default()], device),
        Op::Scalar(value) => return Tensor::new(value, device)?.to_dtype(dtype),
        Op::Arange => return Tensor::arange(0, shape[0] as i64, device),
        _ => operands[0],
    };
    match *node.op() {
        Op::Unary(function) => unary(function, x),
        Op::Binary(function) => match (function, program.nodes()[node.operands()[1]].op()) {
            (Binary::Pow, &Op::Scalar(exponent)) => x.powf(exponent),
            _ => binary(function, &spread(0)?, &spread(1)?),
        },
        Op::Compare(relation) => compare(relation, &spread(0)?, &spread(1)?),
        Op::Where => spread(0)?.where_cond(&spread(1)?, &spread(2)?),
        Op::Cast if node.dtype() == DType::Bool => x.ne(0.0),
        Op::Cast => x.to_dtype(dtype),
        Op::IndexSelect { axis } => dense(0)?.index_select(&dense(1)?, axis),
        Op::Gather { axis } => dense(0)?.gather(&dense(1)?, axis),
        Op::Scatter { axis, adds } => {
            let scatter = if adds { Tensor::scatter_add } else { Tensor::scatter };
            scatter(&dense(0)?, &dense(1)?, &dense(2)?, axis)
        }
        Op::Sort { axis, descending, ids } => {
            let (values, positions) =
                x.transpose(axis, x.rank() - 1)?.contiguous()?.sort_last_dim(!descending)?;
            let sorted = if ids { positions.to_dtype(dtype)? } else { values };
            sorted.transpose(axis, x.rank() - 1)?.narrow(axis, 0, shape[axis])
        }
        Op::Composite(composite) => match (composite, is_native(node)) {
            (Composite::Quantized(quant), true) => {
                quantized::qtensor(program, node, quant, inputs, device)?.dequantize(device)
            }
            (Composite::FakeQuant(quant), true) => {
                let format = ggml_type(quant).expect("it is candle's own");
                QTensor::quantize(x, format)?.dequantize(device)?.to_dtype(dtype)
            }
            (Composite::Logsumexp(axis), _) => x.log_sum_exp(axis)?.reshape(shape),
            (Composite::IndexAdd(axis), _) => dense(0)?.index_add(&dense(1)?, &dense(2)?, axis),
            _ => Ok(x.clone()),
        },
        Op::Reduce { kind, axis } => reduce(kind, x, axis)?.to_dtype(dtype),
        Op::Cumsum { axis } => x.cumsum(axis),
        Op::Softmax { axis, log: true } => ops::log_softmax(x, axis),
        Op::Softmax { axis, .. } if axis + 1 == x.rank() => ops::softmax_last_dim(&x.contiguous()?),
        Op::Softmax { axis, .. } => ops::softmax(x, axis),
        Op::Norm { centered, eps, weight, bias } => {
            let given_or = |is_given: bool, position: usize, neutral| match is_given {
                true => dense(position),
                false => full(x, &shape[shape.len() - 1..], neutral),
            };
            let (x, weight) = (x.contiguous()?, given_or(weight, 1, 1.0)?);
            if !centered {
                return ops::rms_norm(&x, &weight, eps as f32);
            }
            ops::layer_norm(&x, &weight, &given_or(bias, operands.len() - 1, 0.0)?, eps as f32)
        }
        // candle's matmul rejects some strided layouts. Retry those with contiguous copies.
        Op::Matmul => {
            x.broadcast_matmul(operands[1]).or_else(|_| dense(0)?.broadcast_matmul(&dense(1)?))
        }
        Op::Conv2d { ref window, groups } => conv(operands, window, groups),
        Op::MaxPool2d(ref window) => planes(x, window, f64::NEG_INFINITY)?
            .max_pool2d_with_stride(pair(window.size), pair(window.stride))?
            .reshape(shape),
        Op::AvgPool2d(ref window) => planes(x, window, 0.0)?
            .avg_pool2d_with_stride(pair(window.size), pair(window.stride))?
            .reshape(shape),
        Op::Reshape => x.reshape(shape),
        Op::Broadcast => spread(0),
        Op::Permute { ref order } => x.permute(&order[..]),
        Op::Narrow { axis, start } => x.narrow(axis, start, shape[axis]),
        Op::Pad { axis, before, value } => {
            pad(x, axis, [before, shape[axis] - before - x.dim(axis)?], value)
        }
        Op::Cat { axis } => Tensor::cat(operands, axis),
        _ => bail!("it has no such operation"),
    }
}

fn unary(function: Unary, x: &Tensor) -> Result<Tensor> {
    match function {
        Unary::Neg => x.neg(),
        Unary::Abs => x.abs(),
        Unary::Sqr => x.sqr(),
        Unary::Sqrt => x.sqrt(),
        Unary::Rsqrt => x.sqrt()?.recip(),
        Unary::Recip => x.recip(),
        Unary::Exp => x.exp(),
        Unary::Log => x.log(),
        Unary::Sin => x.sin(),
        Unary::Cos => x.cos(),
        Unary::Tanh => x.tanh(),
        Unary::Erf => x.erf(),
        Unary::Sigmoid => ops::sigmoid(x),
        Unary::Relu => x.relu(),
        Unary::Silu => x.silu(),
        Unary::Gelu => x.gelu_erf(),
        Unary::GeluTanh => x.gelu(),
        Unary::Floor => x.floor(),
        Unary::Ceil => x.ceil(),
        Unary::Round => x.round(),
        _ => bail!("it has no such function"),
    }
}

fn binary(function: Binary, a: &Tensor, b: &Tensor) -> Result<Tensor> {
    match function {
        Binary::Add => a.add(b),
        Binary::Sub => a.sub(b),
        Binary::Mul => a.mul(b),
        Binary::Div => a.div(b),
        Binary::Maximum => a.maximum(b),
        Binary::Minimum => a.minimum(b),
        Binary::Pow => a.pow(b),
        _ => bail!("it has no such function"),
    }
}

fn compare(relation: Compare, a: &Tensor, b: &Tensor) -> Result<Tensor> {
    match relation {
        Compare::Eq => a.eq(b),
        Compare::Ne => a.ne(b),
        Compare::Lt => a.lt(b),
        Compare::Le => a.le(b),
        Compare::Gt => a.gt(b),
        Compare::Ge => a.ge(b),
        _ => bail!("it has no such comparison"),
    }
}

fn reduce(kind: Reduction, x: &Tensor, axis: usize) -> Result<Tensor> {
    match kind {
        Reduction::Sum => x.sum_keepdim(axis),
        Reduction::Mean => x.mean_keepdim(axis),
        Reduction::Max => x.max_keepdim(axis),
        Reduction::Min => x.min_keepdim(axis),
        Reduction::Argmax => x.argmax_keepdim(axis),
        Reduction::Var { correction: 1 } => x.var_keepdim(axis),
        Reduction::Var { correction } => {
            let squares = x.broadcast_sub(&x.mean_keepdim(axis)?)?.sqr()?;
            squares.sum_keepdim(axis)? / x.dim(axis)?.saturating_sub(correction) as f64
        }
        _ => bail!("it has no such reduction"),
    }
}

fn conv(operands: &[&Tensor], window: &Window, groups: usize) -> Result<Tensor> {
    let Window { stride, padding, dilation, .. } = *window;
    if stride[0] != stride[1] || dilation[0] != dilation[1] {
        bail!("both axes need the same stride and dilation, not {stride:?} and {dilation:?}");
    }
    let shared = padding[0].min(padding[1]);
    let x = pad_plane(operands[0], padding.map(|side| side - shared), 0.0)?;
    let y = x.conv2d(operands[1], shared, stride[0], dilation[0], groups)?;
    match operands.get(2) {
        Some(bias) => y.broadcast_add(&bias.unsqueeze(1)?.unsqueeze(2)?),
        None => Ok(y),
    }
}

/// Prepares `x` for candle's pooling, which needs four axes and does not pad.
fn planes(x: &Tensor, window: &Window, fill: f64) -> Result<Tensor> {
    let (stack, plane) = x.dims().split_at(x.rank() - 2);
    let x = match stack.len() {
        2 => x.clone(),
        _ => x.reshape((1, stack.iter().product::<usize>(), plane[0], plane[1]))?,
    };
    pad_plane(&x, window.padding, fill)
}

fn pad_plane(x: &Tensor, [rows, columns]: [usize; 2], value: f64) -> Result<Tensor> {
    pad(&pad(x, 2, [rows; 2], value)?, 3, [columns; 2], value)
}

fn pad(x: &Tensor, axis: usize, [before, after]: [usize; 2], value: f64) -> Result<Tensor> {
    let border = |len: usize| {
        let mut shape = x.dims().to_vec();
        shape[axis] = len;
        (len > 0).then(|| full(x, &shape, value))
    };
    let parts = [border(before), Some(Ok(x.clone())), border(after)];
    Tensor::cat(&parts.into_iter().flatten().collect::<Result<Vec<_>>>()?, axis)
}

fn full(like: &Tensor, shape: &[usize], value: f64) -> Result<Tensor> {
    Tensor::new(value, like.device())?.to_dtype(like.dtype())?.broadcast_as(shape)?.contiguous()
}

fn pair(sides: [usize; 2]) -> (usize, usize) {
    sides.into()
}
