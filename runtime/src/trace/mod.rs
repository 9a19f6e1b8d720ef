//! Turning a graph function into a program.
//!
//! An [`Expr`] is `Copy` and has no lifetime, so it cannot point at its graph. It holds the graph's
//! number instead, and the graphs that are being traced stand in a list of the thread's own.

mod attention;
mod bitwise;
mod blocks;
mod custom;
mod elementwise;
mod expr;
mod fill;
mod gradient;
mod graph;
pub(crate) mod imported;
mod indexing;
pub(crate) mod inputs;
mod integer_products;
mod layers;
mod movement;
mod outputs;
mod powers;
mod reduce;
pub(crate) mod saved;
mod scales;
mod windows;

pub use attention::Attention;
pub use elementwise::Operand;
pub use expr::Expr;
pub use fill::Fill;
pub use graph::Graph;
pub use outputs::GraphOutputs;
pub(crate) use outputs::collections_of_outputs;
pub use windows::{Conv, Pool, Sides};

use crate::Inputs;
use std::cell::RefCell;
use std::panic::Location;
use std::sync::atomic::{AtomicU64, Ordering};
use tensor_parity_kernels::graph::{Program, ProgramBuilder};
use tensor_parity_kernels::tensor::dtype;
use tensor_parity_kernels::{DType, Error, Result, ensure};

/// An input's element that was finite until it was converted to the input's dtype.
#[derive(Clone, Copy)]
pub(crate) struct Overflowed {
    pub input: usize,
    pub flat: usize,
    pub from: f64,
}

/// What a graph function made.
pub(crate) struct Traced {
    pub program: Program,
    pub inputs: Inputs,
    pub overflowed: Vec<Overflowed>,
}

struct Trace {
    id: u64,
    dtype: DType,
    builder: ProgramBuilder,
    inputs: Inputs,
    /// The node of each input, in ascending order.
    input_nodes: Vec<usize>,
    overflowed: Vec<Overflowed>,
    imported: Vec<imported::Imported>,
    /// The user's line, while an operation is being spelled out.
    line: Option<&'static Location<'static>>,
}

thread_local! {
    static TRACES: RefCell<Vec<Trace>> = const { RefCell::new(vec![]) };
}

/// Ends a trace, also when its graph function panics.
struct Open(u64);

impl Drop for Open {
    fn drop(&mut self) {
        TRACES.with_borrow_mut(|traces| traces.retain(|trace| trace.id != self.0));
    }
}

/// Runs a graph function.
pub(crate) fn trace(
    dtype: DType,
    seed: u64,
    function: impl FnOnce(&Graph) -> Result<Vec<Expr>>,
) -> Result<Traced> {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    ensure!(dtype.is_float(), "a graph's dtype must be a float type, not {dtype}");
    ensure!(
        !dtype::is_fp8(dtype),
        "nothing computes in {dtype}; give it to single inputs with `Fill::dtype`"
    );
    let open = Open(NEXT.fetch_add(1, Ordering::Relaxed));
    let (builder, inputs) = (ProgramBuilder::default(), Inputs::default());
    let fresh = Trace {
        id: open.0,
        dtype,
        builder,
        inputs,
        input_nodes: vec![],
        overflowed: vec![],
        imported: vec![],
        line: None,
    };
    TRACES.with_borrow_mut(|traces| traces.push(fresh));
    let outputs = function(&Graph::new(open.0, dtype, seed))?;
    ensure!(!outputs.is_empty(), "the graph function returned no output");
    ensure!(
        outputs.iter().all(|output| output.graph == open.0),
        "the graph function returned an `Expr` of another graph"
    );
    let Trace { builder, mut inputs, overflowed, imported, .. } =
        TRACES.with_borrow_mut(Vec::pop).expect("inner traces have ended");
    let outputs = Vec::from_iter(outputs.iter().map(|output| output.node));
    inputs.imported = imported.into_iter().find_map(|model| model.with_outputs(&outputs));
    let program = builder.finish(&outputs);
    Ok(Traced { inputs: inputs.for_program(&program), program, overflowed })
}

/// Works on an open trace. An error becomes a panic at the user's line.
#[track_caller]
fn with_trace<T>(id: u64, work: impl FnOnce(&mut Trace) -> Result<T>) -> T {
    let result = TRACES.with_borrow_mut(|traces| match traces.iter_mut().rfind(|trace| trace.id == id) {
        Some(trace) => work(trace),
        None => Err(Error::new("an `Expr` or `Graph` can only be used inside its own graph function, on that thread")),
    });
    match result {
        Ok(value) => value,
        Err(error) => panic!("{error}"),
    }
}

/// Refuses a tensor that could not be judged in this process's memory, before any is allocated.
pub(crate) fn check_size(shape: &[usize]) -> Result<usize> {
    /// An exact value, its deviation and some samples of its error.
    const BYTES_PER_ELEMENT: usize = 16;
    const GIB: f64 = (1u64 << 30) as f64;
    let count = tensor_parity_kernels::tensor::shape::checked_count(shape)?;
    let (needed, memory) =
        (count * BYTES_PER_ELEMENT, crate::host::memory::limit().unwrap_or(usize::MAX));
    ensure!(
        needed <= memory,
        "judging shape {shape:?} takes over {:.1} GiB of memory, and this process may use {:.1}",
        needed as f64 / GIB,
        memory as f64 / GIB
    );
    Ok(count)
}
