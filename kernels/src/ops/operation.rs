//! The trait that every operation implements.
//!
//! The methods that a verdict depends on have no default, so the compiler names those that a new
//! operation lacks.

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

pub(crate) trait Operation {
    fn about(&self) -> OpInfo;

    /// The shape rule: the type of the result, or what is wrong with the operands. The other methods are only
    /// asked about operands that passed it.
    fn result(&self, typing: &TypeCheck<'_>) -> Result<TensorType>;

    /// Which elements a result of this type is computed from.
    fn reads(&self, to: &TensorType) -> Box<dyn Dependencies + '_>;

    /// Eager's result. It shares no arithmetic with [`lower`](Self::lower).
    fn value(&self, call: &EagerStep<'_>) -> Result<HostTensor>;

    /// The exact result, with the errors that a sound implementation may have.
    fn rounding(&self, step: &ExactStep<'_>, operands: Vec<Arc<Estimate>>) -> Result<Estimate>;

    /// A bound from below that holds under any rounding, so that `sqrt(x * x + eps)` is not taken to be near a
    /// pole however uncertain `x` is. `None` is always safe.
    fn floor(&self, _operands: &[Arc<Estimate>], _to: &TensorType) -> Option<f64> {
        None
    }

    /// Writes it in primitives, and returns the one that is its result. That has at least one element.
    fn lower(&self, g: &mut PrimitiveGraph, operands: &[usize], to: &TensorType) -> Result<usize>;

    /// Adds the gradient of one operand to the graph. With the default, `grad` panics with the
    /// message that this operation has no gradient.
    fn gradient(&self, _step: &GradientStep<'_>) -> Option<Expr> {
        None
    }

    /// The mistakes that kernels are known to make in this operation. A report's search for a cause
    /// tries each of them.
    fn faults(&self, _site: FaultSite<'_>) -> Vec<Fault> {
        vec![]
    }

    /// The result under one of [`faults`](Self::faults), or `None` if it stays the same. Faults that
    /// only change the operands or the result, such as [`Fault::Scale`], do not get here.
    fn with_fault(&self, _step: &FaultyStep<'_>) -> Option<Vec<f64>> {
        None
    }

    /// What each element of the result adds up, given the operands' shapes. It is used to estimate
    /// the cost of a run, and to tell whether `stress` may overflow a sum.
    fn sums(&self, _shapes: &[&[usize]]) -> Option<Sums> {
        None
    }
}

/// The terms that an operation adds up for each element of its result, with their number.
#[derive(Clone, Copy)]
pub enum Sums {
    /// Elements of the operands.
    OfElements(usize),
    /// Squares of the first operand's elements.
    OfSquares(usize),
    /// Products of elements of the first two operands.
    OfProducts(usize),
}

/// The gradient of one operand of one node, as it is asked for in the backward pass.
pub(crate) struct GradientStep<'a> {
    pub operands: &'a [Expr],
    /// The position of `x` in `operands`.
    pub slot: usize,
    /// The operand whose gradient is wanted.
    pub x: Expr,
    /// The node's result.
    pub y: Expr,
    /// The gradient of `y`.
    pub dy: Expr,
    /// The gradients of all operands, for a rule that computes them together.
    pub shared: &'a OnceCell<Vec<Expr>>,
}

pub(crate) struct OpInfo {
    /// That of the `Expr` method which makes it.
    pub name: &'static str,
    pub class: OpClass,
    pub edge: Singularity,
}

/// What an operation does with elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OpClass {
    /// It is an input of the graph, which is stored in its dtype.
    Input,
    /// It is a number that the graph itself has.
    Constant,
    /// It copies elements.
    Move,
    /// It gives each element another dtype.
    Conversion,
    /// It computes each element from one of each operand.
    Elementwise,
    /// It computes an element from many, whose errors may add up or cancel.
    Combination,
}

/// Where a small error in an operand may make a large one in the result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Singularity {
    /// Nowhere.
    Smooth,
    /// Near a pole.
    Pole,
    /// Near a jump. Its rule may give alternatives, for the ties there.
    Jump,
    /// Near a jump that is about which element of a line is the largest.
    Choice,
}

/// One operation of eager's run.
pub(crate) struct EagerStep<'a> {
    pub operands: &'a [&'a HostTensor],
    pub to: &'a TensorType,
    /// The graph's inputs.
    pub inputs: &'a [HostTensor],
}

/// The result of a [`EagerStep`], from an expression that gives its elements. That is compiled for both working
/// types, and sees the operands in the one that suits.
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
    /// Whether it is computed in `f64`.
    pub fn is_f64(&self) -> bool {
        [self.to.dtype, self.operands[0].dtype()].map(dtype::working).contains(&DType::F64)
    }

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
            !(dtype::is_integer(self.to.dtype) && out.iter().any(is_inexact)),
            "it gives an integer beyond 2^53, which a graph cannot compute with exactly"
        );
        Ok(T::write(out, &self.to.shape, self.to.dtype))
    }
}

type BranchChooser<'a> = dyn Fn(usize, &[usize], usize) -> Option<usize> + 'a;

/// One operation of exact's run.
pub(crate) struct ExactStep<'a> {
    pub to: &'a TensorType,
    pub precision: &'a NodePrecision,
    pub setting: &'a GraphContext,
    /// The graph's inputs.
    pub inputs: &'a [HostTensor],
    pub scalars: &'a ScalarRelations,
    /// For ties whose sides depend on one another: given the number of one, its elements and its number of sides, the side
    /// to take. `None` if the sides are too many to follow.
    pub choose: &'a BranchChooser<'a>,
    /// For each element of a choice, the position that a kernel is known to have chosen. It is empty if none is known.
    pub shown: &'a [Option<f64>],
    pub contests: &'a Selections,
    /// If it is known which values the kernel stores in 16 bits: what becomes of the one after each inner step.
    pub inner_store: Option<&'a dyn Fn(usize, Estimate) -> Arc<Estimate>>,
}

/// What a rule has to know of the graph around its operation.
#[derive(Clone, Default)]
pub(crate) struct GraphContext {
    /// Several operations read the result, which comes from a matrix product. That is far larger than its operands, so a
    /// kernel may compute it anew for each reader.
    pub is_recomputed: bool,
    /// A comparison reads the result, or a copy of it.
    pub is_compared: bool,
    /// Something is divided by the result.
    pub is_divisor: bool,
    /// Both operands are views of one tensor.
    pub meets_itself: bool,
    /// It is a sum over a product with a matrix product, so the two sums may be exchanged. Its rule then gets
    /// three more operands: the other factor, and those of the matrix product.
    pub is_exchangeable: bool,
}

/// The operands of a rule that has this many.
pub(crate) fn array<const N: usize>(operands: Vec<Arc<Estimate>>) -> [Arc<Estimate>; N] {
    operands.try_into().ok().expect("the graph checked the number of operands")
}
