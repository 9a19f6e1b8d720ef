//! Rejects invalid `#[dim]` ranges and `PARITY_CASE` values before the first run.

use super::Explorer;
use crate::harness::scenario::Scenario;
use crate::harness::stress::Targets;
use crate::trace::check_size;
use tensor_parity_kernels::tensor::shape::MAX_ELEMENTS;
use tensor_parity_kernels::{Error, Result, ensure};

impl Explorer<'_> {
    /// Rejects `#[dim]` ranges that are empty or too large. A sweep starts at its smallest sizes,
    /// and could otherwise run for hours before it finds that its largest sizes are impossible.
    pub(super) fn check_ranges(&mut self, seed: u64) -> Result<()> {
        let dims = self.test.dims;
        for dim in dims {
            ensure!(!dim.sizes.is_empty(), "the range of `{}` is empty", dim.name);
            let (name, end) = (dim.name, dim.range().into_inner().1);
            ensure!(
                end <= MAX_ELEMENTS,
                "the range of `{name}` ends at {end}, beyond the limit of 2^40 elements"
            );
        }
        // A `#[dim]` parameter need not be the size of a tensor, so trace the graph function at the
        // largest sizes to find out whether they are too large.
        let ends: Vec<usize> = dims.iter().map(|dim| *dim.range().end()).collect();
        if ends.iter().any(|&end| check_size(&[end]).is_err()) {
            let last = Scenario::plain(seed, ends);
            let at = last.encode(dims);
            self.plain_case(&last).map_err(|error| {
                Error::new(format_args!("the sweep cannot reach {at}: {error}"))
            })?;
        }
        Ok(())
    }

    /// Parses the run that `PARITY_CASE` selects. Layouts and values that the test's options do not
    /// permit are rejected, since such a run could pass in place of the runs that the test should
    /// make.
    pub(super) fn chosen_scenario(&mut self, text: &str, seed: u64) -> Result<Scenario> {
        let scenario = Scenario::parse(text, seed, self.test.dims)?;
        for layout in scenario.change.layouts() {
            ensure!(
                self.layouts.contains(&layout),
                "PARITY_CASE has the layout `{layout}`, which this test does not run"
            );
        }
        if let Some(stress) = scenario.change.stress {
            let family = stress.family();
            ensure!(
                stress.is_chosen(self.stress),
                "PARITY_CASE has the stress family `{family}`, which this test does not run"
            );
            let targets = Targets::new(self.plain_case(&scenario)?.inputs(), self.stress)?;
            ensure!(
                stress.has_effect(&targets),
                "PARITY_CASE has \"stress={}\", but this test has no such input that `{family}` may change",
                stress.encode()
            );
        }
        ensure!(
            scenario.change.recipes.is_empty() || self.space(&scenario)?.allows(&scenario.change),
            "PARITY_CASE is {text:?}, but this test's `stress` options do not allow those values"
        );
        Ok(scenario)
    }
}
