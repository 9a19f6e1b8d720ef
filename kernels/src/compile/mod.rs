//! The fusing compiler: from a program to a plan of kernels.
//!
//! 1. `lower` writes each operation in a few primitives. `drop_casts`, `one_pass_variance` and
//!    `tf32` change how.
//! 2. `group` decides which primitives share a kernel: `elementwise`, `reduction` and `addmm`.
//! 3. `assemble` turns each group into the kernel IR of `ir`.
//! 4. `horizontal` and `fma` rewrite those kernels.
//! 5. `memory` gives each stored value a buffer, and `verify` checks the result.

mod assemble;
pub(crate) mod codegen;
mod fma;
mod group;
mod horizontal;

pub(crate) mod ir;
mod lower;
mod memory;

mod verify;

pub use crate::primitives::{Pass, Passes};
pub use memory::CompiledPlan;
pub(crate) use memory::{MemorySlot, PlannedTensor};

use crate::Result;
use crate::graph::Program;
use crate::ops::is_arithmetic;

/// Compiles a program.
pub fn plan(program: &Program, passes: Passes) -> Result<CompiledPlan> {
    compile(program, passes, false)
}

/// As [`plan`], with the same kernels, which also store each operation's result as they hold it.
/// Those results follow the program's outputs, as [`CompiledPlan::taps`] lists them.
pub fn plan_with_taps(program: &Program, passes: Passes) -> Result<CompiledPlan> {
    compile(program, passes, true)
}

fn compile(program: &Program, passes: Passes, has_taps: bool) -> Result<CompiledPlan> {
    let graph = lower::lower(program, passes)?;
    let groups = group::group(&graph, passes);
    let tapped = |id: usize| {
        let primitive = &graph.nodes[id];
        let is_computed = is_arithmetic(program.nodes()[primitive.origin].op());
        has_taps && is_computed && primitive.is_result && !graph.only_reshapes(id)
    };
    let mut kernels: Vec<_> =
        groups.iter().map(|group| assemble::kernel(&graph, group, &tapped)).collect();
    if passes.has(Pass::Horizontal) {
        horizontal::merge(&mut kernels);
    }
    if passes.has(Pass::Fma) {
        kernels.iter_mut().flat_map(ir::IrKernel::bodies_mut).for_each(fma::contract);
    }
    let plan = memory::place(&graph, kernels);
    verify::verify(&plan)?;
    Ok(plan)
}
