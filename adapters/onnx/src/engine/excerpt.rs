//! A wrong part of the engine's file as a model of its own, for a bug report.

use super::converted;
use super::layers::WrongLayer;
use super::probe::InstrumentedModel;
use crate::order::SortedNodes;
use crate::{proto, tensor};
use prost::Message;
use tensor_parity::__private::to_safetensors;
use tensor_parity::{Error, HostTensor};

/// The part's model, its inputs, and the engine's result beside the exact one.
pub(super) fn files(
    probe: &InstrumentedModel<'_>,
    culprit: &WrongLayer<'_>,
) -> Result<Vec<(String, Vec<u8>)>, Error> {
    let (model, value) = (probe.model, culprit.value);
    let part =
        SortedNodes::of(&model.graph)?.part(&[value], |name| culprit.shown.contains_key(name));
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
            inputs.push((name.to_owned(), x));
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
    let (result, exact) = (&culprit.shown[value], culprit.trial.case.exact());
    Ok(vec![
        ("layer.onnx".into(), excerpt.encode_to_vec()),
        ("layer.safetensors".into(), to_safetensors(&inputs)?),
        (
            "layer.outputs.safetensors".into(),
            to_safetensors(&[
                ("result.0".into(), result.clone()),
                ("exact.0".into(), exact[0].clone()),
            ])?,
        ),
    ])
}
