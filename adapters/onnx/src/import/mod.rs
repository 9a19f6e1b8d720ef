//! A model as a graph.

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

/// How deep functions and branches may lie in each other. One that calls itself ends here.
const MAX_DEPTH: usize = 32;
/// The most reasons that a refusal lists.
const MAX_REASONS: usize = 20;

/// Gives the outputs of one node.
type ImportFn = fn(&OnnxNode<'_>) -> Result<Vec<ImportedValue>, Error>;

pub(crate) fn is_standard(domain: &str) -> bool {
    matches!(domain, "" | "ai.onnx")
}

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

/// Every value of the model. It goes on after a failure, with all that does not depend on that, and lists them all.
#[track_caller]
pub(crate) fn values<'a>(
    model: &'a Model,
    g: &'a Graph,
    given: &[(&str, Expr)],
) -> Result<ImportScope<'a>, Error> {
    let nodes = order::sorted(&model.graph)?;
    model.data_files()?;
    model.refuse_too_large()?;
    let (scope, mut reasons) = (ImportScope::new(g, model), missing::of(model));
    let is_whole = reasons.is_empty();
    let mut note = |result: Result<(), Error>| {
        let reason = result.err().map(|error| error.to_string());
        reasons
            .extend(reason.filter(|reason| !reasons.iter().any(|known| reason.ends_with(known))));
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
        match random_input(input).map_err(about("input", &input.name)) {
            Ok((fill, shape)) => {
                let x = g.sample(&scope.input_name(&input.name), shape, fill);
                scope.bind(&input.name, ImportedValue::Traced(x), x.dtype());
            }
            Err(error) => note(Err(error)),
        }
    }
    let is_lacking = |name: &String| !name.is_empty() && scope.get(name).is_err();
    for node in nodes.into_iter().filter(|node| missing::is_known(model, node)) {
        if !node.input.iter().any(is_lacking) && (is_whole || model.function(node).is_none()) {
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

pub(crate) fn outputs(scope: &ImportScope<'_>) -> Result<Vec<Expr>, Error> {
    let output = |output: &proto::ValueInfoProto| {
        let x = scope.expr(&output.name)?;
        check_type(output, &ImportedValue::Traced(x))?;
        Ok(x.named(&output.name))
    };
    scope
        .model
        .graph
        .output
        .iter()
        .map(|info| output(info).map_err(about("output", &info.name)))
        .collect()
}

fn bind(scope: &ImportScope<'_>, name: &str, value: ImportedValue) -> Result<(), Error> {
    let Some(input) = scope.model.graph.input.iter().find(|input| input.name == name) else {
        bail!("the model has no input {name:?}; it has {:?}", Vec::from_iter(scope.model.inputs()));
    };
    let dtype = check_type(input, &value).map_err(about("input", name))?;
    scope.bind(name, value, dtype);
    Ok(())
}

fn about<'a>(kind: &'a str, name: &'a str) -> impl FnOnce(Error) -> Error + 'a {
    move |error| Error::new(format!("cannot import {kind} {name:?}: {error}"))
}

/// Defines the outputs of a node whose inputs are defined.
pub(crate) fn add(scope: &ImportScope<'_>, node: &proto::NodeProto) -> Result<(), Error> {
    add_within(scope, node, 0).map_err(about(&node.op_type, node.label()))
}

fn add_within(scope: &ImportScope<'_>, node: &proto::NodeProto, depth: usize) -> Result<(), Error> {
    ensure!(
        depth < MAX_DEPTH,
        "its functions call each other in a cycle, or over {MAX_DEPTH} deep"
    );
    if let Some(body) = bodies::expanded(scope, node)? {
        return body.iter().try_for_each(|inner| add_within(scope, inner, depth + 1));
    }
    for (name, value) in
        node.output.iter().zip(evaluate(scope, node)?).filter(|(name, _)| !name.is_empty())
    {
        ensure!(scope.get(name).is_err(), "the model defines {name:?} twice");
        scope.define(name, value);
    }
    if types::gives_nibbles(scope, node) {
        scope.nibbles.borrow_mut().extend(node.writes().map(str::to_owned));
    }
    Ok(())
}

fn evaluate(scope: &ImportScope<'_>, node: &proto::NodeProto) -> Result<Vec<ImportedValue>, Error> {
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

fn apply(scope: &ImportScope<'_>, node: &proto::NodeProto) -> Result<Vec<ImportedValue>, Error> {
    let (call, Some(operator)) = (OnnxNode::new(scope, node), operator(node)) else {
        bail!("the operator {} is not supported", node.op_type);
    };
    // `Expr` panics on shapes that do not fit, which here is the model's fault.
    let values = catch_unwind(AssertUnwindSafe(|| operator(&call))).unwrap_or_else(|panic| {
        Err(Error::new(panic.downcast_ref::<String>().map_or("it is malformed", String::as_str)))
    })?;
    call.refuse_unread_attributes()?;
    if let Some(name) = node.output.iter().skip(values.len()).find(|name| !name.is_empty()) {
        bail!("its output {name:?} is not supported");
    }
    Ok(values)
}
