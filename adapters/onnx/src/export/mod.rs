//! Exports a graph as an ONNX model.
//!
//! An operation that decomposes into several ONNX operators is computed in f32 or f64 and rounded
//! once. So the export adds no error beyond the graph's rounding-error budget, and a failure is the
//! engine's.

mod elementwise;
mod indexing;
mod layers;
mod writer;

use crate::proto::{self, AttributeProto};
use crate::tensor::{is_fp8, working};
use tensor_parity::graph::{Composite, Node, Op, Program};
use tensor_parity::{DType, Error, HostTensor};
use writer::{ExportResult, ExportedValue, ModelWriter};

pub(crate) fn model(program: &Program) -> Result<proto::ModelProto, Error> {
    let inputs = program.nodes().iter().filter(|node| matches!(node.op(), Op::Input(_)));
    let mut writer = ModelWriter::new(inputs.filter_map(Node::name));
    let needed = program.needed(is_native);
    let outputs = program.evaluate(|id, operands: &[&Option<ExportedValue>]| {
        let node = &program.nodes()[id];
        // The first operand of a composite operation is the result of its decomposition into
        // simpler ones. Skip it if one ONNX operator does the whole job.
        let operands: Vec<&ExportedValue> =
            operands.iter().copied().skip(is_native(node).into()).flatten().collect();
        needed[id].then(|| writer.operation(node, &operands)).transpose().map_err(|error| {
            let (name, location) = (node.op().name(), node.source_line());
            Error::new(format!("cannot export `{name}` ({location}) to ONNX: {error}"))
        })
    })?;
    writer.finish(&outputs.into_iter().flatten().collect::<Vec<_>>())
}

/// True if `node` is attention that is exported as ONNX's `Attention`, and not as the simpler
/// operations that it decomposes into. Only plain or causal attention is, and not in f64: that
/// operator has an f32 scale, and leaves the result undefined for a query whose keys are all
/// masked.
fn is_native(node: &Node) -> bool {
    let Op::Composite(Composite::Attention(form)) = node.op() else { return false };
    let is_plain =
        node.operands().len() == 4 && form.softcap.is_none() && form.least_offset.is_none();
    is_plain
        && matches!(form.most_offset, None | Some(0))
        && form.scale > 0.0
        && node.dtype() != DType::F64
}

impl ModelWriter {
    /// Adds the operators for one graph node, and returns its result.
    fn operation(&mut self, node: &Node, operands: &[&ExportedValue]) -> ExportResult {
        let op = node.op();
        let takes_fp8 = matches!(op, Op::Input(_) | Op::Scalar(_) | Op::Composite(_))
            || matches!(op, Op::Cast | Op::Reshape | Op::Permute { .. });
        if takes_fp8 || !operands.iter().any(|x| is_fp8(x.dtype)) {
            return self.operation_in(node.dtype(), node, operands);
        }
        // Few operators accept fp8, so compute in f32, which holds every fp8 value.
        let widen = |dtype| if is_fp8(dtype) { DType::F32 } else { dtype };
        let wide = operands.iter().map(|x| self.cast(x, widen(x.dtype)));
        let wide = wide.collect::<Result<Vec<_>, _>>()?;
        let result = self.operation_in(widen(node.dtype()), node, &Vec::from_iter(&wide))?;
        self.cast(&result, node.dtype())
    }

