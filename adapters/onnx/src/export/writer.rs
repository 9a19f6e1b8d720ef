//! Builds an ONNX model node by node, with unique names and the lowest opset that suffices.

use crate::proto::{self, AttributeProto};
use crate::tensor;
use std::collections::HashSet;
use tensor_parity::{DType, Error, HostTensor};

/// A tensor in the model.
#[derive(Clone)]
pub(super) struct ExportedValue {
    pub name: String,
    pub dtype: DType,
    pub shape: Vec<usize>,
}

/// The result of the operators that were just added to the model.
pub(super) type ExportResult = Result<ExportedValue, Error>;

pub(super) struct ModelWriter {
    graph: proto::GraphProto,
    opset: i64,
    /// The value names that are already in use.
    names: HashSet<String>,
}

impl ModelWriter {
    /// Starts an empty model. `names` are the names of the graph's inputs, which no other value may
    /// take.
    pub fn new<'a>(names: impl Iterator<Item = &'a str>) -> Self {
        let graph = proto::GraphProto { name: "graph".into(), ..Default::default() };
        // From opset 18 on, every reduction takes its axes as an input.
        Self { graph, opset: 18, names: names.map(str::to_owned).collect() }
    }

    /// Appends underscores to `name` until it is unique, and reserves it.
    fn unique(&mut self, mut name: String) -> String {
        while !self.names.insert(name.clone()) {
            name.push('_');
        }
        name
    }

    pub fn input(&mut self, name: &str, dtype: DType, shape: &[usize]) -> ExportResult {
        // In ONNX an empty name means an omitted value.
        let name = if name.is_empty() { self.unique("input".into()) } else { name.to_owned() };
        let value = ExportedValue { name, dtype, shape: shape.to_vec() };
        self.graph.input.push(info(&value)?);
        Ok(value)
    }

    pub fn constant(&mut self, values: &HostTensor) -> ExportResult {
        let name = self.unique(format!("constant_{}", self.graph.initializer.len()));
        self.graph.initializer.push(tensor::encode(&name, values)?);
        Ok(ExportedValue { name, dtype: values.dtype(), shape: values.shape().to_vec() })
    }

    pub fn scalar(&mut self, value: f64, dtype: DType) -> ExportResult {
        self.constant(&HostTensor::from_f64(vec![value], [], dtype))
    }

    /// Adds an `i64` vector constant, the form in which operators take shapes and axes.
    pub fn sizes(&mut self, sizes: &[usize]) -> ExportResult {
        let integers = sizes.iter().map(|&size| size as i64).collect();
        self.constant(&HostTensor::from_vec(integers, [sizes.len()]))
    }

    /// Adds an operator whose result has this dtype and shape.
    pub fn node(
        &mut self,
        operator: &str,
        inputs: &[&ExportedValue],
        attributes: Vec<AttributeProto>,
        (dtype, shape): (DType, &[usize]),
    ) -> ExportResult {
        let name = self.unique(format!("{operator}_{}", self.graph.node.len()));
        let value = ExportedValue { name, dtype, shape: shape.to_vec() };
        self.graph.value_info.push(info(&value)?);
        self.push(operator, inputs, attributes, &value);
        Ok(value)
    }

    /// Adds another output to the operator that was added last.
    pub fn extra_output(&mut self, dtype: DType, shape: &[usize]) -> ExportResult {
        let name = self.unique(format!("result_{}", self.graph.value_info.len()));
        self.graph.node.last_mut().expect("an operator was added").output.push(name.clone());
        let value = ExportedValue { name, dtype, shape: shape.to_vec() };
        self.graph.value_info.push(info(&value)?);
        Ok(value)
    }

    /// Adds an operator without attributes whose result has the dtype and shape of its first input.
    pub fn map(&mut self, operator: &str, inputs: &[&ExportedValue]) -> ExportResult {
        self.node(operator, inputs, vec![], (inputs[0].dtype, &inputs[0].shape))
    }

    pub fn cast(&mut self, x: &ExportedValue, dtype: DType) -> ExportResult {
        if x.dtype == dtype {
            return Ok(x.clone());
        }
        let mut attributes = vec![AttributeProto::int("to", tensor::code(dtype)? as usize)];
        attributes.extend(tensor::is_fp8(dtype).then(|| AttributeProto::int("saturate", 0)));
        self.node("Cast", &[x], attributes, (dtype, &x.shape))
    }

    pub fn reshape(&mut self, x: &ExportedValue, shape: &[usize]) -> ExportResult {
        if x.shape == shape {
            return Ok(x.clone());
        }
        let attributes =
            Vec::from_iter(shape.contains(&0).then(|| AttributeProto::int("allowzero", 1)));
        let sizes = self.sizes(shape)?;
        self.node("Reshape", &[x, &sizes], attributes, (x.dtype, shape))
    }

    /// Appends a node that writes `to`, and raises the opset if its operator or types need that.
    fn push(
        &mut self,
        operator: &str,
        inputs: &[&ExportedValue],
        attribute: Vec<AttributeProto>,
        to: &ExportedValue,
    ) {
        self.opset = self.opset.max(match (operator, to.dtype) {
            ("RMSNormalization" | "Attention", _) => 23,
            ("Conv" | "MaxPool" | "AveragePool" | "Sin" | "Cos" | "Round", DType::BF16) => 22,
            _ if inputs.iter().copied().chain([to]).any(|value| tensor::is_fp8(value.dtype)) => 21,
            ("Gelu", _) => 20,
            _ => 0,
        });
        self.graph.node.push(proto::NodeProto {
            input: inputs.iter().map(|input| input.name.clone()).collect(),
            output: vec![to.name.clone()],
            name: to.name.clone(),
            op_type: operator.to_owned(),
            attribute,
            ..Default::default()
        });
    }

    /// Completes the model, with `outputs` named `output_0`, `output_1` and so on.
    pub fn finish(mut self, outputs: &[ExportedValue]) -> Result<proto::ModelProto, Error> {
        for (position, value) in outputs.iter().enumerate() {
            let output =
                ExportedValue { name: self.unique(format!("output_{position}")), ..value.clone() };
            self.push("Identity", &[value], vec![], &output);
            self.graph.output.push(info(&output)?);
        }
        let standard = proto::OperatorSetIdProto { domain: String::new(), version: self.opset };
        Ok(proto::ModelProto {
            ir_version: match self.opset {
                ..=18 => 8,
                19..=20 => 9,
                21..=22 => 10,
                _ => 11,
            },
            producer_name: "tensor-parity".into(),
            opset_import: vec![standard],
            graph: Some(self.graph),
            functions: vec![],
        })
    }
}

fn info(value: &ExportedValue) -> Result<proto::ValueInfoProto, Error> {
    Ok(proto::ValueInfoProto::new(&value.name, tensor::code(value.dtype)?, &value.shape))
}
