//! Operations that the user defines with a closure.

use crate::{HostTensor, Result, ensure, shape};
use std::fmt;
use std::panic::RefUnwindSafe;
use std::sync::Arc;

type OfElement = dyn Fn(f64) -> f64 + Send + Sync;
type OfTensors = dyn Fn(&[HostTensor]) -> Vec<f64> + Send + Sync;

/// An operation that only its reference closure defines, so that no compiler can run it.
#[derive(Clone)]
pub struct Custom(pub(crate) Function);

#[derive(Clone)]
pub(crate) enum Function {
    OfElement(Arc<OfElement>),
    OfTensors(Arc<OfTensors>),
}

/// A function of each element of one operand.
pub fn of_element(function: impl Fn(f64) -> f64 + Send + Sync + 'static) -> Custom {
    Custom(Function::OfElement(Arc::new(function)))
}

/// A function from `f64` operands to the elements of the result.
pub fn of_tensors(function: impl Fn(&[HostTensor]) -> Vec<f64> + Send + Sync + 'static) -> Custom {
    Custom(Function::OfTensors(Arc::new(function)))
}

impl Custom {
    /// The result of shape `to`, from `f64` operands.
    pub(crate) fn apply(&self, operands: &[HostTensor], to: &[usize]) -> Result<Vec<f64>> {
        let values = match &self.0 {
            Function::OfElement(function) => {
                operands[0].as_slice().iter().map(|&x| function(x)).collect()
            }
            Function::OfTensors(function) => function(operands),
        };
        ensure!(
            values.len() == shape::count(to),
            "a custom operation gave {} values for shape {to:?}",
            values.len()
        );
        Ok(values)
    }
}

/// The closure is only ever called, and is taken to be a pure function.
impl RefUnwindSafe for Custom {}
impl std::panic::UnwindSafe for Custom {}

/// Closures are equal if they are the same one.
impl PartialEq for Custom {
    fn eq(&self, other: &Self) -> bool {
        match (&self.0, &other.0) {
            (Function::OfElement(a), Function::OfElement(b)) => Arc::ptr_eq(a, b),
            (Function::OfTensors(a), Function::OfTensors(b)) => Arc::ptr_eq(a, b),
            _ => false,
        }
    }
}

impl fmt::Debug for Custom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Custom(..)")
    }
}
