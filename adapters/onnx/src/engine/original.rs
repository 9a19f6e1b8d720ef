//! Records on a graph the model that it was imported from, so that an engine can run the original
//! file instead of an export.

use super::file::{ModelFile, ModelInterface};
use crate::Model;
use crate::import::{ImportScope, ImportedValue};
use tensor_parity::adapter::{input_position, mark_model, model_of};
use tensor_parity::{Error, Expr, HostTensor, Request};

pub(crate) struct OriginalModel {
    /// The imported model's file. One on disk is read again when the search for a wrong layer needs
    /// it, so that a test does not hold the weights twice.
    pub(super) file: ModelFile,
    inputs: Vec<(String, InputSource)>,
    pub(super) interface: ModelInterface,
}

/// Where the values of a model input come from.
enum InputSource {
    /// The graph's input at this position, which had this shape at import.
    Input(usize, Vec<usize>),
    /// Fixed values from [`Model::with_input`].
    Given(HostTensor),
}

impl OriginalModel {
    /// Notes on the graph which model it was imported from, so that an engine can run the original
    /// file. Does nothing if the graph computes one of the model's inputs, as that file would lack
    /// those steps.
    pub fn record(scope: &ImportScope<'_>, outputs: &[Expr]) -> Result<(), Error> {
        let source = |(name, value): &(String, ImportedValue)| {
            let source = match value.known() {
                Ok(x) => InputSource::Given(x.clone()),
                Err(x) => InputSource::Input(input_position(x)?, x.shape()),
            };
            Some((name.clone(), source))
        };
        if let Some(inputs) = scope.bound.borrow().iter().map(source).collect() {
            let interface = ModelInterface::new(scope.model)?;
            let file = ModelFile::new(scope.model);
            mark_model(scope.g, Self { file, inputs, interface }, outputs);
        }
        Ok(())
    }

    /// If the request's graph is just an imported model, that model, and the position of each of
    /// the graph's outputs among the model's outputs.
    pub(super) fn find<'a>(request: &Request<'a>) -> Option<(&'a Self, &'a [usize])> {
        let (model, outputs) = model_of(request.inputs())?;
        Some((model.downcast_ref()?, outputs))
    }

    /// True if the request's inputs have the shapes that they had at import. They do not when a
    /// check reruns the graph on a single batch item.
    pub(super) fn fits(&self, request: &Request<'_>) -> bool {
        self.inputs.iter().zip(self.inputs(request)).all(|((_, source), (_, x))| {
    !matches!(source, InputSource::Input(_, shape) if shape != x.shape())
})
    }

    pub(super) fn model(&self) -> Result<Model, Error> {
        match &self.file {
            ModelFile::OnDisk(path) => Model::load(path),
            ModelFile::InMemory(bytes) => Model::from_bytes(bytes),
        }
    }

    /// A request's inputs, under the model's names.
    pub(super) fn inputs(&self, request: &Request<'_>) -> Vec<(String, HostTensor)> {
        let all = Vec::from_iter(request.inputs().iter());
        let values = |source: &InputSource| match source {
            InputSource::Input(position, _) => all[*position].1.clone(),
            InputSource::Given(x) => x.clone(),
        };
        self.inputs.iter().map(|(name, source)| (name.clone(), values(source))).collect()
    }
}
