//! Computes the rounding budget of each output, which is the error that a correct kernel may have,
//! and measures a kernel's outputs against it.
//!
//! Some differences between correct kernels are discrete choices and not random errors: the order
//! of equal sort keys, which intermediate values are stored in 16 bits, and the branch taken at
//! each tie (a value so near a discontinuity that rounding may go either way). `orders`, `ties` and
//! `fit` search for the choices that explain a kernel's outputs. docs/reference/budget.md describes
//! the method.

mod fit;
pub mod measure;
mod orders;
mod ties;

pub use crate::reference::{Budgets, Unchecked};
pub use orders::contains_order;

use crate::graph::Program;
use crate::reference::exact::{ExactEvaluator, complements};
use crate::rounding::{Contract, Estimate};
use crate::{HostTensor, Result};
use std::sync::Arc;
use ties::Ties;

/// The f64 reference of a program with its rounding budgets, before they are fitted to the choices
/// that a particular kernel made, such as the order of equal sort keys. The values do not depend on
/// the number of threads.
pub struct ExactReference {
    /// The budgets if every value near a discontinuity falls on the same side as in f64.
    baseline: Budgets,
    contract: Contract,
    ties: Option<Ties>,
    /// True if the budgets depend on choices that have to be inferred from a kernel's outputs, such
    /// as which side of a discontinuity a value fell on.
    has_choices: bool,
}

/// Runs the program in f64 and computes the budget of each output.
pub fn run(
    program: &Program,
    inputs: &[HostTensor],
    contract: Contract,
    threads: usize,
) -> Result<ExactReference> {
    let mut evaluator = ExactEvaluator::new(program, inputs, contract, threads);
    orders::read_choices(&mut evaluator, None);
    let (baseline, ties) = Ties::find(&evaluator)?;
    let has_choices = ties.is_some()
        || !baseline.unchecked.unresolved.is_empty()
        || !evaluator.observed.is_empty()
        || evaluator.has_block_sums()
        || !complements(program).is_empty();
    Ok(ExactReference { baseline, contract, ties, has_choices })
}

impl ExactReference {
    /// The exact outputs and their standard deviations, if every value near a discontinuity falls
    /// on the same side as in f64.
    pub fn outputs(&self) -> &[Arc<Estimate>] {
        &self.baseline.outputs
    }

    /// True if rounding may carry some value across a discontinuity.
    pub fn has_ties(&self) -> bool {
        self.ties.is_some()
    }

    /// True if [`fitted`](Self::fitted) may have to run the graph again.
    pub fn has_choices(&self) -> bool {
        self.has_choices
    }

    /// The budgets for the choices that best explain a kernel's `results`, such as its order of
    /// equal sort keys and its outcomes at discontinuities. `program` and `inputs` must be the ones
    /// that this reference was computed from.
    pub fn fitted(
        &self,
        results: &[HostTensor],
        program: &Program,
        inputs: &[HostTensor],
        threads: usize,
    ) -> Result<Budgets> {
        if !self.has_choices {
            return Ok(self.baseline.clone());
        }
        fit::budgets(self, ExactEvaluator::new(program, inputs, self.contract, threads), results)
    }

    /// True if `results` are within the budget for some choice of outcomes at the ties (values that
    /// rounding may put on either side of a discontinuity). Runs the graph again.
    pub fn ties_explain(
        &self,
        results: &[HostTensor],
        program: &Program,
        inputs: &[HostTensor],
        threads: usize,
    ) -> Result<bool> {
        let evaluator = ExactEvaluator::new(program, inputs, self.contract, threads);
        fit::are_explained(self, evaluator, results)
    }
}

/// Calls `visit` with each node's id and its exact values with their standard deviations. A value
/// that rounding may carry across a discontinuity gets an error as large as that discontinuity.
pub fn observe(
    program: &Program,
    inputs: &[HostTensor],
    contract: Contract,
    threads: usize,
    visit: &mut dyn FnMut(usize, Arc<Estimate>),
) -> Result<()> {
    let visit = &mut |id, result: &Estimate| visit(id, Arc::new(result.to_budget()));
    ExactEvaluator::new(program, inputs, contract, threads).observe(&mut |_, _| None, visit)
}