    /// Adds the operators for one graph node, with `dtype` in place of the node's own result type.
    fn operation_in(
        &mut self,
        dtype: DType,
        node: &Node,
        operands: &[&ExportedValue],
    ) -> ExportResult {
        let result @ (_, shape) = (dtype, node.shape());
        let x = match *node.op() {
            Op::Input(_) => return self.input(node.name().unwrap_or_default(), dtype, shape),
            // A scalar that the dtype cannot hold exactly stays in f32, as does arithmetic with it.
            Op::Scalar(value) => {
                let rounded = HostTensor::from_f64(vec![value], [], dtype).to_f64_vec()[0];
                let is_held = rounded == value || value.is_nan();
                return self.scalar(value, if is_held { dtype } else { working(dtype) });
            }
            Op::Arange => {
                return self.constant(&HostTensor::from_vec((0..shape[0] as i64).collect(), shape));
            }
            _ => operands[0],
        };
        let along = |axis| vec![AttributeProto::int("axis", axis)];
        match *node.op() {
            Op::Unary(function) => self.unary(function, x),
            Op::Binary(function) => self.binary(function, [x, operands[1]], result),
            Op::Compare(relation) => self.compare(relation, [x, operands[1]], shape),
            Op::Bitwise(function) => self.bitwise(function, [x, operands[1]], shape),
            Op::Gather { axis } => self.node("GatherElements", operands, along(axis), result),
            Op::Scatter { axis, adds } => self.scatter(operands, axis, adds),
            Op::Sort { axis, descending, ids } => self.top_k(x, axis, descending, ids, shape),
            Op::Composite(Composite::Attention(form)) if is_native(node) => {
                let scale = AttributeProto::float("scale", form.scale);
                let is_causal = AttributeProto::int("is_causal", form.most_offset.is_some().into());
                self.node("Attention", operands, vec![scale, is_causal], result)
            }
            Op::Composite(_) => Ok(x.clone()),
            Op::Where if dtype.size() == 1 => self.select_bytes(operands, result),
            Op::Where => self.node("Where", operands, vec![], result),
            Op::Cast => self.cast(x, dtype),
            Op::IndexSelect { axis } => self.node("Gather", operands, along(axis), result),
            Op::Reduce { kind, axis } => self.reduce(kind, x, axis),
            Op::Cumsum { axis } => {
                let axis = self.scalar(axis as f64, DType::I64)?;
                self.map("CumSum", &[x, &axis])
            }
            Op::Softmax { axis, log } => {
                self.node(if log { "LogSoftmax" } else { "Softmax" }, operands, along(axis), result)
            }
            Op::Norm { centered, eps, weight, bias } => {
                let bias = bias.then(|| operands[operands.len() - 1]);
                self.norm(x, centered, eps, weight.then(|| operands[1]), bias)
            }
            Op::Matmul => self.node("MatMul", operands, vec![], result),
            Op::Conv2d { ref window, groups } => self.conv(operands, window, groups, shape),
            Op::MaxPool2d(ref window) => self.pool("MaxPool", x, window, shape),
            Op::AvgPool2d(ref window) => self.pool("AveragePool", x, window, shape),
            Op::Reshape => self.reshape(x, shape),
            Op::Broadcast => {
                let sizes = self.sizes(shape)?;
                self.node("Expand", &[x, &sizes], vec![], result)
            }
            Op::Permute { ref order } if order.is_empty() => Ok(x.clone()),
            Op::Permute { ref order } => {
                self.node("Transpose", operands, vec![AttributeProto::ints("perm", order)], result)
            }
            Op::Narrow { axis, start } => {
                let (starts, ends) = (self.sizes(&[start])?, self.sizes(&[start + shape[axis]])?);
                let axes = self.sizes(&[axis])?;
                self.node("Slice", &[x, &starts, &ends, &axes], vec![], result)
            }
            Op::Pad { axis, before, value } => {
                let mut pads = vec![0; 2 * shape.len()];
                pads[axis] = before;
                pads[shape.len() + axis] = shape[axis] - x.shape[axis] - before;
                let (pads, value) = (self.sizes(&pads)?, self.scalar(value, dtype)?);
                self.node("Pad", &[x, &pads, &value], vec![], result)
            }
            Op::Cat { axis } => self.node("Concat", operands, along(axis), result),
            _ => bail!("the exporter does not support this operation"),
        }
    }

    /// Casts a mask to `i64`, since ONNX defines no order on booleans. Other types are unchanged.
    fn number(&mut self, x: &ExportedValue) -> ExportResult {
        self.cast(x, if x.dtype == DType::Bool { DType::I64 } else { x.dtype })
    }
}
