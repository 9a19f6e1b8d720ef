//! The trait [`Operation`], which every operation implements, and the arguments of its methods.

use super::TensorType;
use super::fault::{Fault, FaultSite, FaultyStep};
use super::reads::Dependencies;
use super::sources::ScalarRelations;
use super::typing::TypeCheck;
use crate::graph::Expr;
use crate::primitives::PrimitiveGraph;
use crate::rounding::identity::Selections;
use crate::rounding::{Estimate, NodePrecision};
use crate::tensor::dtype;
use crate::tensor::float::MAX_INTEGER;
use crate::tensor::movement::Shaped;
use crate::tensor::real::Real;
use crate::{DType, HostTensor, Result, ensure};
use std::cell::OnceCell;
use std::sync::Arc;

/// Everything that the library needs to know about one operation.
///
/// A test walks its graph for several tasks, and each task calls a method on every node:
///
/// | Task | Method | Required |
/// |---|---|---|
/// | Naming and classifying the node | [`info`](Self::info) | yes |
/// | Building the graph | [`result_type`](Self::result_type) | yes |
/// | Tracing elements back to operands | [`dependencies`](Self::dependencies) | yes |
/// | The eager reference | [`eager`](Self::eager) | yes |
/// | The f64 reference and its error budget | [`rounding`](Self::rounding) | yes |
/// | Compiling fused kernels | [`lower`](Self::lower) | yes |
/// | Ruling out poles | [`lower_bound`](Self::lower_bound) | no |
/// | The backward pass | [`gradient`](Self::gradient) | no |
/// | Naming a failure's cause | [`faults`](Self::faults), [`with_fault`](Self::with_fault) | no |
/// | Predicting cost and overflow | [`sums`](Self::sums) | no |
///
/// The required methods have no default that would be safe, so the compiler lists those that a new
/// operation lacks. A parameter named `to` is the type or shape of the result, and `slot` is an
/// operand's index.
///
/// # Adding an operation
///
/// 1. Add a variant to [`Op`](super::Op), and map it to your type in `Op::operation`.
/// 2. Create a file in the family's folder, and import `crate::ops::prelude::*` there.
/// 3. In that file, add a `#[track_caller]` method to [`Expr`] that creates the node.
/// 4. Implement this trait.
///
/// `sources/arange.rs` is the shortest example, and `elementwise/unary.rs` has gradients and faults
/// too. An operation that only moves elements implements the smaller
/// [`ViewOperation`](super::moves::ViewOperation) instead. One that can be written with existing
/// operations only needs an `Expr` method and a variant of [`Composite`](super::Composite).
pub(crate) trait Operation {
    /// The operation's name and its classification.
    fn info(&self) -> OpInfo;

