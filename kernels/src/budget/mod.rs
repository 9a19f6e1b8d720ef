//! The error that a sound implementation may have in each output, and how a kernel's output measures up to it.
//!
//! A sound kernel has choices that are no matter of chance: the order of equal keys, the side of each tie, and which
//! values it stores. `orders`, `ties` and `fit` find those that explain a kernel's outputs. docs/budget.md has the method.

mod fit;
pub mod measure;
mod orders;
mod ties;

pub use crate::reference::{Budgets, Unchecked};
pub use orders::holds_order;

use crate::graph::Program;
use crate::reference::exact::{ExactEvaluator, complements};
use crate::rounding::{Contract, Estimate};
use crate::{HostTensor, Result};
use std::sync::Arc;
use ties::Ties;

/// A program's outputs with their budgets, before any kernel has run. They do not depend on the number of threads.
pub struct ExactReference {
    own: Budgets,
    contract: Contract,
    ties: Option<Ties>,
    /// Whether the budgets depend on what a kernel gives.
    has_choices: bool,
}

/// Works out the outputs' budgets.
pub fn run(
    program: &Program,
    inputs: &[HostTensor],
    contract: Contract,
    threads: usize,
) -> Result<ExactReference> {
    let mut walk = ExactEvaluator::new(program, inputs, contract, threads);
    orders::read_from(&mut walk, None);
    let (own, ties) = Ties::find(&walk)?;
    let has_choices = ties.is_some()
        || !own.leeway.blurred.is_empty()
        || !walk.shown.is_empty()
        || walk.has_block_sums()
        || !complements(program).is_empty();
    Ok(ExactReference { own, contract, ties, has_choices })
}

impl ExactReference {
    /// The outputs, with each tie on exact's own side.
    pub fn outputs(&self) -> &[Arc<Estimate>] {
        &self.own.outputs
    }

    /// Whether rounding may cross a jump anywhere.
    pub fn has_ties(&self) -> bool {
        self.ties.is_some()
    }

    /// Whether [`fitted`](Self::fitted) may have to run the graph again.
    pub fn has_choices(&self) -> bool {
        self.has_choices
    }

    /// The budgets for the choices that explain a kernel's `results` best. The program and the inputs are those that
    /// this was made from.
    pub fn fitted(
        &self,
        results: &[HostTensor],
        program: &Program,
        inputs: &[HostTensor],
        threads: usize,
    ) -> Result<Budgets> {
        match self.has_choices {
            true => fit::budgets(
                self,
                ExactEvaluator::new(program, inputs, self.contract, threads),
                results,
            ),
            false => Ok(self.own.clone()),
        }
    }

    /// Whether some sides of the ties explain `results`. It runs the graph again.
    pub fn ties_explain(
        &self,
        results: &[HostTensor],
        program: &Program,
        inputs: &[HostTensor],
        threads: usize,
    ) -> Result<bool> {
        fit::are_explained(
            self,
            ExactEvaluator::new(program, inputs, self.contract, threads),
            results,
        )
    }
}

/// Shows each node's result to `visit`. A jump that rounding may cross counts as an error of its size.
pub fn observe(
    program: &Program,
    inputs: &[HostTensor],
    contract: Contract,
    threads: usize,
    visit: &mut dyn FnMut(usize, Arc<Estimate>),
) -> Result<()> {
    let conclude = &mut |id, result: &Estimate| visit(id, Arc::new(result.conclusion()));
    ExactEvaluator::new(program, inputs, contract, threads).observe(&mut |_, _| None, conclude)
}
