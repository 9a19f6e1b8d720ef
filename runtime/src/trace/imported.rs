//! What an importer of models needs of a graph, and what a graph remembers of the model that it is.

use super::inputs::InputOrigin;
use super::{Expr, with_trace};
use crate::Graph;
use std::any::Any;
use std::fmt;
use std::sync::Arc;
use tensor_parity_kernels::ops::Op;
use tensor_parity_kernels::reference::eager;
use tensor_parity_kernels::{HostTensor, Result};

/// The model that a graph is, with nothing computed before it or after.
#[derive(Clone)]
pub struct Imported {
    /// Whatever its importer keeps.
    pub model: Arc<dyn Any + Send + Sync + std::panic::RefUnwindSafe>,
    /// For each of the graph's outputs, its position among the model's. While tracing, the node of each of those.
    pub outputs: Vec<usize>,
}

impl fmt::Debug for Imported {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Imported").finish_non_exhaustive()
    }
}

impl Imported {
    /// Itself, if these nodes are all among the model's outputs.
    pub(super) fn with_outputs(self, nodes: &[usize]) -> Option<Self> {
        let position = |node| self.outputs.iter().position(|own| own == node);
        Some(Self { outputs: nodes.iter().map(position).collect::<Option<_>>()?, ..self })
    }
}

/// An input whose values no run of a test changes.
#[track_caller]
pub fn weight(g: &Graph, name: &str, values: HostTensor) -> Expr {
    g.input_from(InputOrigin::Weight, name, values)
}

/// Notes that `outputs` are those of a model.
pub fn mark_model(
    _g: &Graph,
    model: impl Any + Send + Sync + std::panic::RefUnwindSafe,
    outputs: &[Expr],
) {
    let imported =
        Imported { model: Arc::new(model), outputs: outputs.iter().map(|x| x.node).collect() };
    if let Some(first) = outputs.first() {
        with_trace(first.graph, |trace| {
            trace.imported.push(imported);
            Ok(())
        });
    }
}

/// The position of `x` among the graph's inputs, if it is one.
pub fn input_position(x: Expr) -> Option<usize> {
    with_trace(x.graph, |trace| Ok(trace.input_nodes.binary_search(&x.node).ok()))
}

/// The values of `x`, if they follow from weights and the inputs `also` alone.
pub fn constant_value(_g: &Graph, x: Expr, also: &[Expr]) -> Result<Option<HostTensor>> {
    let also = Vec::from_iter(also.iter().filter_map(|&x| input_position(x)));
    let (program, inputs) = with_trace(x.graph, |trace| {
        Ok((trace.builder.clone().finish(&[x.node]), trace.inputs.clone()))
    });
    let varies = |&id: &usize| matches!(*program.nodes()[id].op(), Op::Input(at) if inputs.origin(at) != InputOrigin::Weight && !also.contains(&at));
    if program.nodes().iter().flat_map(|node| node.operands()).chain(program.outputs()).any(varies)
    {
        return Ok(None);
    }
    Ok(eager::run(&program, inputs.tensors())?.pop())
}
/// x
pub fn model_of(inputs: &crate::Inputs) -> Option<(&dyn Any, &[usize])> {
    inputs.imported.as_ref().map(|imported| (&*imported.model as &dyn Any, &imported.outputs[..]))
}
