//! The layers of a model that has failed.

use super::causes;
use crate::backend::Judge;
use crate::checks::Trial;
use crate::checks::measured::BackendOutputs;
use crate::report::layers::Layers;
use crate::{Case, HostTensor};
use tensor_parity_kernels::Result;

pub(super) fn of(trial: &Trial<'_>, output: usize) -> Option<Layers> {
    Judge::new(trial, output, false).layers(trial).unwrap_or_else(|error| {
        let mut layers = Layers::default();
        layers.say("layer", format!("not found, since the search stopped: {error}"));
        Some(layers)
    })
}

impl Judge {
    /// Adds the known fault that reproduces a part's wrong output, if there is one. It is in these nodes of the graph.
    pub fn explain(
        &self,
        part: &Case,
        output: &HostTensor,
        nodes: &[usize],
        to: &mut Layers,
    ) -> Result<()> {
        let results = BackendOutputs::new(part, std::slice::from_ref(output), true);
        for mut row in causes::explain(&results, 0, &results.measure(0, self.criteria)?)? {
            row.cause.iter_mut().for_each(|cause| cause.nodes = nodes.to_vec());
            to.rows.push(row);
        }
        Ok(())
    }
}
