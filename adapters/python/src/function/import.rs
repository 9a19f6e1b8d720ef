//! Adds a graph that Python has recorded to the test's graph.

use super::operations::{self, Arguments};
use crate::read_json;
use serde::Deserialize;
use serde_json::Value;
use std::collections::BTreeMap;
use std::path::Path;
use tensor_parity::{Error, Expr, Graph, HostTensor, Inputs, adapter};

/// What `Graph.save` in recording.py writes.
#[derive(Deserialize)]
struct Recorded {
    nodes: Vec<RecordedNode>,
    outputs: Vec<usize>,
    labels: Vec<(String, String)>,
    paths: Vec<String>,
    /// The name of each input that is changed, and the node of its final value.
    changed: Vec<(String, usize)>,
}

#[derive(Deserialize)]
struct RecordedNode {
    op: String,
    arguments: Vec<Value>,
    line: String,
    name: String,
}

/// What a backend has to know about code that was traced into its graph. Inputs are given by their
/// positions among the graph's inputs.
#[derive(Default)]
pub(super) struct Traced {
    /// The source and the expression of the code.
    pub origin: (String, String),
    pub weights: Vec<usize>,
    /// The tensors that the code made or found by itself. They are no arguments.
    pub constants: Vec<usize>,
    /// The inputs that the code changes in place.
    pub changed: Vec<usize>,
    /// Those of them that it also returns, so that other code need not change them.
    pub returned: Vec<usize>,
    /// Where each result is in the returned value, as in `['logits'][0]`.
    pub paths: Vec<String>,
    /// The label of each intermediate result, as labels.py gives it, and the name of its node.
    pub labels: Vec<(String, String)>,
}

impl Traced {
    /// The names of the inputs that any traced code has in one of its lists.
    pub fn names(inputs: &Inputs, list: fn(&Self) -> &[usize]) -> Vec<&str> {
        let names = Vec::from_iter(inputs.iter().map(|(name, _)| name));
        adapter::notes::<Self>(inputs).flat_map(list).map(|&at| names[at]).collect()
    }
}

/// Imports the recording in `folder`, whose code was called with `arguments`.
#[track_caller]
pub(crate) fn import(
    g: &Graph,
    folder: &Path,
    arguments: &[Expr],
    origin: (String, String),
) -> Result<Vec<Expr>, Error> {
    let recorded: Recorded = read_json(&folder.join("graph.json"))?;
    let load = |key: &str| HostTensor::load_named(folder.join("graph.safetensors"), key);
    let names = (0..).map(|at| format!("argument {at}"));
    let mut inputs = BTreeMap::from_iter(names.zip(arguments.iter().copied()));
    let mut traced =
        Traced { origin, labels: recorded.labels, paths: recorded.paths, ..Traced::default() };
    let mut values = Vec::with_capacity(recorded.nodes.len());
    for RecordedNode { op, arguments: given, line, name } in &recorded.nodes {
        let given = Arguments { values: &values, given };
        let mut add = || match &**op {
            "input" if inputs.contains_key(given.text(0)) => Ok(inputs[given.text(0)]),
            "input" => {
                let name = given.text(0);
                let weight = adapter::shared_weight(g, name, load(&format!("input {name}"))?)?;
                let position = adapter::input_position(weight);
                if arguments.iter().any(|&x| adapter::input_position(x) == position) {
                    let advice = "give the argument another name";
                    return Err(Error::new(format!(
                        "{name:?} is an argument and a weight: {advice}"
                    )));
                }
                traced.weights.extend(position);
                inputs.insert(name.to_owned(), weight);
                Ok(weight)
            }
            "constant" => {
                let constant = constant(g, load(given.text(0))?);
                traced.constants.extend(adapter::input_position(constant));
                Ok(constant)
            }
            _ => operations::apply(g, op, &given),
        };
        let named = |x: Expr| if name.is_empty() { x } else { x.named(name) };
        let value = adapter::at_source_line(g, line, || add().map(named))?;
        values.push(value);
    }
    for (name, after) in &recorded.changed {
        let position = adapter::input_position(inputs[name]);
        adapter::expect_change(g, inputs[name], values[*after])?;
        traced.changed.extend(position);
        traced.returned.extend(position.filter(|_| recorded.outputs.contains(after)));
    }
    adapter::note(g, traced);
    Ok(recorded.outputs.iter().map(|&at| values[at]).collect())
}

/// Adds an input under the first name that is free or has these very values.
fn constant(g: &Graph, values: HostTensor) -> Expr {
    let named = |number| adapter::shared_weight(g, &format!("constant {number}"), values.clone());
    (0..).find_map(|number| named(number).ok()).expect("some name is free")
}
