//! A model as a graph.

mod call;
mod elementwise;
mod fold;
mod layers;
mod scope;
mod shapes;
mod types;
mod windows;

use crate::{Model, proto};
use call::Call;
use scope::{Scope, Value};
use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use tensor_parity::{Error, Expr, Graph};
use types::{check_type, random_input};

/// A later one may give an operator a meaning that is not known here.
const NEWEST_OPSET: i64 = 29;

/// Gives the outputs of one node.
type Operator = fn(&Call<'_>) -> Result<Vec<Value>, Error>;

pub(crate) fn is_standard(domain: &str) -> bool {
    matches!(domain, "" | "ai.onnx")
}

fn operator(node: &proto::Node) -> Option<Operator> {
    let groups = [elementwise::find, layers::find, shapes::find, windows::find];
    groups.iter().find_map(|find| find(&node.op_type)).filter(|_| is_standard(&node.domain))
}

#[track_caller]
pub(crate) fn outputs(
    model: &Model,
    g: &Graph,
    given: &[(&str, Expr)],
) -> Result<Vec<Expr>, Error> {
    refuse_unknown_operators(model)?;
    let scope = Scope::new(g, model);
    for stored in &model.graph.initializer {
        scope.define(&stored.name, Value::Constant(model.tensor(stored)?));
    }
    let supplied = given.iter().map(|&(name, x)| (name, Value::Traced(x)));
    let fixed = model.constants.iter().map(|(name, x)| (&name[..], Value::Given(x.clone())));
    for (name, value) in supplied.chain(fixed) {
        let Some(input) = model.graph.input.iter().find(|input| input.name == name) else {
            bail!("the model has no input {name:?}; it has {:?}", Vec::from_iter(model.inputs()));
        };
        check_type(input, &value).map_err(about("input", name))?;
        scope.define(name, value);
    }
    for input in model.graph.input.iter().filter(|input| scope.get(&input.name).is_err()) {
        let (fill, shape) = random_input(input).map_err(about("input", &input.name))?;
        scope.define(
            &input.name,
            Value::Traced(g.sample(&scope.input_name(&input.name), shape, fill)),
        );
    }
    for (position, node) in model.graph.node.iter().enumerate() {
        let name = [&node.name].into_iter().chain(&node.output).find(|name| !name.is_empty());
        let values =
            evaluate(&scope, position).map_err(about(&node.op_type, name.unwrap_or(&node.name)))?;
        for (name, value) in node.output.iter().zip(values).filter(|(name, _)| !name.is_empty()) {
            ensure!(scope.get(name).is_err(), "the model defines {name:?} twice");
            scope.define(name, value);
        }
    }
    let output = |output: &proto::ValueInfo| {
        let x = scope.expr(&output.name)?;
        check_type(output, &Value::Traced(x))?;
        Ok(x.named(&output.name))
    };
    model
        .graph
        .output
        .iter()
        .map(|info| output(info).map_err(about("output", &info.name)))
        .collect()
}

fn about<'a>(kind: &'a str, name: &'a str) -> impl FnOnce(Error) -> Error + 'a {
    move |error| Error::new(format!("cannot import {kind} {name:?}: {error}"))
}

fn refuse_unknown_operators(model: &Model) -> Result<(), Error> {
    let name = |node: &proto::Node| match is_standard(&node.domain) {
        true => node.op_type.clone(),
        false => format!("{}.{}", node.domain, node.op_type),
    };
    let unknown = model.graph.node.iter().filter(|node| operator(node).is_none()).map(name);
    let unknown = Vec::from_iter(BTreeSet::from_iter(unknown));
    ensure!(unknown.is_empty(), "these operators are not supported: {}", unknown.join(", "));
    ensure!(
        (1..=NEWEST_OPSET).contains(&model.opset),
        "operator set {} is not supported, only 1 to {NEWEST_OPSET}",
        model.opset
    );
    Ok(())
}

/// The outputs of the node at a position.
fn evaluate(scope: &Scope<'_>, position: usize) -> Result<Vec<Value>, Error> {
    let node = scope.node(position);
    let names = node.input.iter().filter(|name| !name.is_empty());
    let operands =
        names.map(|name| Ok((&name[..], scope.get(name)?))).collect::<Result<Vec<_>, Error>>()?;
    if operands.iter().all(|(_, value)| value.is_foldable()) {
        return fold::outputs(scope, position, &operands);
    }
    let name = |(value, name): (Value, &String)| match value {
        Value::Traced(x) => Value::Traced(x.named(name)),
        known => known,
    };
    Ok(apply(scope, node)?.into_iter().zip(&node.output).map(name).collect())
}

fn apply(scope: &Scope<'_>, node: &proto::Node) -> Result<Vec<Value>, Error> {
    let (call, operator) = (Call::new(scope, node), operator(node).expect("all were looked up"));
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
