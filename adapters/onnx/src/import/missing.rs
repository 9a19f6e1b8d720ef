//! Finds the unsupported operators, types and opset of a model. This needs no shapes, so it runs
//! before the import and covers nodes that the import would never reach.

use super::{bodies, is_standard, operator};
use crate::{Model, proto, tensor};
use std::collections::BTreeSet;

/// The newest supported opset. A later one may change what an operator means.
const NEWEST_OPSET: i64 = 29;

#[derive(Default)]
struct Unsupported {
    operators: BTreeSet<String>,
    /// An error message for each unsupported type.
    types: BTreeSet<String>,
}

/// An error message for each thing in `model` that cannot be imported: its operators, types or
/// opset. Empty if all are supported.
pub(super) fn reasons(model: &Model) -> Vec<String> {
    let mut missing = Unsupported::default();
    missing.in_graph(model, &model.graph);
    for node in model.functions.iter().flat_map(|function| &function.node) {
        missing.in_node(model, node);
    }
    let (opset, mut reasons) = (model.opset, Vec::from_iter(missing.types));
    if !missing.operators.is_empty() {
        let operators = Vec::from_iter(missing.operators).join(", ");
        reasons.insert(0, format!("these operators are not supported: {operators}"));
    }
    if !(1..=NEWEST_OPSET).contains(&opset) {
        reasons.push(format!("operator set {opset} is not supported, only 1 to {NEWEST_OPSET}"));
    }
    reasons
}

pub(super) fn is_supported(model: &Model, node: &proto::NodeProto) -> bool {
    operator(node).is_some() || bodies::is_if(node) || model.function(node).is_some()
}

impl Unsupported {
    fn in_graph(&mut self, model: &Model, graph: &proto::GraphProto) {
        let declared =
            graph.input.iter().chain(&graph.output).filter_map(proto::ValueInfoProto::elem_type);
        // 4-bit types are supported everywhere except in the model's own inputs and outputs.
        let is_model = std::ptr::eq(graph, &model.graph);
        let declared = declared.filter(|&code| is_model || !tensor::is_nibbles(code));
        let stored = graph.initializer.iter().map(|stored| stored.data_type);
        let stored = stored.filter(|&code| !tensor::is_nibbles(code));
        declared.chain(stored).filter(|&code| code != 0).for_each(|code| self.in_type(code));
        graph.node.iter().for_each(|node| self.in_node(model, node));
    }

    fn in_node(&mut self, model: &Model, node: &proto::NodeProto) {
        if !is_supported(model, node) {
            self.operators.insert(match is_standard(&node.domain) {
                true => node.op_type.clone(),
                false => format!("{}.{}", node.domain, node.op_type),
            });
        }
        let casts = node.attribute.iter().filter(|to| node.op_type == "Cast" && to.name == "to");
        casts.filter_map(|to| to.i).for_each(|code| self.in_type(code as i32));
        node.branches().for_each(|branch| self.in_graph(model, branch));
    }

    fn in_type(&mut self, code: i32) {
        self.types.extend(tensor::dtype(code).err().map(|error| error.to_string()));
    }
}
