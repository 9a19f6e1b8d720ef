//! Builds the graph and inputs for one run of a test: traces the graph function, and then changes
//! the inputs' values and layouts.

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

/// The graph and inputs of one run, and strided copies of the inputs if the run tests a layout. The
/// backend receives the strided copies, and the references use the inputs in the `Case`.
pub(in crate::harness) type Prepared = (Arc<Case>, Option<Inputs>);

impl Explorer<'_> {
    /// The graph with its unmodified inputs, at the seed and sizes of `scenario`. The latest one is
    /// cached, since the following runs usually differ only in how they change the inputs.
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

    /// The graph and inputs for one run, with the values and layouts that `scenario` asks for.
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
