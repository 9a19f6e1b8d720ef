//! Records the operations that a graph function performs.
//!
//! An [`Expr`] is `Copy` and has no lifetime, so it cannot point at its graph. It holds the graph's
//! id instead, and each thread keeps a list of the graphs that it is recording.

use super::{Expr, Program, ProgramBuilder};
use crate::ops::{Composite, Op};
use crate::tensor::quant::Quant;
use crate::tensor::{dtype, shape};
use crate::{DType, Error, HostTensor, Result, bail, ensure};
use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::panic::Location;
use std::sync::atomic::{AtomicU64, Ordering};

/// A graph that is being recorded.
pub(crate) struct Trace {
    id: u64,
    /// The float dtype that the test runs in.
    pub dtype: DType,
    /// The bytes of memory that the process may use.
    pub memory: usize,
    pub builder: ProgramBuilder,
    /// The node of each input, by name.
    pub inputs: HashMap<String, usize>,
    /// The positions, among the graph's inputs, of those that are attention masks. The `stress`
    /// option masks whole rows of them.
    pub masks: BTreeSet<usize>,
    /// The name of each value that [`Expr::save_as`] gives to kernels as an extra input, and the
    /// program that computes it.
    pub saved: Vec<(String, Program)>,
    /// While one call by the user adds several nodes: the source line of that call, which all of
    /// those nodes get as their location.
    pub line: Option<&'static Location<'static>>,
}

thread_local! {
    static TRACES: RefCell<Vec<Trace>> = const { RefCell::new(vec![]) };
}

/// Records one graph. The recording ends when this is dropped, which also happens if the graph
/// function panics.
#[derive(Debug)]
pub struct Recorder(u64);

/// What a [`Recorder`] has recorded.
pub struct Recording {
    /// The graph.
    pub program: Program,
    /// The positions, among the graph's inputs, of those that are attention masks. The `stress`
    /// option masks whole rows of them.
    pub masks: BTreeSet<usize>,
    /// The name of each value that [`Expr::save_as`] gives to kernels as an extra input, and the
    /// program that computes it.
    pub saved: Vec<(String, Program)>,
}

impl Recorder {
    /// Starts a graph for a test of this dtype, in a process that may use `memory` bytes.
    pub fn start(dtype: DType, memory: usize) -> Result<Self> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        ensure!(dtype.is_float(), "a graph's dtype must be a float type, not {dtype}");
        ensure!(
            !dtype::is_fp8(dtype),
            "nothing computes in {dtype}; give it to single inputs with `Fill::dtype`"
        );
        let id = NEXT.fetch_add(1, Ordering::Relaxed);
        let (builder, inputs, masks, saved, line) = Default::default();
        let trace = Trace { id, dtype, memory, builder, inputs, masks, saved, line };
        TRACES.with_borrow_mut(|traces| traces.push(trace));
        Ok(Self(id))
    }

    /// Adds the next input, with the shape and the dtype of `values`.
    #[track_caller]
    pub fn input(&self, name: &str, values: &HostTensor) -> Expr {
        let location = Location::caller();
        let node = with_trace(self.0, |Trace { builder, inputs, saved, .. }| {
            if let Some(first) = inputs.get(name).map(|&node| builder.node(node).location()) {
                bail!("two inputs are named {name:?}: at {first} and at {location}");
            }
            ensure!(saved.iter().all(|x| x.0 != name), "a saved value is already named {name:?}");
            let result = (values.shape().to_vec(), values.dtype());
            let node = builder.push(Op::Input(inputs.len()), vec![], result, location)?;
            builder.name(node, name);
            inputs.insert(name.to_owned(), node);
            Ok(node)
        });
        Expr { graph: self.0, node }
    }

    /// Declares that the input `values` holds what the input `blocks` decodes to in the format
    /// `quant`.
    #[track_caller]
    pub fn unpacked(&self, values: Expr, blocks: Expr, quant: Quant) -> Expr {
        values.result_of(Composite::Quantized(quant), &[blocks])
    }

    /// Adds a tensor of the `i64` numbers `0..len` to the graph.
    #[track_caller]
    pub fn arange(&self, len: usize) -> Expr {
        Expr { graph: self.0, node: 0 }.positions(len, 0)
    }

    /// Adds a tensor in which every element is `value`, rounded to `dtype`.
    #[track_caller]
    pub fn full(&self, shape: &[usize], value: f64, dtype: DType) -> Expr {
        Expr { graph: self.0, node: 0 }.rounded(value.into(), dtype).broadcast_as(shape)
    }

    /// The input with this name, if there is one.
    pub fn input_named(&self, name: &str) -> Option<Expr> {
        let node = with_trace(self.0, |trace| Ok(trace.inputs.get(name).copied()))?;
        Some(Expr { graph: self.0, node })
    }

    /// Sets the `file:line` of imported code that the next nodes get.
    pub fn import_from(&self, line: Option<&str>) {
        with_trace(self.0, |trace| {
            Ok(std::mem::replace(&mut trace.builder.imported_from, line.map(Into::into)))
        });
    }

    /// The graph that has been recorded so far, with these outputs.
    pub fn recording(&self, outputs: &[Expr]) -> Result<Recording> {
        ensure!(!outputs.is_empty(), "the graph function returned no output");
        let is_this_graph = outputs.iter().all(|output| output.graph == self.0);
        ensure!(is_this_graph, "the graph function returned an `Expr` of another graph");
        let outputs = Vec::from_iter(outputs.iter().map(|output| output.node));
        Ok(with_trace(self.0, |Trace { builder, masks, saved, .. }| {
            let program = builder.clone().finish(&outputs);
            Ok(Recording { program, masks: masks.clone(), saved: saved.clone() })
        }))
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        TRACES.with_borrow_mut(|traces| traces.retain(|trace| trace.id != self.0));
    }
}

/// Whether `a` and `b` are the same node of the same graph.
pub fn is_same(a: Expr, b: Expr) -> bool {
    (a.graph, a.node) == (b.graph, b.node)
}

/// The position of `x` among its graph's inputs, if it is an input.
pub fn input_position(x: Expr) -> Option<usize> {
    if let Op::Input(position) = *x.definition().op() { Some(position) } else { None }
}

/// Runs `work` on the graph with this `id`, which this thread must be recording. An error becomes a
/// panic at the user's line.
#[track_caller]
pub(crate) fn with_trace<T>(id: u64, work: impl FnOnce(&mut Trace) -> Result<T>) -> T {
    let result = TRACES.with_borrow_mut(|traces| match traces.iter_mut().rfind(|trace| trace.id == id) {
        Some(trace) => work(trace),
        None => Err(Error::new("an `Expr` or `Graph` can only be used inside its own graph function, on that thread")),
    });
    match result {
        Ok(value) => value,
        Err(error) => panic!("{error}"),
    }
}

/// The number of elements of `shape`. Fails if judging such a tensor would need more than `memory`
/// bytes, so that it is rejected before anything is allocated.
pub fn check_size(shape: &[usize], memory: usize) -> Result<usize> {
    /// The memory that judging one element needs: its f64 reference value, the standard deviation
    /// of its error, and some simulated errors.
    const BYTES_PER_ELEMENT: usize = 16;
    const GIB: f64 = (1u64 << 30) as f64;
    let count = shape::checked_count(shape)?;
    let needed = count * BYTES_PER_ELEMENT;
    ensure!(
        needed <= memory,
        "judging shape {shape:?} takes over {:.1} GiB of memory, and this process may use {:.1}",
        needed as f64 / GIB,
        memory as f64 / GIB
    );
    Ok(count)
}
