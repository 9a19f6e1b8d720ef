//! Tests of the code that decides between pass and fail. They have to be quick, since `cargo
//! mutants` runs them for each change that it makes to that code.

mod assert;
#[path = "../support/cases.rs"]
mod cases;
mod coverage;
mod endings;
mod figures;
mod invariants;
mod limits;
mod modules;
mod range;
mod rules;
mod search;
mod stress;
mod sweeps;
mod ties;

use cases::*;
use tensor_parity::prelude::*;

/// A backend that computes its outputs with a closure of the inputs.
struct Kernel<F>(F);

impl<F: Fn(&Inputs) -> Vec<HostTensor>> Backend for Kernel<F> {
    fn run(&self, request: &mut Request<'_>) -> Result<Vec<HostTensor>, Error> {
        Ok((self.0)(request.inputs()))
    }
}
