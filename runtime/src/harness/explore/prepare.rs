//! Builds the case for a scenario: traces the graph function, and then changes the inputs' values
//! and layouts.

use super::Explorer;
use crate::config::options::Layout;
use crate::harness::scenario::Scenario;
use crate::harness::stress::Targets;
use crate::harness::{cases, layouts};
use crate::host::unwind;
use crate::trace::inputs::InputOrigin;
use crate::{Case, Inputs};
use std::sync::Arc;
use tensor_parity_kernels::Result;
use tensor_parity_kernels::tensor::raw;

/// A case, and strided copies of its inputs if the scenario has a layout. The variant receives the
/// strided inputs, and the references use the case's own.
pub(in crate::harness) type Prepared = (Arc<Case>, Option<Inputs>);

impl Explorer<'_> {
    /// The case with unmodified inputs at a scenario's seed and sizes. The latest one is cached,
    /// since the following runs usually differ only in their change to the inputs.
    pub(super) fn plain_case(&mut self, scenario: &Scenario) -> Result<Arc<Case>> {
        let Scenario { seed, sizes, .. } = scenario;
        let is_wanted = |(at, case): &(Vec<usize>, Arc<Case>)| at == sizes && case.seed() == *seed;
        if let Some((_, case)) = self.latest.take().filter(is_wanted) {
            return Ok(Arc::clone(&self.latest.insert((sizes.clone(), case)).1));
        }
        let trace =
            || Case::trace(self.test.identity.dtype, *seed, |g| (self.test.graph)(g, sizes));
        let case = cases::shared(unwind::caught("the graph function", trace)?);
        self.work.measure(sizes, case.program());
        Ok(Arc::clone(&self.latest.insert((sizes.clone(), case)).1))
    }

    /// The case with a scenario's change applied to its inputs.
    pub(super) fn prepare(&mut self, scenario: &Scenario) -> Result<Prepared> {
        let (plain, Scenario { seed, change, .. }) = (self.plain_case(scenario)?, scenario);
        if change.is_plain() {
            return Ok((plain, None));
        }
        let targets = Targets::new(plain.inputs(), self.stress)?;
        let mut inputs = targets.apply_recipes(plain.inputs(), &change.recipes, *seed);
        if let Some(stress) = change.stress {
            inputs = stress.apply(&inputs, &targets, *seed);
        }
        let strided = change.layouts().next().map(|_| {
            inputs.map(|at, tensor| match (change.layout_of(at), inputs.origin(at)) {
                (None, _)
                | (Some(Layout::Broadcast), InputOrigin::Weight)
                | (_, InputOrigin::Unpacked { .. } | InputOrigin::Blocks) => tensor.clone(),
                (Some(layout), _) => layouts::apply(layout, tensor),
            })
        });
        if !change.changes_values() {
            return Ok((plain, strided));
        }
        let dense =
            strided.as_ref().map_or(inputs, |strided| strided.map(|_, tensor| raw::dense(tensor)));
        Ok((cases::shared(plain.with_inputs(dense)), strided))
    }
}
