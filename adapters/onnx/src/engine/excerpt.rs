//! A wrong part of the engine's file as a model of its own, for a bug report.

use super::layers::WrongLayer;
use super::probe::InstrumentedModel;
use super::{converted, temporary};
use crate::order::SortedNodes;
use crate::{proto, tensor};
use prost::Message;
use tensor_parity::{Error, HostTensor, Request};

/// Attaches the wrong part as a model, its inputs, and the engine's result beside the exact one.
pub(super) fn attach(
    probe: &InstrumentedModel<'_>,
    culprit: &WrongLayer<'_>,
    request: &mut Request<'_>,
) -> Result<(), Error> {
    let (model, value) = (probe.model, culprit.value);
    let part =
        SortedNodes::new(&model.graph)?.part(&[value], |name| culprit.shown.contains_key(name));
    let declared = |name: &str, x: &HostTensor| {
        let mut infos =
            model.graph.value_info.iter().chain(&model.graph.input).chain(&model.graph.output);
        let code = infos.find(|info| info.name == name).and_then(proto::ValueInfoProto::elem_type);
        let x = converted(x, code.map_or(Ok(x.dtype()), tensor::dtype)?);
        Ok::<_, Error>((proto::ValueInfoProto::new(name, tensor::code(x.dtype())?, x.shape()), x))
    };
    let mut graph = proto::GraphProto {
        name: "layer".into(),
        output: vec![declared(value, &culprit.shown[value])?.0],
        ..Default::default()
    };
    let mut inputs = vec![];
    for &name in &part.reads {
        let given = probe.inputs.iter().find(|input| input.0 == name).map(|input| &input.1);
        if let Some(x) = culprit.shown.get(name).or(given) {
            let (info, x) = declared(name, x)?;
            graph.input.push(info);
            inputs.push((name, x));
        } else if let Some(stored) =
            model.graph.initializer.iter().find(|stored| stored.name == name)
        {
            graph.initializer.push(tensor::inlined(stored, model.folder())?);
        }
    }
    graph.node = part.nodes.into_iter().cloned().collect();
    for stored in graph
        .node
        .iter_mut()
        .flat_map(|node| &mut node.attribute)
        .filter_map(|attribute| attribute.t.as_mut())
    {
        *stored = tensor::inlined(stored, model.folder())?;
    }
    let excerpt = proto::ModelProto {
        // Before version 4, weights had to be inputs too.
        ir_version: model.ir_version.max(4),
        producer_name: "tensor-parity".into(),
        graph: Some(graph),
        opset_import: model.opset_import.clone(),
        functions: model.functions.clone(),
    };
    request.attach("layer.onnx", excerpt.encode_to_vec());
    let exact = culprit.trial.case.exact().remove(0);
    let outputs = vec![("result.0", culprit.shown[value].clone()), ("exact.0", exact)];
    let folder = temporary()?;
    for (name, tensors) in [("layer.safetensors", inputs), ("layer.outputs.safetensors", outputs)] {
        let path = folder.path().join(name);
        HostTensor::save_named(&path, tensors.iter().map(|(name, x)| (*name, x)))?;
        request.attach(name, std::fs::read(path).map_err(Error::new)?);
    }
    Ok(())
}
