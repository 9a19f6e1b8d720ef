//! Nodes that stand for other nodes: calls of functions, and branches.

use super::call::OnnxNode;
use super::scope::ImportScope;
use crate::proto::{self, AttributeType};
use tensor_parity::Error;

/// The nodes that take the place of `node`, if it is a call or an `If`. Their values get names of their own.
pub(super) fn expanded(
    scope: &ImportScope<'_>,
    node: &proto::NodeProto,
) -> Result<Option<Vec<proto::NodeProto>>, Error> {
    let prefix = format!("{}/", node.writes().next().unwrap_or_default());
    if let Some(function) = scope.model.function(node) {
        let argument = |name: &str| {
            let at = function.input.iter().position(|input| input == name);
            at.map_or(format!("{prefix}{name}"), |at| {
                node.input.get(at).cloned().unwrap_or_default()
            })
        };
        let given = Vec::from_iter(node.attribute.iter().chain(&function.attribute_proto));
        let body = function.node.iter().map(|inner| rewritten(inner, &argument, &given));
        return Ok(Some(
            body.chain(results(node, function.output.iter().map(|name| argument(name)))).collect(),
        ));
    }
    if !is_branch(node) {
        return Ok(None);
    }
    let call = OnnxNode::new(scope, node);
    let side = if call.number(0)? == 0.0 { "else_branch" } else { "then_branch" };
    let Some(branch) = call.attribute(side, AttributeType::Graph).and_then(|side| side.g.as_ref())
    else {
        bail!("it lacks its `{side}`");
    };
    let is_inner = |name: &str| {
        branch.initializer.iter().any(|stored| stored.name == name)
            || branch.node.iter().any(|inner| inner.writes().any(|own| own == name))
    };
    let rename =
        |name: &str| if is_inner(name) { format!("{prefix}{name}") } else { name.to_owned() };
    for stored in &branch.initializer {
        scope.define_stored(&rename(&stored.name), stored)?;
    }
    let body = branch.node.iter().map(|inner| rewritten(inner, &rename, &[]));
    Ok(Some(
        body.chain(results(node, branch.output.iter().map(|output| rename(&output.name))))
            .collect(),
    ))
}

pub(super) fn is_branch(node: &proto::NodeProto) -> bool {
    node.op_type == "If" && super::is_standard(&node.domain)
}

/// Nodes that pass a body's results on as the outputs of `node`.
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

/// A node with its values renamed, and with the attributes of a call in the place of its references to them.
fn rewritten(
    node: &proto::NodeProto,
    rename: &dyn Fn(&str) -> String,
    given: &[&proto::AttributeProto],
) -> proto::NodeProto {
    let all = |names: &[String]| {
        names
            .iter()
            .map(|name| if name.is_empty() { String::new() } else { rename(name) })
            .collect()
    };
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
        input: all(&node.input),
        output: all(&node.output),
        attribute: node.attribute.iter().filter_map(resolve).collect(),
        ..node.clone()
    }
}
