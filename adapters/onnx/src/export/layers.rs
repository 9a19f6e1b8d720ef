//! Exports reductions, norms, convolution and pooling.

use super::{ExportResult, ExportedValue, ModelWriter};
use crate::proto::AttributeProto;
use crate::tensor::working;
use tensor_parity::graph::{Reduction, Window};
use tensor_parity::{DType, HostTensor};

impl ModelWriter {
    pub(super) fn reduce(
        &mut self,
        kind: Reduction,
        x: &ExportedValue,
        axis: usize,
    ) -> ExportResult {
        let mut shape = x.shape.clone();
        let len = std::mem::replace(&mut shape[axis], 1);
        let operator = match kind {
            Reduction::Sum => "ReduceSum",
            // ONNX leaves the mean of no elements undefined. tensor-parity defines it as NaN, so
            // export 0 / 0.
            Reduction::Mean if len == 0 => {
                let sum = self.reduce(Reduction::Sum, x, axis)?;
                return self.with_scalar("Div", &sum, 0.0);
            }
            Reduction::Mean => "ReduceMean",
            Reduction::Max => "ReduceMax",
            Reduction::Min => "ReduceMin",
            Reduction::Argmax => {
                let (x, axis) = (self.number(x)?, AttributeProto::int("axis", axis));
                return self.node("ArgMax", &[&x], vec![axis], (DType::I64, &shape));
            }
            Reduction::Var { correction } => {
                let wide = self.cast(x, working(x.dtype))?;
                let distance = self.centered(&wide, axis)?;
                let squares = self.map("Mul", &[&distance, &distance])?;
                let sum = self.reduce(Reduction::Sum, &squares, axis)?;
                let variance =
                    self.with_scalar("Div", &sum, len.saturating_sub(correction) as f64)?;
                return self.cast(&variance, x.dtype);
            }
            _ => bail!("the exporter does not support this operation"),
        };
        let (number, axes) = (self.number(x)?, self.sizes(&[axis])?);
        let y = self.node(operator, &[&number, &axes], vec![], (number.dtype, &shape))?;
        self.cast(&y, x.dtype)
    }

    fn centered(&mut self, x: &ExportedValue, axis: usize) -> ExportResult {
        let mean = self.reduce(Reduction::Mean, x, axis)?;
        self.map("Sub", &[x, &mean])
    }

    pub(super) fn norm(
        &mut self,
        x: &ExportedValue,
        centered: bool,
        eps: f64,
        weight: Option<&ExportedValue>,
        bias: Option<&ExportedValue>,
    ) -> ExportResult {
        let axis = x.shape.len() - 1;
        let weight = match weight {
            Some(weight) => weight.clone(),
            None => {
                let ones = vec![1.0; x.shape[axis]];
                self.constant(&HostTensor::from_f64(ones, [x.shape[axis]], x.dtype))?
            }
        };
        // ONNX's norms have an f32 epsilon and f32 statistics, so in f64 they are decomposed.
        if x.dtype != DType::F64 {
            let operator = if centered { "LayerNormalization" } else { "RMSNormalization" };
            let inputs: Vec<&ExportedValue> = [x, &weight].into_iter().chain(bias).collect();
            let attributes =
                vec![AttributeProto::int("axis", axis), AttributeProto::float("epsilon", eps)];
            return self.node(operator, &inputs, attributes, (x.dtype, &x.shape));
        }
        let x = if centered { self.centered(x, axis)? } else { x.clone() };
        let squares = self.map("Mul", &[&x, &x])?;
        let mean = self.reduce(Reduction::Mean, &squares, axis)?;
        let padded = self.with_scalar("Add", &mean, eps)?;
        let root = self.map("Sqrt", &[&padded])?;
        let unit = self.map("Div", &[&x, &root])?;
        let y = self.map("Mul", &[&unit, &weight])?;
        bias.map_or(Ok(y.clone()), |bias| self.map("Add", &[&y, bias]))
    }

    pub(super) fn conv(
        &mut self,
        operands: &[&ExportedValue],
        window: &Window,
        groups: usize,
        shape: &[usize],
    ) -> ExportResult {
        let mut attributes = sliding(window);
        attributes.push(AttributeProto::ints("dilations", &window.dilation));
        attributes.push(AttributeProto::int("group", groups));
        self.node("Conv", operands, attributes, (operands[0].dtype, shape))
    }

    pub(super) fn pool(
        &mut self,
        operator: &str,
        x: &ExportedValue,
        window: &Window,
        shape: &[usize],
    ) -> ExportResult {
        // ONNX pools `[batch, channels, height, width]`, so other ranks are reshaped to that.
        let as_images = |shape: &[usize]| match shape.split_at(shape.len() - 2) {
            ([_, _], _) => shape.to_vec(),
            (stack, plane) => vec![stack.iter().product(), 1, plane[0], plane[1]],
        };
        let mut attributes = sliding(window);
        if operator == "AveragePool" {
            attributes.push(AttributeProto::int("count_include_pad", 1));
        }
        let images = self.reshape(x, &as_images(&x.shape))?;
        let pooled = self.node(operator, &[&images], attributes, (x.dtype, &as_images(shape)))?;
        self.reshape(&pooled, shape)
    }
}

/// The window attributes that convolution and pooling share.
fn sliding(window: &Window) -> Vec<AttributeProto> {
    vec![
        AttributeProto::ints("kernel_shape", &window.size),
        AttributeProto::ints("strides", &window.stride),
        AttributeProto::ints("pads", &window.padding.repeat(2)),
    ]
}
