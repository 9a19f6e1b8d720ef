//! The error that a sound implementation may have in each output, and how a kernel's output measures up to it.
//!
//! `ties` follow each side of a jump that rounding may cross. docs/budget.md explains the method.

pub mod measure;
mod ties;

use crate::graph::Program;
use crate::reference::exact::{Walk, patterns};
use crate::rounding::{Contract, Estimate};
use crate::{HostTensor, Result};
use std::sync::Arc;
use ties::Ties;

/// A program's outputs with their budgets. They do not depend on the number of threads.
pub struct Exact {
    outputs: Arc<[Arc<Estimate>]>,
    contract: Contract,
    ties: Option<Ties>,
    /// Whether a kernel may take another way that is not searched for: an order that it shows, or its sums of blocks.
    has_ways: bool,
}

/// Works out the outputs' budgets.
pub fn run(
    program: &Program,
    inputs: &[HostTensor],
    contract: Contract,
    threads: usize,
) -> Result<Exact> {
    Exact::on(&Walk::new(program, inputs, contract, threads), contract)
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
        if self.ties.is_none() && !self.has_ways {
            return Ok(Arc::clone(&self.outputs));
        }
        let mut walk = Walk::new(program, inputs, self.contract, threads);
        let mut other_way = None;
        let differs = |at: usize| results[at].to_f64_vec() != self.outputs[at].values();
        if walk.shown_outputs().any(differs) {
            walk.shown = results.iter().map(HostTensor::to_f64_vec).collect();
            other_way = Some(Self::on(&walk, self.contract)?);
        }
        let outputs = other_way.as_ref().unwrap_or(self).followed(&walk, results)?;
        if !walk.has_block_sums() || mean_square(&outputs, results) <= 1.0 {
            return Ok(outputs);
        }
        walk.has_unrounded_sums = true;
        let others = Self::on(&walk, self.contract)?.followed(&walk, results)?;
        Ok(if mean_square(&others, results) < mean_square(&outputs, results) {
            others
        } else {
            outputs
        })
    }

    fn on(walk: &Walk<'_>, contract: Contract) -> Result<Self> {
        let (outputs, ties) = Ties::find(walk)?;
        let has_ways = walk.shown_outputs().next().is_some() || walk.has_block_sums();
        Ok(Self { outputs: outputs.into_iter().map(Arc::new).collect(), contract, ties, has_ways })
    }

    fn followed(&self, walk: &Walk<'_>, results: &[HostTensor]) -> Result<Arc<[Arc<Estimate>]>> {
        let Some(ties) = &self.ties else { return Ok(Arc::clone(&self.outputs)) };
        Ok(match ties.follow(walk, &self.outputs, results)? {
            Some(outputs) => outputs.into_iter().map(Arc::new).collect(),
            None => Arc::clone(&self.outputs),
        })
    }
}

/// That of the errors of `results` in deviations, where both are numbers.
fn mean_square(outputs: &[Arc<Estimate>], results: &[HostTensor]) -> f64 {
    let (mut sum, mut count) = (0.0, 1.0f64);
    for (output, result) in outputs.iter().zip(results) {
        for (flat, value) in result.to_f64_vec().into_iter().enumerate() {
            let square = ((value - output.values()[flat]) / output.deviation(flat)).powi(2);
            if square.is_finite() {
                (sum, count) = (sum + square, count + 1.0);
            }
        }
    }
    sum / count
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

/// Whether an output holds the ids of an order. Among ties those have no one reference to be compared with.
pub fn holds_order(program: &Program, output: usize) -> bool {
    patterns::shown_order(program, program.outputs()[output]).is_some()
}
