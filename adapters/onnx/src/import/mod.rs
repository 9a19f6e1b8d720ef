//! Imports an ONNX model into a tensor-parity graph.
//!
//! Nodes are visited in topological order. Function calls and `If` nodes are inlined (`bodies`),
//! and arithmetic on shapes is evaluated at once (`fold`). Every other node is translated into
//! graph operations by the module for its family of operators, which `operator` finds.

mod activations;
mod attention;
mod bodies;
mod call;
mod elementwise;
mod fold;
mod indexing;
mod losses;
mod missing;
mod norms;
mod products;
mod quantised;
mod reductions;
mod resize;
mod scope;
mod shapes;
mod types;
mod windows;

pub(crate) use scope::{ImportScope, ImportedValue};

use crate::{Model, order, proto};
use call::OnnxNode;
use std::panic::{AssertUnwindSafe, catch_unwind};
use tensor_parity::{Error, Expr, Graph};
use types::{check_type, random_input};

/// The deepest allowed nesting of function calls and `If` branches. It stops a recursive function.
const MAX_DEPTH: usize = 32;
/// The most problems that the error of a failed import lists.
const MAX_REASONS: usize = 20;

/// The outputs of an imported node.
type ImportResult = Result<Vec<ImportedValue>, Error>;
/// Translates one ONNX node into graph operations.
type ImportFn = fn(&OnnxNode<'_>) -> ImportResult;

/// True for the domain of ONNX's standard operators, which has two spellings.
pub(crate) fn is_standard(domain: &str) -> bool {
    matches!(domain, "" | "ai.onnx")
}

/// The function that imports `node`, or `None` if its operator is not supported.
fn operator(node: &proto::NodeProto) -> Option<ImportFn> {
    let groups = [
        activations::find,
        attention::find,
        elementwise::find,
        indexing::find,
        losses::find,
        norms::find,
        products::find,
        quantised::find,
        reductions::find,
        resize::find,
        shapes::find,
        windows::find,
    ];
    groups.iter().find_map(|find| find(&node.op_type)).filter(|_| is_standard(&node.domain))
}

/// Imports every node, and returns the scope that holds all of the model's values. Model inputs
/// that are neither in `given` nor constant get random values.
///
/// After a failure, the nodes that do not depend on it are still imported, so that one error lists
/// all problems.
#[track_caller]
pub(crate) fn values<'a>(
    model: &'a Model,
    g: &'a Graph,
    given: &[(&str, Expr)],
) -> Result<ImportScope<'a>, Error> {
    let nodes = order::sorted(&model.graph)?;
    model.data_files()?;
    model.refuse_too_large()?;
    let (scope, mut reasons) = (ImportScope::new(g, model), missing::reasons(model));
    let is_covered = reasons.is_empty();
    let mut note = |result: Result<(), Error>| {
        let Err(reason) = result.map_err(|error| error.to_string()) else { return };
        if !reasons.iter().any(|known| reason.ends_with(known)) {
            reasons.push(reason);
        }
    };
    for stored in &model.graph.initializer {
        note(scope.define_stored(&stored.name, stored));
    }
    let supplied = given.iter().map(|&(name, x)| (name, ImportedValue::Traced(x)));
    let fixed =
        model.constants.iter().map(|(name, x)| (&name[..], ImportedValue::Given(x.clone())));
    let mut bound = Vec::from_iter(model.graph.initializer.iter().map(|stored| &*stored.name));
    for (name, value) in supplied.chain(fixed) {
        bound.push(name);
        note(bind(&scope, name, value));
    }
    for input in model.graph.input.iter().filter(|input| !bound.contains(&&*input.name)) {
        match random_input(input).map_err(context("input", &input.name)) {
            Ok((fill, shape)) => {
                let x = g.sample(&scope.input_name(&input.name), shape, fill);
                scope.bind(&input.name, ImportedValue::Traced(x), x.dtype());
            }
            Err(error) => note(Err(error)),
        }
    }
    // Skip the nodes whose errors would only repeat one that is listed already: those that read the
    // output of a failed node and, if anything is unsupported, function calls, whose bodies may
    // contain it.
    let is_undefined = |name: &String| !name.is_empty() && scope.get(name).is_err();
    for node in nodes.into_iter().filter(|node| missing::is_supported(model, node)) {
        if !node.input.iter().any(is_undefined) && (is_covered || model.function(node).is_none()) {
            note(add(&scope, node));
        }
    }
    if reasons.len() > MAX_REASONS {
        let more = reasons.split_off(MAX_REASONS).len();
        reasons.push(format!("and {more} more"));
    }
    ensure!(reasons.is_empty(), "{}", reasons.join("\n"));
    Ok(scope)
}

