//! The fusing compiler, which turns a program into a plan: a list of kernels and their buffers.
//!
//! 1. `lower` decomposes each operation into primitives. The passes `drop_casts`,
//!    `one_pass_variance` and `tf32` change the decomposition.
//! 2. `group` decides which primitives share a kernel, under the passes `elementwise`, `reduction`
//!    and `addmm`.
//! 3. `assemble` turns each group into a kernel in the IR that `ir` defines.
//! 4. The passes `horizontal` and `fma` rewrite those kernels.
//! 5. `memory` gives each stored value a buffer, and `verify` checks the result.
//!
//! `codegen` then writes a plan as C or CUDA source.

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

/// Compiles a program to a list of fused kernels and their buffers, with the optimisations in
/// `passes`.
pub fn plan(program: &Program, passes: Passes) -> Result<CompiledPlan> {
    compile(program, passes, false)
}

/// Like [`plan`], and with the same fusion, but the kernels also write taps. A tap is a copy of an
/// arithmetic operation's result as it is in registers, and serves to diagnose a failure. The taps
/// follow the program's outputs, in the order of [`CompiledPlan::taps`].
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
