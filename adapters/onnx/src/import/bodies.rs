//! Inlines the nodes that have a body of other nodes: calls of the model's functions, and `If`.

use super::call::OnnxNode;
use super::scope::ImportScope;
use crate::proto::{self, AttributeType};
use tensor_parity::Error;

/// The nodes that replace `node` if it is a function call or an `If`, and `None` otherwise. The
/// condition of an `If` must be known at import time.
///
/// Values inside the body are prefixed with the name of the first output of `node`, so that two
/// calls of one function do not collide.
pub(super) fn inlined(
    scope: &ImportScope<'_>,
    node: &proto::NodeProto,
) -> Result<Option<Vec<proto::NodeProto>>, Error> {
    let prefix = format!("{}/", node.writes().next().unwrap_or_default());
    if let Some(function) = scope.model.function(node) {
        let argument = |name: &str| match function.input.iter().position(|input| input == name) {
            Some(at) => node.input.get(at).cloned().unwrap_or_default(),
            None => format!("{prefix}{name}"),
        };
        // The call's attributes come first, so that they override the function's defaults.
        let given = Vec::from_iter(node.attribute.iter().chain(&function.attribute_proto));
        let body = function.node.iter().map(|inner| rewritten(inner, &argument, &given));
        let outputs = function.output.iter().map(|name| argument(name));
        return Ok(Some(body.chain(results(node, outputs)).collect()));
    }
    if !is_if(node) {
        return Ok(None);
    }
    let call = OnnxNode::new(scope, node);
    let taken = if call.number(0)? == 0.0 { "else_branch" } else { "then_branch" };
    let branch = call.attribute(taken, AttributeType::Graph).and_then(|found| found.g.as_ref());
    let Some(branch) = branch else { bail!("it lacks its `{taken}`") };
    let is_inner = |name: &str| {
        branch.initializer.iter().any(|stored| stored.name == name)
            || branch.node.iter().any(|inner| inner.writes().any(|out| out == name))
    };
    let rename =
        |name: &str| if is_inner(name) { format!("{prefix}{name}") } else { name.to_owned() };
    for stored in &branch.initializer {
        scope.define_stored(&rename(&stored.name), stored)?;
    }
    let body = branch.node.iter().map(|inner| rewritten(inner, &rename, &[]));
    let outputs = branch.output.iter().map(|output| rename(&output.name));
    Ok(Some(body.chain(results(node, outputs)).collect()))
}

pub(super) fn is_if(node: &proto::NodeProto) -> bool {
    node.op_type == "If" && super::is_standard(&node.domain)
}

/// `Identity` nodes that connect the results of an inlined function or `If` branch, named by
/// `inner`, to the outputs of `node`.
fn results(
    node: &proto::NodeProto,
    inner: impl Iterator<Item = String>,
) -> impl Iterator<Item = proto::NodeProto> {
    inner.zip(&node.output).map(|(inner, outer)| proto::NodeProto {
        input: vec![inner],
        output: vec![outer.clone()],
        op_type: "Identity".into(),
        ..Default::default()
    })
}

/// Copies a node of a function or `If` branch for inlining, with its values renamed, also in nested
/// branches. An attribute that refers to one of the function call's attributes gets its value from
/// `given`, or is dropped if that has none.
fn rewritten(
    node: &proto::NodeProto,
    rename: &dyn Fn(&str) -> String,
    given: &[&proto::AttributeProto],
) -> proto::NodeProto {
    let unless_omitted = |name: &String| if name.is_empty() { String::new() } else { rename(name) };
    let resolve = |attribute: &proto::AttributeProto| {
        if !attribute.ref_attr_name.is_empty() {
            let value = *given.iter().find(|given| given.name == attribute.ref_attr_name)?;
            return Some(proto::AttributeProto { name: attribute.name.clone(), ..value.clone() });
        }
        let mut attribute = attribute.clone();
        if let Some(branch) = &mut attribute.g {
            branch.node = branch.node.iter().map(|inner| rewritten(inner, rename, given)).collect();
            branch.initializer.iter_mut().for_each(|stored| stored.name = rename(&stored.name));
            branch.output.iter_mut().for_each(|output| output.name = rename(&output.name));
        }
        Some(attribute)
    };
    proto::NodeProto {
        input: node.input.iter().map(unless_omitted).collect(),
        output: node.output.iter().map(unless_omitted).collect(),
        attribute: node.attribute.iter().filter_map(resolve).collect(),
        ..node.clone()
    }
}
