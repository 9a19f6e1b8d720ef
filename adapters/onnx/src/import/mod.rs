//! A model as a graph.

mod call;
mod elementwise;
mod layers;
mod shapes;
mod windows;

use crate::{Model, proto, tensor};
use call::{Call, Scope, Value};
use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use tensor_parity::{Case, DType, Error, Expr, Fill, Graph};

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
        scope.define(&input.name, Value::Traced(g.sample(&input.name, shape, fill)));
    }
    for node in &model.graph.node {
        let name = [&node.name].into_iter().chain(&node.output).find(|name| !name.is_empty());
        let values =
            evaluate(&scope, node).map_err(about(&node.op_type, name.unwrap_or(&node.name)))?;
        node.output.iter().zip(values).for_each(|(name, value)| scope.define(name, value));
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

/// A node's outputs. Arithmetic on shapes is done at once, since later nodes need its results as numbers.
fn evaluate(scope: &Scope<'_>, node: &proto::Node) -> Result<Vec<Value>, Error> {
    let names = || node.input.iter().filter(|name| !name.is_empty());
    let operands = names().map(|name| scope.get(name)).collect::<Result<Vec<_>, _>>()?;
    if !operands.iter().all(Value::is_foldable) {
        let name = |(value, name): (Value, &String)| match value {
            Value::Traced(x) => Value::Traced(x.named(name)),
            known => known,
        };
        return Ok(apply(scope, node)?.into_iter().zip(&node.output).map(name).collect());
    }
    let mut results = Ok(vec![]);
    let case = Case::with_seed(DType::F32, 0, |g| {
        let inner = Scope::new(g, scope.model);
        names().zip(operands).for_each(|(name, value)| inner.define(name, value));
        results = apply(&inner, node);
        let traced = results.iter().flatten().filter_map(Value::traced);
        // A graph needs an output, also when the operator gave only constants.
        Vec::from_iter(traced.chain([inner.integers(&[])]))
    });
    let mut computed = case.outputs_of(&tensor_parity::Eager)?.into_iter();
    let fold = |value| match value {
        Value::Traced(_) => Value::Constant(computed.next().expect("an output for each")),
        known => known,
    };
    Ok(results?.into_iter().map(fold).collect())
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

fn declared(info: &proto::ValueInfo) -> Result<(DType, Option<&[proto::Dimension]>), Error> {
    let Some(kind) = info.kind.as_ref().and_then(|kind| kind.tensor.as_ref()) else {
        bail!("a value that is no tensor is not supported");
    };
    Ok((tensor::dtype(kind.elem_type)?, kind.shape.as_ref().map(|shape| &shape.dim[..])))
}

fn fixed_size(dimension: &proto::Dimension) -> Option<usize> {
    usize::try_from(dimension.value?).ok()
}

fn describe(dimensions: &[proto::Dimension]) -> String {
    let size = |dimension: &proto::Dimension| match fixed_size(dimension) {
        Some(size) => size.to_string(),
        None => dimension.param.clone().unwrap_or("?".into()),
    };
    format!("[{}]", dimensions.iter().map(size).collect::<Vec<_>>().join(", "))
}

fn check_type(info: &proto::ValueInfo, value: &Value) -> Result<(), Error> {
    let ((dtype, dimensions), shape) = (declared(info)?, value.shape());
    ensure!(value.dtype() == dtype, "it is {}, but the model says {dtype}", value.dtype());
    let Some(dimensions) = dimensions else { return Ok(()) };
    let fits = |(&size, dimension)| fixed_size(dimension).is_none_or(|fixed| fixed == size);
    ensure!(
        shape.len() == dimensions.len() && shape.iter().zip(dimensions).all(fits),
        "it has shape {shape:?}, but the model says {}",
        describe(dimensions)
    );
    Ok(())
}

fn random_input(info: &proto::ValueInfo) -> Result<(Fill, Vec<usize>), Error> {
    const ADVICE: &str = "give it with `import_with` or `with_input`";
    let (dtype, Some(dimensions)) = declared(info)? else { bail!("it has no shape; {ADVICE}") };
    let Some(shape) = dimensions.iter().map(fixed_size).collect() else {
        bail!("its shape {} is not fixed; {ADVICE}", describe(dimensions));
    };
    match dtype {
        DType::Bool => Ok((Fill::mask(0.5), shape)),
        DType::I64 => bail!("it holds integers, whose range the model does not tell; {ADVICE}"),
        _ => Ok((Fill::normal(0.0, 1.0).dtype(dtype), shape)),
    }
}
