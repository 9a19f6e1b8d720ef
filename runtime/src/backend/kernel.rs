//! A user's Rust function as a backend.

use super::{Backend, BuiltIn, Request};
use crate::{Inputs, Output};
use std::fmt::Display;
use tensor_parity_kernels::{Element, Error, HostTensor, Result};

/// The types that a Rust kernel may return: a [`HostTensor`] or an [`Output`], a tuple, array or
/// `Vec` of them, or a `Result` of any of those.
#[diagnostic::on_unimplemented(
    message = "a kernel cannot return `{Self}`",
    label = "expected a `HostTensor`, a tuple or `Vec` of them, or a `Result` of those"
)]
pub trait KernelOutputs {
    /// Converts the value to a list of outputs, in order.
    fn into_outputs(self) -> Result<Vec<HostTensor>>;
}

impl KernelOutputs for HostTensor {
    fn into_outputs(self) -> Result<Vec<HostTensor>> {
        Ok(vec![self])
    }
}

impl<T: Element> KernelOutputs for Output<T> {
    fn into_outputs(self) -> Result<Vec<HostTensor>> {
        Ok(vec![self.into()])
    }
}

#[diagnostic::do_not_recommend]
impl<T: KernelOutputs, E: Display> KernelOutputs for std::result::Result<T, E> {
    fn into_outputs(self) -> Result<Vec<HostTensor>> {
        self.map_err(|error| Error::new(format_args!("the kernel returned an error: {error:#}")))?
            .into_outputs()
    }
}

crate::trace::collections_of_outputs!(KernelOutputs, HostTensor);

/// A function that is listed in a test's `kernels` option.
pub(crate) struct RustKernel<F>(pub F);

impl<F: Fn(&Inputs) -> O, O: KernelOutputs> Backend for RustKernel<F> {
    fn run(&self, request: &mut Request<'_>) -> Result<Vec<HostTensor>> {
        (self.0)(request.inputs()).into_outputs()
    }
}

/// A backend that only returns outputs which were computed beforehand.
pub(crate) struct PrecomputedOutputs<'a>(pub &'a [HostTensor]);

impl Backend for PrecomputedOutputs<'_> {
    fn run(&self, _: &mut Request<'_>) -> Result<Vec<HostTensor>> {
        Ok(self.0.to_vec())
    }

    fn built_in(&self) -> Option<BuiltIn> {
        Some(BuiltIn::Precomputed)
    }
}
