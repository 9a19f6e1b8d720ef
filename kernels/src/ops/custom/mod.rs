//! Operations that the user defines with a closure. Their errors are found by trying that on nearby operands.
//!
//! A sound implementation is taken to be right within a few roundings, for operands that are within a few roundings.

mod of_element;
mod of_tensors;

use super::operation::{OpInfo, Operation};
use super::{OpClass, Singularity};
use crate::{HostTensor, Result, bail};
use of_element::ElementClosure;
use of_tensors::TensorClosure;
use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

const ABOUT: OpInfo =
    OpInfo { name: "custom", class: OpClass::Combination, edge: Singularity::Smooth };

/// An operation that only its reference closure defines, so that no compiler can run it.
#[derive(Clone)]
pub struct Custom(CustomReference);

#[derive(Clone)]
enum CustomReference {
    OfElement(ElementClosure),
    OfTensors(TensorClosure),
}

/// A function of each element of one operand.
pub fn of_element(function: impl Fn(f64) -> f64 + Send + Sync + 'static) -> Custom {
    Custom(CustomReference::OfElement(ElementClosure(Arc::new(function))))
}

/// A function from `f64` operands to the elements of the result.
pub fn of_tensors(function: impl Fn(&[HostTensor]) -> Vec<f64> + Send + Sync + 'static) -> Custom {
    Custom(CustomReference::OfTensors(TensorClosure(Arc::new(function))))
}

impl Custom {
    pub(super) fn operation(&self) -> Box<dyn Operation> {
        match self.0.clone() {
            CustomReference::OfElement(closure) => Box::new(closure),
            CustomReference::OfTensors(closure) => Box::new(closure),
        }
    }
}

fn refusal() -> Result<usize> {
    bail!("is a closure, which cannot be compiled: give the test `variants(eager)`")
}

/// The closure is only ever called, and is taken to be a pure function.
impl RefUnwindSafe for Custom {}
impl UnwindSafe for Custom {}

/// Closures are equal if they are the same one.
impl PartialEq for Custom {
    fn eq(&self, other: &Self) -> bool {
        match (&self.0, &other.0) {
            (CustomReference::OfElement(a), CustomReference::OfElement(b)) => {
                Arc::ptr_eq(&a.0, &b.0)
            }
            (CustomReference::OfTensors(a), CustomReference::OfTensors(b)) => {
                Arc::ptr_eq(&a.0, &b.0)
            }
            _ => false,
        }
    }
}

impl fmt::Debug for Custom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Custom(..)")
    }
}
