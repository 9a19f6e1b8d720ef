//! What a graph remembers of the model that it is.

use super::file::{ModelFile, ModelInterface};
use crate::Model;
use crate::import::{ImportScope, ImportedValue};
use tensor_parity::adapter::{input_position, mark_model, model_of};
use tensor_parity::{Error, Expr, HostTensor, Request};

pub(crate) struct OriginalModel {
    /// A stored one is read again for its layers, so that a test does not hold the weights twice.
    pub(super) file: ModelFile,
    inputs: Vec<(String, InputSource)>,
    pub(super) interface: ModelInterface,
}

enum InputSource {
    /// The graph's input at this position, which had this shape.
    Input(usize, Vec<usize>),
    Given(HostTensor),
}

impl OriginalModel {
    /// Has the graph remember an import, unless it computes an input of the model.
    pub fn note(scope: &ImportScope<'_>, outputs: &[Expr]) -> Result<(), Error> {
        let source = |(name, value): &(String, ImportedValue)| {
            let source = match value.known() {
                Ok(x) => InputSource::Given(x.clone()),
                Err(x) => InputSource::Input(input_position(x)?, x.shape()),
            };
            Some((name.clone(), source))
        };
        if let Some(inputs) = scope.bound.borrow().iter().map(source).collect() {
            let (file, interface) = (ModelFile::of(scope.model), ModelInterface::of(scope.model)?);
            mark_model(scope.g, Self { file, inputs, interface }, outputs);
        }
        Ok(())
    }

    /// The model that a request's graph is, and the position among its outputs of each of the graph's.
    pub(super) fn of<'a>(request: &Request<'a>) -> Option<(&'a Self, &'a [usize])> {
        let (model, outputs) = model_of(request.inputs())?;
        Some((model.downcast_ref()?, outputs))
    }

    /// Whether the inputs still have their shapes. The check of a batch runs one sample of it.
    pub(super) fn fits(&self, request: &Request<'_>) -> bool {
        let fits = |((_, source), (_, x)): (&(String, InputSource), &(String, HostTensor))| !matches!(source, InputSource::Input(_, shape) if shape != x.shape());
        self.inputs.iter().zip(&self.inputs(request)).all(fits)
    }

    pub(super) fn model(&self) -> Result<Model, Error> {
        match &self.file {
            ModelFile::Stored(path) => Model::load(path),
            ModelFile::Made(bytes) => Model::from_bytes(bytes),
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
