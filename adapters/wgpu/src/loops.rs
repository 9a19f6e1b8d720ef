//! Instruments a shader to count each thread's loop iterations. Mesa's software adapter silently
//! exits all loops after 65,535 iterations in total, so a correct shader would seem to be wrong.

use crate::reflect::{declared_bindings, functions, reflect};
use crate::shader::{Binding, Dispatch, InitialContents};
use tensor_parity::{DType, Error};
use wgpu::naga::{Block, Statement};

/// The name of the one-word scratch buffer that a thread sets when it comes near 65,535 loop
/// iterations, after which Mesa's software adapter silently exits its loops.
pub(crate) const FLAG: &str = "a flag for long loops";
/// The text that follows the wgpu adapter's name in the report if a thread came near that adapter's
/// limit on loop iterations.
pub(crate) const WARNING: &str = "which ends a thread's loops after 65,535 iterations in total. This shader comes near that, so try a smaller size";
/// The number of loop iterations at which a thread counts as near llvmpipe's limit of 65,535. The
/// margin is needed because threads that run in lockstep share llvmpipe's count, which can thus be
/// ahead of each thread's own.
const NEAR: u32 = 50_000;

/// The highest binding number that WebGPU guarantees.
const MAX_BINDING: usize = 999;

/// True if the wgpu adapter of this name silently exits a thread's loops after 65,535 iterations in
/// total.
pub(crate) fn are_cut_short(adapter: &str) -> bool {
    adapter.contains("llvmpipe")
}

/// A copy of the dispatch whose shader counts each thread's loop iterations, and sets the scratch
/// word [`FLAG`] when they reach [`NEAR`]. Line numbers stay the same.
pub(crate) fn counted(dispatch: &Dispatch) -> Result<Dispatch, Error> {
    let ((module, _), mut counted, mut starts) = (reflect(dispatch)?, dispatch.clone(), vec![]);
    functions(&module).for_each(|function| find_loops(&function.body, &mut starts));
    // No WGSL expression has a brace, so the first one in a loop opens its body.
    let body = |start: usize| Some(start + dispatch.source[start..].find('{')? + 1);
    let mut bodies = Vec::from_iter(starts.into_iter().filter_map(body));
    bodies.sort_unstable();
    bodies.into_iter().rev().for_each(|at| counted.source.insert_str(at, "tensor_parity_count();"));
    // Another entry point may use bindings that this one is not given, so the added flag buffer is
    // bound after all of those.
    let free =
        declared_bindings(&module).map(|at| at + 1).fold(dispatch.bindings.len(), usize::max);
    counted.bindings.resize(free.min(MAX_BINDING), Binding::Bytes(vec![]));
    counted.source += &format!(
        "
        @group(0) @binding({}) var<storage, read_write> tensor_parity_flag: u32;
        var<private> tensor_parity_rounds: u32;
        fn tensor_parity_count() {{ tensor_parity_rounds++; if tensor_parity_rounds == {NEAR} {{ tensor_parity_flag = 1; }} }}",
        counted.bindings.len()
    );
    let start = InitialContents::Zeros;
    counted.bindings.push(Binding::Scratch { name: FLAG.into(), len: 1, dtype: DType::U32, start });
    Ok(counted)
}

/// Adds the source offset of each loop in `block` to `starts`.
fn find_loops(block: &Block, starts: &mut Vec<usize>) {
    for (statement, span) in block.span_iter() {
        let inner = match statement {
            Statement::Loop { body, continuing, .. } => {
                starts.extend(span.to_range().map(|range| range.start));
                vec![body, continuing]
            }
            Statement::Block(inner) => vec![inner],
            Statement::If { accept, reject, .. } => vec![accept, reject],
            Statement::Switch { cases, .. } => cases.iter().map(|case| &case.body).collect(),
            _ => vec![],
        };
        inner.into_iter().for_each(|inner| find_loops(inner, starts));
    }
}