    /// The shape rule: checks the operands' number, shapes and dtypes, and returns the result's
    /// type.
    ///
    /// An error becomes a panic at the user's line, with the operation's name in front of the
    /// message. The methods below may assume that the operands have passed this check.
    fn result_type(&self, typing: &TypeCheck<'_>) -> Result<TensorType>;

    /// Describes which operand elements each element of the result is computed from.
    ///
    /// Most operations return [`ReadsAligned`](super::reads::ReadsAligned) if they are elementwise,
    /// or [`ReadsAlongAxis`](super::reads::ReadsAlongAxis) if they work on whole rows.
    fn dependencies(&self, to: &TensorType) -> Box<dyn Dependencies + '_>;

    /// Computes the result as an unfused framework would: in the working type (f32, or f64 for f64
    /// and integer tensors), and then rounded to the result's dtype. The macro `computed!` does
    /// those conversions.
    ///
    /// This must share no arithmetic with [`lower`](Self::lower), so that no bug can be common to
    /// the reference and the kernel under test. Return an error for invalid values, such as an
    /// index out of range.
    fn eager(&self, call: &EagerStep<'_>) -> Result<HostTensor>;

    /// The rounding rule: computes the exact result in f64, and for each element the standard
    /// deviation of the error that a correct kernel may have.
    ///
    /// The rule has to propagate the errors of `operands`, and add the roundings that any
    /// reasonable implementation may make. If it allows too little, correct kernels fail. If it
    /// allows too much, bugs pass. An elementwise operation gives `pointwise!` a
    /// [`LocalError`](crate::rounding::local::LocalError) for one element, and one that moves
    /// elements calls [`Estimate::rearranged`]. [`crate::rounding`] explains the model.
    fn rounding(&self, step: &ExactStep<'_>, operands: Vec<Arc<Estimate>>) -> Result<Estimate>;

    /// A value that no element of the result falls below in a correct kernel, however it rounds.
    ///
    /// Later operations use it to rule out poles: `rsqrt(x * x + eps)` stays away from its pole at
    /// zero, however large the error of `x` is. The default `None` is always safe, but the budget
    /// may then have to accept any value for more elements.
    fn lower_bound(&self, _operands: &[Arc<Estimate>], _to: &TensorType) -> Option<f64> {
        None
    }

    /// Decomposes the operation into primitives, the simple steps that the fusing compiler works
    /// on.
    ///
    /// Adds them to `g`, and returns the id of the one that holds the result. `operands` has the
    /// ids of the operands' primitives. Except for an input, this is never called for an empty
    /// result. Return an error if the operation cannot be compiled.
    fn lower(&self, g: &mut PrimitiveGraph, operands: &[usize], to: &TensorType) -> Result<usize>;

    /// Adds the nodes that compute the gradient of the operand `step.x`, and returns that gradient.
    /// It must have the operand's shape, and the caller converts it to the operand's dtype.
    ///
    /// Write it in the steps that a real backward kernel takes, since their roundings make up its
    /// error budget. With the default, `grad` panics and says that the operation has no gradient.
    fn gradient(&self, _step: &GradientStep<'_>) -> Option<Expr> {
        None
    }

    /// The bugs that kernels are known to have in this operation. After a test fails, each one is
    /// simulated, and the report names it as the cause of the failure if it reproduces the kernel's
    /// output.
    fn faults(&self, _site: FaultSite<'_>) -> Vec<Fault> {
        vec![]
    }

    /// Computes the result that a kernel with one of the [`faults`](Self::faults) gives, in
    /// row-major order. Returns `None` if the fault changes nothing.
    ///
    /// This is not called for faults that only alter the operands or the result, such as
    /// [`Fault::Scale`]. Those are simulated in the same way for all operations.
    fn with_fault(&self, _step: &FaultyStep<'_>) -> Option<Vec<f64>> {
        None
    }

    /// The kind and number of terms that each element of the result sums, given the operands'
    /// shapes, or `None` if the operation sums nothing. This serves to estimate the cost of a run,
    /// and to tell whether the inputs that the `stress` option generates may overflow a sum.
    fn sums(&self, _shapes: &[&[usize]]) -> Option<Sums> {
        None
    }
}

/// The kind of terms that an operation sums for each element of its result, and their number.
#[derive(Clone, Copy)]
pub enum Sums {
    /// Elements of the operands.
    OfElements(usize),
    /// Squares of the first operand's elements.
    OfSquares(usize),
    /// Products of elements of the first two operands.
    OfProducts(usize),
}

/// The arguments of [`Operation::gradient`], which is called once for each operand that needs a
/// gradient.
pub(crate) struct GradientStep<'a> {
    /// All of the node's operands.
    pub operands: &'a [Expr],
    /// The index of `x` in `operands`.
    pub slot: usize,
    /// The operand whose gradient is wanted.
    pub x: Expr,
    /// The node's result.
    pub y: Expr,
    /// The gradient of `y`.
    pub dy: Expr,
    /// A cache that the `gradient` calls for one node's operands share. An operation that computes
    /// all of its operands' gradients at once keeps them here.
    pub shared: &'a OnceCell<Vec<Expr>>,
}

/// An operation's name and classification.
pub(crate) struct OpInfo {
    /// The name of the `Expr` method that creates the operation. Reports and errors use it.
    pub name: &'static str,
    pub class: OpClass,
    pub singularity: Singularity,
}

/// The kind of work that an operation does on elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OpClass {
    /// An input of the graph, which is already stored in its dtype.
    Input,
    /// A constant that is part of the graph.
    Constant,
    /// Copies elements without changing them.
    Move,
    /// Converts each element to another dtype.
    Conversion,
    /// Computes each element from one element of each operand.
    Elementwise,
    /// Computes each element from many, as a sum does. Their errors may add up or cancel.
    Combination,
}

/// The kind of point at which a small error in an operand may cause a large one in the result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Singularity {
    /// The operation has no such point.
    Smooth,
    /// A pole, as in `1 / x`.
    Pole,
    /// A discontinuity, as in `floor` or a comparison. The rounding rule may report ties: elements
    /// so near it that rounding may go either way.
    Jump,
    /// A discontinuity in the order of elements, as in `argmax`: rounding may change which of two
    /// close values is the larger, and so which index is returned.
    Choice,
}

/// The arguments of [`Operation::eager`].
pub(crate) struct EagerStep<'a> {
    pub operands: &'a [&'a HostTensor],
    /// The type of the result.
    pub out: &'a TensorType,
    /// The graph's inputs.
    pub inputs: &'a [HostTensor],
}