/// The model's outputs as graph expressions, checked against their declared types and shapes.
pub(crate) fn outputs(scope: &ImportScope<'_>) -> Result<Vec<Expr>, Error> {
    let output = |output: &proto::ValueInfoProto| {
        let x = scope.expr(&output.name)?;
        check_type(output, &ImportedValue::Traced(x))?;
        Ok(x.named(&output.name))
    };
    let declared = scope.model.graph.output.iter();
    declared.map(|info| output(info).map_err(context("output", &info.name))).collect()
}

/// Sets the model input `name` to `value`, which must fit the input's declared type and shape.
fn bind(scope: &ImportScope<'_>, name: &str, value: ImportedValue) -> Result<(), Error> {
    let Some(input) = scope.model.graph.input.iter().find(|input| input.name == name) else {
        bail!("the model has no input {name:?}; it has {:?}", Vec::from_iter(scope.model.inputs()));
    };
    let dtype = check_type(input, &value).map_err(context("input", name))?;
    scope.bind(name, value, dtype);
    Ok(())
}

/// A function that prefixes an error with the input, output or node that it concerns.
fn context<'a>(kind: &'a str, name: &'a str) -> impl FnOnce(Error) -> Error + 'a {
    move |error| Error::new(format!("cannot import {kind} {name:?}: {error}"))
}

/// Imports `node` and defines its outputs in `scope`, where its inputs must be defined already.
pub(crate) fn add(scope: &ImportScope<'_>, node: &proto::NodeProto) -> Result<(), Error> {
    add_within(scope, node, 0).map_err(context(&node.op_type, node.label()))
}

/// Imports a node that lies inside `depth` function calls and `If` branches.
fn add_within(scope: &ImportScope<'_>, node: &proto::NodeProto, depth: usize) -> Result<(), Error> {
    ensure!(
        depth < MAX_DEPTH,
        "its functions call each other in a cycle, or over {MAX_DEPTH} deep"
    );
    if let Some(body) = bodies::inlined(scope, node)? {
        return body.iter().try_for_each(|inner| add_within(scope, inner, depth + 1));
    }
    let outputs = node.output.iter().zip(evaluate(scope, node)?);
    for (name, value) in outputs.filter(|(name, _)| !name.is_empty()) {
        ensure!(scope.get(name).is_err(), "the model defines {name:?} twice");
        scope.define(name, value);
    }
    if types::gives_nibbles(scope, node) {
        scope.nibbles.borrow_mut().extend(node.writes().map(str::to_owned));
    }
    Ok(())
}

/// The outputs of `node`. They are computed now if all of its operands can be constant-folded.
/// Otherwise they are added to the graph, under their names in the model.
fn evaluate(scope: &ImportScope<'_>, node: &proto::NodeProto) -> ImportResult {
    let names = node.input.iter().filter(|name| !name.is_empty());
    let operands =
        names.map(|name| Ok((&name[..], scope.get(name)?))).collect::<Result<Vec<_>, Error>>()?;
    if operands.iter().all(|(_, value)| value.is_foldable()) {
        return fold::outputs(scope, node, &operands);
    }
    let name = |(value, name): (ImportedValue, &String)| match value {
        ImportedValue::Traced(x) => ImportedValue::Traced(x.named(name)),
        known => known,
    };
    Ok(apply(scope, node)?.into_iter().zip(&node.output).map(name).collect())
}

/// Translates `node` with its operator's [`ImportFn`], and rejects any attribute or output that the
/// function did not handle.
fn apply(scope: &ImportScope<'_>, node: &proto::NodeProto) -> ImportResult {
    let (call, Some(operator)) = (OnnxNode::new(scope, node), operator(node)) else {
        bail!("the operator {} is not supported", node.op_type);
    };
    // `Expr` panics on mismatched shapes. Here that means an invalid model, so it becomes an error.
    let values = catch_unwind(AssertUnwindSafe(|| operator(&call))).unwrap_or_else(|panic| {
        Err(Error::new(panic.downcast_ref::<String>().map_or("it is malformed", String::as_str)))
    })?;
    call.refuse_unread_attributes()?;
    if let Some(name) = node.output.iter().skip(values.len()).find(|name| !name.is_empty()) {
        bail!("its output {name:?} is not supported");
    }
    Ok(values)
}
