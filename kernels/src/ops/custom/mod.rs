//! Operations that the user defines with a closure. Their errors are found by trying that on nearby operands.
//!
//! A sound implementation is taken to be right within a few roundings, for operands that are within a few roundings.

mod element;
mod tensors;

use crate::ops::prelude::*;
use CustomReference::{OfElement, OfTensors};
use element::ElementClosure;
use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use tensors::TensorClosure;

const INFO: OpInfo =
    OpInfo { name: "custom", class: OpClass::Combination, edge: Singularity::Smooth };

/// An operation that only its reference closure defines, so that no compiler can run it.
#[derive(Clone)]
pub struct Custom(CustomReference);

#[derive(Clone)]
enum CustomReference {
    OfElement(ElementClosure),
    OfTensors(TensorClosure),
}

impl Expr {
    /// A function of each element, for an operation that `Expr` lacks.
    ///
    /// Eager and exact both call `reference`, and the budget allows a few `f32` roundings in its
    /// argument and its result. No fused variant can run a closure, so give the test
    /// `variants(eager)`.
    #[track_caller]
    pub fn map(self, name: &str, reference: impl Fn(f64) -> f64 + Send + Sync + 'static) -> Self {
        let custom = Custom(OfElement(ElementClosure(Arc::new(reference))));
        self.to_float().apply(Op::Custom(custom), &[]).named(name)
    }

    /// As [`map`](Self::map), for a function of whole tensors. `reference` gets the operands as `f64`
    /// tensors, and returns the elements of a result of this shape in row-major order.
    ///
    /// The budget comes from calling it on a dozen nearby operands, so it should be smooth.
    #[track_caller]
    pub fn custom(
        name: &str,
        operands: &[Self],
        shape: impl AsRef<[usize]>,
        reference: impl Fn(&[HostTensor]) -> Vec<f64> + Send + Sync + 'static,
    ) -> Self {
        let Some(&first) = operands.first() else { panic!("custom: {name:?} needs an operand") };
        let floats = operands.iter().map(|x| x.dtype()).filter(|dtype| dtype.is_float());
        let dtype = floats.reduce(dtype::promote).unwrap_or(first.default_float());
        let custom = Custom(OfTensors(TensorClosure(Arc::new(reference))));
        first.push(Op::Custom(custom), operands, Some((shape.as_ref().to_vec(), dtype))).named(name)
    }
}

impl Custom {
    pub(super) fn operation(&self) -> Box<dyn Operation> {
        match self.0.clone() {
            OfElement(closure) => Box::new(closure),
            OfTensors(closure) => Box::new(closure),
        }
    }
}

fn cannot_compile() -> Result<usize> {
    bail!("is a closure, which cannot be compiled: give the test `variants(eager)`")
}

/// The closure is only ever called, and is taken to be a pure function.
impl RefUnwindSafe for Custom {}
impl UnwindSafe for Custom {}

/// Closures are equal if they are the same one.
impl PartialEq for Custom {
    fn eq(&self, other: &Self) -> bool {
        match (&self.0, &other.0) {
            (OfElement(a), OfElement(b)) => Arc::ptr_eq(&a.0, &b.0),
            (OfTensors(a), OfTensors(b)) => Arc::ptr_eq(&a.0, &b.0),
            _ => false,
        }
    }
}

impl fmt::Debug for Custom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Custom(..)")
    }
}
