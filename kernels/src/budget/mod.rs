//! The graph in `f64`, with the error that a sound implementation may have in each element.
//!
//! [`rules`] say how each operation may round. [`samples`] carry random errors of those sizes
//! through the graph, where they add up or cancel as real ones do. [`ties`] follow each side of a
//! jump that rounding may cross. docs/budget.md explains all three.

mod estimate;
pub mod limits;
pub mod measure;
mod plan;
mod precision;
mod rules;
mod samples;
mod ties;
mod walk;

pub use estimate::{Alternative, Estimate};
pub use precision::{Contract, Subnormals};

use crate::graph::Program;
use crate::{HostTensor, Result};
use std::sync::Arc;
use walk::Walk;

/// How many deviations an error can reach, when asking whether it may cross a jump or a pole.
const REACH: f64 = 6.0;

/// The program's outputs. They do not depend on the number of threads.
pub fn run(
    program: &Program,
    inputs: &[HostTensor],
    contract: Contract,
    threads: usize,
) -> Result<Vec<Arc<Estimate>>> {
    let walk = Walk::new(program, inputs, contract, threads);
    Ok(ties::explore(program, |choose| walk.outputs(choose))?.into_iter().map(Arc::new).collect())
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
