//! Support for importers of models: weights, constant folding, and a record of which model a graph
//! came from.

use super::inputs::InputOrigin;
use crate::host::unwind;
use crate::{Expr, Graph, Inputs};
use std::any::Any;
use std::panic::RefUnwindSafe;
use std::sync::Arc;
use tensor_parity_kernels::graph::trace::{input_position, is_same};
use tensor_parity_kernels::ops::Op;
use tensor_parity_kernels::reference::eager;
use tensor_parity_kernels::tensor::raw;
use tensor_parity_kernels::{HostTensor, Result, ensure};

/// The data that an importer attaches to a graph. Only the importer knows its type.
pub(super) type ModelData = Arc<dyn ImporterData>;

pub(crate) trait ImporterData: Any + Send + Sync + RefUnwindSafe {}

impl<T: Any + Send + Sync + RefUnwindSafe> ImporterData for T {}

impl std::fmt::Debug for dyn ImporterData {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("..")
    }
}

/// The arguments of one call of `mark_model`: an importer's data about a model, and all of that
/// model's outputs.
pub(super) struct MarkedModel(ModelData, Vec<Expr>);

/// The imported model that a graph came from. Each output of the graph is an output of the model.
#[derive(Clone, Debug)]
pub(crate) struct Imported {
    model: ModelData,
    /// For each of the graph's outputs, its position among the model's outputs.
    outputs: Vec<usize>,
}

impl MarkedModel {
    /// Returns the model if each of the graph's `outputs` is also an output of the model, since
    /// only then can a backend run the original model in place of the graph.
    pub fn with_outputs(self, outputs: &[Expr]) -> Option<Imported> {
        let position = |&output| self.1.iter().position(|&own| is_same(own, output));
        let outputs = outputs.iter().map(position).collect::<Option<_>>()?;
        Some(Imported { model: self.0, outputs })
    }
}

/// Adds an input that the `stress` and `layouts` options never change. If the graph is a [marked
/// model](mark_model), the input is also left out of the files that a failure saves.
#[track_caller]
pub fn weight(g: &Graph, name: &str, values: HostTensor) -> Expr {
    g.input_from(InputOrigin::Weight, name, values)
}

/// Like [`weight`], but if the graph already has an input with this name, returns that one. So a
/// model can be imported twice, and a graph function can supply a weight itself.
///
/// # Errors
/// If that input has another shape or dtype, or is a weight with other values.
#[track_caller]
pub fn shared_weight(g: &Graph, name: &str, values: HostTensor) -> Result<Expr> {
    let Some(input) = g.recorder.input_named(name) else { return Ok(weight(g, name, values)) };
    let (inputs, shape, dtype) = (&g.given().inputs, values.shape(), values.dtype());
    let (old, origin) = (&inputs[name], inputs.origin(inputs.require(name)?));
    ensure!(
        (old.shape(), old.dtype()) == (shape, dtype),
        "the input {name:?} is {} {:?}, but the model's weight of that name is {dtype} {shape:?}",
        old.dtype(),
        old.shape()
    );
    ensure!(
        origin != InputOrigin::Weight || raw::bytes(old) == raw::bytes(&raw::dense(&values)),
        "two models have different weights that are both named {name:?}"
    );
    Ok(input)
}

/// Runs `import`, and attributes the operations that it adds to `line`, such as `model.py:12`.
/// Reports then point there. A panic, as for shapes that do not fit, becomes an error with that line.
pub fn at_source_line<T>(g: &Graph, line: &str, import: impl FnOnce() -> Result<T>) -> Result<T> {
    g.recorder.import_from(Some(line));
    let result = unwind::caught(&format!("the import of {line}"), import);
    g.recorder.import_from(None);
    result
}

/// Attaches an importer's own data to the graph, which its backend gets back from [`notes`].
pub fn note(g: &Graph, data: impl Any + Send + Sync + RefUnwindSafe) {
    g.given().inputs.notes.push(Arc::new(data));
}

/// All data of type `T` that was attached to the graph with [`note`].
pub fn notes<T: Any>(inputs: &Inputs) -> impl Iterator<Item = &T> {
    inputs.notes.iter().filter_map(|note| (&**note as &dyn Any).downcast_ref())
}

/// Declares that the imported code leaves the values `after` in its argument `input`. A backend that runs
/// such code gives its own to [`Request::set_final_input`](crate::Request::set_final_input).
pub fn expect_change(g: &Graph, input: Expr, after: Expr) -> Result<()> {
    let program = g.recorder.recording(&[after])?.program;
    g.given()
        .inputs
        .changes
        .extend(input_position(input).map(|position| (position, Arc::new(program))));
    Ok(())
}

/// Evaluates `xs` now, on the values that the graph's inputs were given.
pub fn current_values(g: &Graph, xs: &[Expr]) -> Result<Vec<HostTensor>> {
    let inputs = g.given().inputs.tensors().to_vec();
    if xs.is_empty() {
        Ok(vec![])
    } else {
        eager::run(&g.recorder.recording(xs)?.program, &inputs, 1)
    }
}

/// Declares that `outputs` are the outputs of an imported model. If the graph function returns only
/// such outputs, backends get `model` back from [`model_of`], so they can run the original file.
pub fn mark_model(g: &Graph, model: impl Any + Send + Sync + RefUnwindSafe, outputs: &[Expr]) {
    g.given().models.push(MarkedModel(Arc::new(model), outputs.to_vec()));
}

/// If the graph is a [marked model](mark_model), returns the value that it was marked with, and the
/// position of each of the graph's outputs among the model's.
pub fn model_of(inputs: &Inputs) -> Option<(&dyn Any, &[usize])> {
    inputs.imported.as_ref().map(|imported| (&*imported.model as &dyn Any, &imported.outputs[..]))
}

/// Evaluates `x` now, if it depends only on [weights](weight) and on the inputs in `known`, and
/// otherwise returns `None`. An importer needs this where a shape depends on a tensor's values.
pub fn constant_value(g: &Graph, x: Expr, known: &[Expr]) -> Result<Option<HostTensor>> {
    let known = Vec::from_iter(known.iter().filter_map(|&x| input_position(x)));
    let (program, inputs) = (g.recorder.recording(&[x])?.program, g.given().inputs.clone());
    let varies = |&id: &usize| match *program.nodes()[id].op() {
        Op::Input(at) => inputs.origin(at) != InputOrigin::Weight && !known.contains(&at),
        _ => false,
    };
    let mut read = program.nodes().iter().flat_map(|node| node.operands()).chain(program.outputs());
    Ok(if read.any(varies) { None } else { eager::run(&program, inputs.tensors(), 1)?.pop() })
}
