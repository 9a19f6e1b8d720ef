//! [`Expr`], the handle of a tensor in a graph. The methods for operations are in `ops`, each in
//! its operation's file.

use super::Node;
use super::trace::{Trace, check_size, with_trace};
use crate::ops::{Composite, Op, TensorType};
use crate::{DType, ensure};
use std::panic::Location;

/// A tensor in a graph. Its operations have PyTorch's semantics and broadcast as in NumPy.
///
/// An axis is counted from the front, or from the end if it is negative. A scalar takes the dtype
/// of the tensor that it is combined with, and two dtypes promote as in PyTorch. Elementwise
/// operations whose results have fractions convert integers and masks to `f32`. A scalar that is a
/// whole number counts as an integer, so `mask + 1.0` is `i64`. Arithmetic on fp8 is done in `f32`,
/// or in the other operand's dtype if that is a wider float.
///
/// # Panics
/// If shapes do not fit, a method panics at the caller's line with a message that names them. An
/// `Expr` can only be used while its graph function runs.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Expr {
    /// The id of the graph that is being recorded.
    pub(crate) graph: u64,
    /// The node's index in that graph.
    pub(crate) node: usize,
}

impl Expr {
    /// The size of each axis.
    #[track_caller]
    pub fn shape(self) -> Vec<usize> {
        with_trace(self.graph, |trace| Ok(trace.builder.node(self.node).shape().to_vec()))
    }

    /// The size of one axis.
    #[track_caller]
    pub fn dim(self, axis: isize) -> usize {
        self.shape()[self.axis("dim", axis)]
    }

    /// The type of the elements.
    #[track_caller]
    pub fn dtype(self) -> DType {
        with_trace(self.graph, |trace| Ok(trace.builder.node(self.node).dtype()))
    }

    /// Gives the tensor a name for reports to use, and returns it.
    #[track_caller]
    pub fn named(self, name: &str) -> Self {
        let is_input = matches!(self.definition().op(), Op::Input(_));
        // An input has to keep the name that kernels look it up by, so a copy of it is named.
        let named = if is_input { self.resized(Op::Reshape, self.shape()) } else { self };
        with_trace(self.graph, |trace| {
            trace.builder.name(named.node, name);
            Ok(named)
        })
    }

    /// Lets kernels read this tensor as `inputs[name]`.
    ///
    /// They get its exact value, rounded once to its dtype, and recomputed whenever the `stress`
    /// option changes the inputs. Use it to give a backward kernel the output, the mean or the
    /// log-sum-exp that a correct forward pass would have saved.
    #[track_caller]
    pub fn save_as(self, name: &str) {
        with_trace(self.graph, |trace| {
            let is_taken =
                trace.inputs.contains_key(name) || trace.saved.iter().any(|x| x.0 == name);
            ensure!(!is_taken, "save_as: an input or a saved value is already named {name:?}");
            trace.saved.push((name.to_owned(), trace.builder.clone().finish(&[self.node])));
            Ok(())
        });
    }

    /// Resolves an `axis` that may be negative. If it does not exist, the panic names the operation
    /// `name`.
    #[track_caller]
    pub(crate) fn axis(self, name: &str, axis: isize) -> usize {
        let shape = self.shape();
        match position(axis, shape.len()) {
            Some(position) => position,
            None => panic!("{name}: shape {shape:?} has no axis {axis}"),
        }
    }

    /// The float dtype that the test runs in. It is the dtype of a float result when no operand
    /// decides that.
    #[track_caller]
    pub(crate) fn default_float(self) -> DType {
        with_trace(self.graph, |trace| Ok(trace.dtype))
    }

    /// Adds an operation on this tensor and `others`, whose shape and dtype follow from theirs.
    #[track_caller]
    pub(crate) fn apply(self, op: Op, others: &[Self]) -> Self {
        self.push(op, &[&[self], others].concat(), None)
    }

    /// The node that computes this tensor.
    #[track_caller]
    pub(crate) fn definition(self) -> Node {
        with_trace(self.graph, |trace| Ok(trace.builder.node(self.node).clone()))
    }

    #[track_caller]
    pub(crate) fn result_type(self) -> TensorType {
        TensorType { shape: self.shape(), dtype: self.dtype() }
    }

    /// Runs `build`, and attributes all nodes that it adds to the caller's line, even those added
    /// in closures. Check the operands first, since a panic inside `build` would name neither that
    /// line nor the user's operation.
    #[track_caller]
    pub(crate) fn at_callers_line<T>(self, build: impl FnOnce() -> T) -> T {
        let caller = Location::caller();
        let outer =
            with_trace(self.graph, |trace| Ok(trace.line.replace(trace.line.unwrap_or(caller))));
        let result = build();
        with_trace(self.graph, |trace| Ok(std::mem::replace(&mut trace.line, outer)));
        result
    }

    /// Adds a node which records that this tensor is the result of a higher-level operation
    /// (`composite`) on `operands`, so that a backend may use its own kernel for that. The tensor
    /// must have been computed by that operation's decomposition into simpler ones.
    #[track_caller]
    pub(crate) fn result_of(self, composite: Composite, operands: &[Self]) -> Self {
        self.apply(Op::Composite(composite), operands)
    }

    /// Adds an operation on this tensor, whose result has the given shape and the same dtype.
    #[track_caller]
    pub(crate) fn resized(self, op: Op, shape: Vec<usize>) -> Self {
        self.push(op, &[self], Some((shape, self.dtype())))
    }

    /// Checks an operation and adds it to this tensor's graph. `to` has the result's shape and
    /// dtype, unless they follow from the operands.
    #[track_caller]
    pub(crate) fn push(self, op: Op, operands: &[Self], to: Option<(Vec<usize>, DType)>) -> Self {
        let location = Location::caller();
        let node = with_trace(self.graph, |Trace { builder, line, memory, .. }| {
            let location = line.unwrap_or(location);
            let is_one_graph = operands.iter().all(|x| x.graph == self.graph);
            ensure!(is_one_graph, "{}: the operands belong to different graphs", op.name());
            let operands = operands.iter().map(|x| x.node).collect();
            let node = match to {
                Some(to) => builder.push(op, operands, to, location)?,
                None => builder.apply(op, operands, location)?,
            };
            check_size(builder.node(node).shape(), *memory)?;
            Ok(node)
        });
        Self { node, ..self }
    }
}

/// Resolves an axis that is counted from the end if negative. `None` if it is out of range.
pub(crate) fn position(axis: isize, rank: usize) -> Option<usize> {
    let position = if axis < 0 { rank.checked_add_signed(axis)? } else { axis.unsigned_abs() };
    (position < rank).then_some(position)
}
