//! Judging the parts of a model for an adapter, which knows what its layers are.

use super::causes;
use crate::backend::Request;
use crate::checks::Trial;
use crate::checks::measured::Results;
use crate::config::Criteria;
use crate::host::unwind;
use crate::report::layers::Layers;
use crate::report::number::short;
use crate::{Case, DType, HostTensor};
use tensor_parity_kernels::Result;

/// Holds a part of a model to the budget that the whole has.
pub struct Judge {
    criteria: Criteria,
}

/// What the backend finds, if the graph is a model that it can look into.
pub(super) fn of(trial: &Trial<'_>, output: usize) -> Option<Layers> {
    let criteria = trial.criteria(output);
    let judge = Judge { criteria: criteria.under(criteria.contract()) };
    let request = &mut Request::new(trial.case.program(), trial.inputs, true);
    unwind::caught("it", || trial.backend.layers(request, &judge)).unwrap_or_else(|error| {
        let mut layers = Layers::default();
        layers.say("layer", format!("not found, since the search stopped: {error}"));
        Some(layers)
    })
}

impl Judge {
    /// The narrow type that the model is declared to be converted to.
    pub fn precision(&self) -> Option<DType> {
        self.criteria.contract().precision
    }

    /// Each output's error over its budget. It is infinite for a wrong Inf or NaN.
    pub fn shares(&self, part: &Case, outputs: &[HostTensor]) -> Result<Vec<f64>> {
        let results = Results::new(part, outputs, true);
        let share = |at| {
            let measured = results.measure(at, self.criteria)?;
            Ok(if measured.tally.wrong_class.count > 0 {
                f64::INFINITY
            } else {
                measured.headroom().recip()
            })
        };
        (0..outputs.len()).map(share).collect()
    }

    /// How far off a share is, in words.
    pub fn words(share: f64) -> String {
        if share.is_finite() {
            format!("is off by {} times its budget", short(share))
        } else {
            "has an Inf, a NaN or a value that no rounding gives".into()
        }
    }

    /// Adds the known fault that reproduces a part's wrong output, if there is one. It is in these nodes of the graph.
    pub fn explain(
        &self,
        part: &Case,
        output: &HostTensor,
        nodes: &[usize],
        to: &mut Layers,
    ) -> Result<()> {
        let results = Results::new(part, std::slice::from_ref(output), true);
        for mut row in causes::explain(&results, 0, &results.measure(0, self.criteria)?)? {
            row.cause.iter_mut().for_each(|cause| cause.nodes = nodes.to_vec());
            to.rows.push(row);
        }
        Ok(())
    }
}
