//! Cuts one layer out of the engine's file, to run it alone or to save it for a bug report.

use super::layers::WrongLayer;
use super::parts::NamedValues;
use super::probe::InstrumentedModel;
use super::{coerced, temp_folder};
use crate::order::SortedNodes;
use crate::{proto, tensor};
use prost::Message;
use tensor_parity::adapter::LayerCheck;
use tensor_parity::{Error, HostTensor};

/// The nodes that compute one value from the nearest observed values, as a model of their own.
pub(super) struct LayerModel {
    pub bytes: Vec<u8>,
    pub inputs: Vec<(String, HostTensor)>,
}

impl LayerModel {
    pub fn new(
        probe: &InstrumentedModel<'_>,
        value: &str,
        observed: &NamedValues<'_>,
    ) -> Result<Self, Error> {
        let model = probe.model;
        let part =
            SortedNodes::new(&model.graph)?.part(&[value], |name| observed.contains_key(name));
        let proto::GraphProto { value_info, input, output, initializer, .. } = &model.graph;
        // A value's declaration and its tensor, both in the type that the engine's file gives it.
        let declared = |name: &str, x: &HostTensor| {
            let info = value_info.iter().chain(input).chain(output).find(|info| info.name == name);
            let code = info.and_then(proto::ValueInfoProto::elem_type);
            let x = coerced(x, code.map_or(Ok(x.dtype()), tensor::dtype)?);
            Ok::<_, Error>((
                proto::ValueInfoProto::new(name, tensor::code(x.dtype())?, x.shape()),
                x,
            ))
        };
        let mut graph = proto::GraphProto { name: "layer".into(), ..Default::default() };
        graph.output.push(declared(value, &observed[value])?.0);
        let mut inputs = vec![];
        for &name in &part.reads {
            let given = probe.inputs.iter().find(|input| input.0 == name).map(|input| &input.1);
            if let Some(x) = observed.get(name).or(given) {
                let (info, x) = declared(name, x)?;
                graph.input.push(info);
                inputs.push((name.to_owned(), x));
            } else if let Some(stored) = initializer.iter().find(|stored| stored.name == name) {
                graph.initializer.push(tensor::inlined(stored, model.folder())?);
            }
        }
        graph.node = part.nodes.into_iter().cloned().collect();
        let attributes = graph.node.iter_mut().flat_map(|node| &mut node.attribute);
        for stored in attributes.filter_map(|attribute| attribute.t.as_mut()) {
            *stored = tensor::inlined(stored, model.folder())?;
        }
        let excerpt = proto::ModelProto {
            // Before IR version 4, every weight has to be declared as an input too.
            ir_version: model.ir_version.max(4),
            producer_name: "tensor-parity".into(),
            graph: Some(graph),
            opset_import: model.opset_import.clone(),
            functions: model.functions.clone(),
        };
        Ok(Self { bytes: excerpt.encode_to_vec(), inputs })
    }
}

/// Attaches three files to the report: the wrong subgraph as a model, its inputs, and the engine's
/// result together with the f64 reference.
pub(super) fn attach(
    probe: &InstrumentedModel<'_>,
    culprit: &WrongLayer<'_>,
    check: &mut LayerCheck,
) -> Result<(), Error> {
    let WrongLayer { value, trial, observed } = culprit;
    let LayerModel { bytes, inputs } = LayerModel::new(probe, value, observed)?;
    check.attach("layer.onnx", bytes);
    let exact = trial.case.exact().remove(0);
    let outputs = vec![("result.0".into(), observed[value].clone()), ("exact.0".into(), exact)];
    let folder = temp_folder()?;
    for (name, tensors) in [("layer.safetensors", inputs), ("layer.outputs.safetensors", outputs)] {
        let path = folder.path().join(name);
        HostTensor::save_named(&path, tensors.iter().map(|(name, x)| (&**name, x)))?;
        check.attach(name, std::fs::read(path).map_err(Error::new)?);
    }
    Ok(())
}
