//! The fusing compiler: from a program to a plan of kernels.
//!
//! 1. `lower` writes each operation in a few primitives. `drop_casts`, `one_pass_variance` and
//!    `tf32` change how.
//! 2. `group` decides which primitives share a kernel: `elementwise`, `reduction` and `addmm`.
//! 3. `assemble` turns each group into the kernel IR of `ir`.
//! 4. `horizontal` and `fma` rewrite those kernels.
//! 5. `memory` gives each stored value a buffer, and `verify` checks the result.

mod assemble;
mod fma;
mod group;
mod horizontal;
pub(crate) mod index;
pub(crate) mod ir;
mod lower;
mod memory;
mod passes;
mod primitive;
mod verify;

pub use memory::Plan;
pub(crate) use memory::{Slot, Tensor};
pub use passes::{Pass, Passes};

use crate::graph::{Op, Program};
use crate::{Result, bail};

/// Compiles a program.
pub fn plan(program: &Program, passes: Passes) -> Result<Plan> {
    compile(program, passes, false)
}

/// As [`plan`], with the same kernels, which also store each operation's result as they hold it.
/// Those results follow the program's outputs, as [`Plan::taps`] lists them.
pub fn plan_with_taps(program: &Program, passes: Passes) -> Result<Plan> {
    compile(program, passes, true)
}

fn compile(program: &Program, passes: Passes, has_taps: bool) -> Result<Plan> {
    if let Some(node) = program.nodes().iter().find(|node| matches!(node.op(), Op::Custom(_))) {
        let (name, place) = (node.name().unwrap_or_default(), node.location());
        bail!(
            "`{name}` ({place}) is a closure, which cannot be compiled: give the test `variants(eager)`"
        );
    }
    let graph = lower::lower(program, passes);
    let groups = group::group(&graph, passes);
    let tapped = |id: usize| {
        let primitive = &graph.nodes[id];
        let is_computed = crate::graph::is_arithmetic(program.nodes()[primitive.origin].op());
        has_taps && is_computed && primitive.is_result && !graph.only_reshapes(id)
    };
    let mut kernels: Vec<_> =
        groups.iter().map(|group| assemble::kernel(&graph, group, &tapped)).collect();
    if passes.has(Pass::Horizontal) {
        horizontal::merge(&mut kernels);
    }
    if passes.has(Pass::Fma) {
        kernels.iter_mut().flat_map(ir::Kernel::bodies_mut).for_each(fma::contract);
    }
    let plan = memory::place(&graph, kernels);
    verify::verify(&plan)?;
    Ok(plan)
}
