//! The error that a sound implementation may have in each output, and how a kernel's output measures up to it.
//!
//! `ties` follow each side of a jump that rounding may cross. docs/budget.md explains the method.

pub mod measure;
mod ties;

use crate::graph::Program;
use crate::reference::exact::Walk;
use crate::rounding::{Contract, Estimate};
use crate::{HostTensor, Result};
use std::sync::Arc;
use ties::Ties;

/// A program's outputs with their budgets. They do not depend on the number of threads.
pub struct Exact {
    outputs: Arc<[Arc<Estimate>]>,
    contract: Contract,
    ties: Option<Ties>,
}

/// Works out the outputs' budgets.
pub fn run(
    program: &Program,
    inputs: &[HostTensor],
    contract: Contract,
    threads: usize,
) -> Result<Exact> {
    let (outputs, ties) = Ties::find(&Walk::new(program, inputs, contract, threads))?;
    Ok(Exact { outputs: outputs.into_iter().map(Arc::new).collect(), contract, ties })
}

impl Exact {
    /// The outputs, with each tie on exact's own side.
    pub fn outputs(&self) -> &Arc<[Arc<Estimate>]> {
        &self.outputs
    }

    /// Whether rounding may cross a jump anywhere.
    pub fn has_ties(&self) -> bool {
        self.ties.is_some()
    }

    /// The outputs with each tie on the side that a kernel's `results` have taken. The program and the
    /// inputs are those that this was made from.
    pub fn outputs_for(
        &self,
        results: &[HostTensor],
        program: &Program,
        inputs: &[HostTensor],
        threads: usize,
    ) -> Result<Arc<[Arc<Estimate>]>> {
        let Some(ties) = &self.ties else { return Ok(Arc::clone(&self.outputs)) };
        let walk = Walk::new(program, inputs, self.contract, threads);
        Ok(match ties.follow(&walk, &self.outputs, results)? {
            Some(outputs) => outputs.into_iter().map(Arc::new).collect(),
            None => Arc::clone(&self.outputs),
        })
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
    Walk::new(program, inputs, contract, threads).observe(visit)
}
