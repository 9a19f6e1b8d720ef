//! Operations that the user defines with a closure.
//!
//! The closure's steps are unknown, so its errors are estimated by calling it on slightly perturbed
//! operands. A correct kernel is assumed to be within a few roundings of the exact result for some
//! operands that are within a few roundings of the given ones.

mod element;
mod tensors;

use crate::ops::prelude::*;
use CustomReference::{OfElement, OfTensors};
use element::ElementClosure;
use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use tensors::TensorClosure;

const INFO: OpInfo =
    OpInfo { name: "custom", class: OpClass::Combination, singularity: Singularity::Smooth };

/// An operation that is defined only by a user's closure, and so cannot be compiled.
#[derive(Clone)]
pub struct Custom(CustomReference);

#[derive(Clone)]
enum CustomReference {
    OfElement(ElementClosure),
    OfTensors(TensorClosure),
}

impl Expr {
    /// Applies the closure `reference` to each element, for an operation that `Expr` lacks. Reports
    /// call the operation `name`.
    ///
    /// The eager and f64 references both call the closure, and the error budget allows a few `f32`
    /// roundings in its argument and its result. The fusing compiler cannot compile a closure, so
    /// give the test `variants(eager)` to leave out the compiled variants.
    #[track_caller]
    pub fn map(self, name: &str, reference: impl Fn(f64) -> f64 + Send + Sync + 'static) -> Self {
        let custom = Custom(OfElement(ElementClosure(Arc::new(reference))));
        self.to_float().apply(Op::Custom(custom), &[]).named(name)
    }

    /// Like [`map`](Self::map), but for a function of whole tensors. `reference` gets the operands
    /// as `f64` tensors, and returns the elements of a result of the given `shape` in row-major
    /// order.
    ///
    /// The error budget is estimated by calling the closure on up to 32 slightly perturbed copies
    /// of the operands, so the function should be smooth.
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

/// The closure is only ever called, and is assumed to be pure, so a panic leaves no broken state.
impl RefUnwindSafe for Custom {}
impl UnwindSafe for Custom {}

/// Two custom operations are equal if they share the same closure object.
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
