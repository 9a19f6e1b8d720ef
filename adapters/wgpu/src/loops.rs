//! Counting a thread's rounds through loops. Mesa's software adapter ends all loops after 65,535 of them, and says
//! nothing, so a sound shader would seem to be wrong.

use crate::reflect::reflect;
use crate::shader::{Binding, Dispatch, InitialContents};
use tensor_parity::{DType, Error};
use wgpu::naga::{Block, Statement};

/// The scratch word that is set when a thread comes near that limit.
pub(crate) const FLAG: &str = "a flag for long loops";
pub(crate) const WARNING: &str = "which ends a thread's loops after 65,535 rounds in all. This shader comes near that, so try a smaller size";
/// Threads that run together share the adapter's count, so it may be ahead of each one's own.
const NEAR: u32 = 50_000;

/// The last that WebGPU promises.
const MAX_BINDING: usize = 999;

pub(crate) fn are_cut_short(adapter: &str) -> bool {
    adapter.contains("llvmpipe")
}

/// The same dispatch, which also sets the flag. Its lines keep their numbers.
pub(crate) fn counted(dispatch: &Dispatch) -> Result<Dispatch, Error> {
    let ((module, _), mut counted, mut starts) = (reflect(dispatch)?, dispatch.clone(), vec![]);
    let functions = module
        .functions
        .iter()
        .map(|(_, function)| function)
        .chain(module.entry_points.iter().map(|point| &point.function));
    functions.for_each(|function| find(&function.body, &mut starts));
    // No expression has a brace, so the first is the body's.
    let mut bodies = Vec::from_iter(
        starts
            .into_iter()
            .filter_map(|start| Some(start + dispatch.source[start..].find('{')? + 1)),
    );
    bodies.sort_unstable();
    bodies.into_iter().rev().for_each(|at| counted.source.insert_str(at, "tensor_parity_count();"));
    // Another entry point may use bindings that this one is not given.
    let declared = module
        .global_variables
        .iter()
        .filter_map(|(_, global)| global.binding)
        .filter(|place| place.group == 0);
    let free =
        declared.map(|place| place.binding as usize + 1).fold(dispatch.bindings.len(), usize::max);
    counted.bindings.resize(free.min(MAX_BINDING), Binding::Bytes(vec![]));
    counted.source += &format!(
        "
        @group(0) @binding({}) var<storage, read_write> tensor_parity_flag: u32;
        var<private> tensor_parity_rounds: u32;
        fn tensor_parity_count() {{ tensor_parity_rounds++; if tensor_parity_rounds == {NEAR} {{ tensor_parity_flag = 1; }} }}",
        counted.bindings.len()
    );
    counted.bindings.push(Binding::Scratch {
        name: FLAG.into(),
        len: 1,
        dtype: DType::U32,
        start: InitialContents::Zeros,
    });
    Ok(counted)
}

/// Adds the place in the source of each loop in a block.
fn find(block: &Block, starts: &mut Vec<usize>) {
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
        inner.into_iter().for_each(|inner| find(inner, starts));
    }
}