/// Computes the result of an [`EagerStep`] from an expression that returns its elements, as in
/// `computed!(call, |x| f(x[0]))`. The expression is compiled for both f32 and f64. It gets each
/// operand as `(elements, shape)` in the working type, and its result is rounded to the node's
/// dtype.
macro_rules! computed {
    ($call:expr, |$operands:ident| $elements:expr) => {
        match $call.is_f64() {
            true => $call.compute::<f64>(|$operands| $elements),
            false => $call.compute::<f32>(|$operands| $elements),
        }
    };
}
pub(crate) use computed;

impl EagerStep<'_> {
    /// Whether the operation is computed in `f64` and not in `f32`.
    pub fn is_f64(&self) -> bool {
        [self.out.dtype, self.operands[0].dtype()].map(dtype::working).contains(&DType::F64)
    }

    /// Converts the operands to `T`, calls `elements` on them, and rounds the values that it
    /// returns to the result's dtype.
    pub fn compute<T: Real>(
        &self,
        elements: impl FnOnce(&[Shaped<'_, T>]) -> Vec<T>,
    ) -> Result<HostTensor> {
        let values: Vec<_> = self.operands.iter().map(|tensor| T::read(tensor)).collect();
        let shapes = self.operands.iter().map(|tensor| tensor.shape());
        let operands: Vec<_> = values.iter().map(|values| &values[..]).zip(shapes).collect();
        let out = elements(&operands);
        let is_inexact = |x: &T| x.to_f64().abs() > MAX_INTEGER;
        ensure!(
            !(dtype::is_integer(self.out.dtype) && out.iter().any(is_inexact)),
            "it gives an integer beyond 2^53, which a graph cannot compute with exactly"
        );
        Ok(T::write(out, &self.out.shape, self.out.dtype))
    }
}

type RankChooser<'a> = dyn Fn(usize, &[usize], usize) -> Option<usize> + 'a;

/// The arguments of [`Operation::rounding`], which computes a node's f64 reference and its allowed
/// error. Most operations only need `out` and `precision`.
pub(crate) struct ExactStep<'a> {
    /// The type of the result.
    pub out: &'a TensorType,
    /// How a correct kernel may round in this node.
    pub precision: &'a NodePrecision,
    /// Facts about the nodes around this one that change how a kernel may round here.
    pub context: &'a GraphContext,
    /// The graph's inputs.
    pub inputs: &'a [HostTensor],
    /// Gives each scalar constant of the graph its rounding error. It is shared by all nodes, since
    /// the errors of scalars such as `beta` and `1 - beta` are related.
    pub scalars: &'a ScalarRelations,
    /// Picks which outcome (branch) this run takes at a tie, a value that rounding may send either
    /// way. It is for operations whose ties depend on one another, such as a sort. The arguments
    /// are a number that identifies the tie within the node, the result elements that it affects,
    /// and its number of branches. Returns the branch's index, or `None` if there are too many ties
    /// to try their branches.
    pub choose: &'a RankChooser<'a>,
    /// For an operation that returns indices, such as `argmax`: the index that the kernel is known
    /// to have chosen for each element. Empty if none is known.
    pub observed: &'a [Option<f64>],
    /// The maxima, minima and sorted values so far in this run for which rounding could have
    /// selected another element. A comparison such as `x >= max(x)` looks them up to keep its
    /// outcomes consistent.
    pub selections: &'a Selections,
    /// Present if this run of the f64 reference assumes a particular choice of the intermediate
    /// values that the kernel stores in 16 bits. Takes the number of a step inside the operation
    /// and that step's result, and returns the value that the next step reads, rounded or not.
    pub inner_store: Option<&'a dyn Fn(usize, Estimate) -> Arc<Estimate>>,
}

/// The facts about the surrounding nodes that change which rounding errors a kernel may make in an
/// operation.
#[derive(Clone, Default)]
pub(crate) struct GraphContext {
    /// Several operations read the result, and it derives from a matrix product. Such a product can
    /// be far larger than its operands, so a kernel may recompute it for each reader.
    pub is_recomputed: bool,
    /// A comparison reads the result, or a copy of it. A maximum, minimum or sort then records the
    /// elements that rounding could select instead, for that comparison to use.
    pub is_compared: bool,
    /// The result is the divisor of a division, so a kernel may multiply by its rounded reciprocal
    /// instead.
    pub is_divisor: bool,
    /// Both operands are views of the same tensor, so a subtraction may take an element from
    /// itself, which cancels its error.
    pub has_one_source: bool,
    /// The operation is the sum in `sum(w * (l @ r))`, which a kernel may exchange with the sum
    /// inside the matrix product. The rule then gets `w`, `l` and `r` as three extra operands.
    pub is_exchangeable: bool,
}

/// Converts the operands of [`Operation::rounding`] to an array, for patterns such as
/// `let [a, b] = array(operands)`.
pub(crate) fn array<const N: usize>(operands: Vec<Arc<Estimate>>) -> [Arc<Estimate>; N] {
    operands.try_into().ok().expect("the graph checked the number of operands")
}
