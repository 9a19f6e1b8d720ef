//! The [`Backend`] trait, through which a test runs a graph. Every variant implements it, including
//! the built-in ones.

mod eager;
mod kernel;
mod layers;
mod request;
pub(crate) mod shaders;

pub use eager::Eager;
pub use kernel::KernelOutputs;
pub(crate) use kernel::{PrecomputedOutputs, RustKernel};
pub use layers::LayerCheck;
pub use request::Request;
pub(crate) use request::RunNotes;

use std::collections::BTreeMap;
use tensor_parity_kernels::{HostTensor, Result};

/// Something that can run any graph, such as an inference engine.
///
/// Implement [`run`](Self::run) by walking the nodes of [`Request::program`] and passing each
/// operation to your engine. If the engine lacks an operation, return an error. Do not fall back to
/// another implementation, since the test would then check that one instead. The other methods are
/// optional, and make failure reports more precise.
///
/// To test a backend, list it in the `backends` option of [`parity_test`](crate::parity_test), or
/// pass it to [`Case::run`](crate::Case::run).
///
/// ```
/// use tensor_parity::graph::{Op, Unary};
/// use tensor_parity::prelude::*;
///
/// struct OnlyRelu;
///
/// impl Backend for OnlyRelu {
///     fn run(&self, request: &mut Request<'_>) -> Result<Vec<HostTensor>, Error> {
///         let mut values: Vec<HostTensor> = vec![];
///         for node in request.program().nodes() {
///             values.push(match node.op() {
///                 Op::Input(_) => request.inputs()[node.name().unwrap()].clone(),
///                 Op::Unary(Unary::Relu) => {
///                     let x = values[node.operands()[0]].to_f32_vec();
///                     let y = x.iter().map(|x| x.max(0.0)).collect();
///                     HostTensor::from_f32(y, node.shape(), node.dtype())
///                 }
///                 other => return Err(Error::new(format!("cannot run `{}`", other.name()))),
///             });
///         }
///         Ok(request.program().outputs().iter().map(|&id| values[id].clone()).collect())
///     }
/// }
///
/// let case = Case::new(DType::F32, |g| g.randn("x", [64]).relu());
/// assert!(case.run(&OnlyRelu, &rule!()).passed());
/// ```
#[diagnostic::on_unimplemented(message = "`{Self}` is not a `Backend`")]
pub trait Backend {
    /// Runs the graph on the request's inputs, and returns its outputs in order. One test calls
    /// this several times, with the same inputs and with others.
    fn run(&self, request: &mut Request<'_>) -> Result<Vec<HostTensor>>;

    /// Lists the optimisations that this backend can turn off.
    ///
    /// If its outputs are wrong, the backend is run again with these turned off, first singly and
    /// then together. The report names the ones that the failure depends on. [`run`](Self::run) has
    /// to ask [`Request::is_off`] about each of them.
    fn switches(&self) -> Vec<Switch> {
        vec![]
    }

    /// Returns as many intermediate results as the backend can expose, so that a report can name
    /// the first operation that goes wrong. The keys are positions in [`Program::nodes`].
    ///
    /// The values must come from a run that computes the same as [`run`](Self::run). Each must have
    /// its node's shape, and the dtype that the backend stores it in.
    ///
    /// [`Program::nodes`]: crate::graph::Program::nodes
    fn inner_values(&self, _request: &mut Request<'_>) -> Result<BTreeMap<usize, HostTensor>> {
        Ok(BTreeMap::new())
    }

    /// Checks the layers of a model one at a time, each on the engine's own inputs to it, so that a
    /// report can name the wrong one. [`LayerCheck`] says when this is called and has an example.
    fn check_layers(&self, _request: &mut Request<'_>, _check: &mut LayerCheck) -> Result<()> {
        Ok(())
    }

    #[doc(hidden)]
    fn built_in(&self) -> Option<BuiltIn> {
        None
    }
}

/// Implements `Backend` for pointers to a backend, by forwarding every method.
macro_rules! pointers {
    ($($pointer:ty),*) => {$(
        #[diagnostic::do_not_recommend]
        #[deny(clippy::missing_trait_methods, reason = "a method that is not passed on turns a check off")]
        impl<B: Backend + ?Sized> Backend for $pointer {
            fn run(&self, request: &mut Request<'_>) -> Result<Vec<HostTensor>> {
                B::run(self, request)
            }

            fn switches(&self) -> Vec<Switch> {
                B::switches(self)
            }

            fn inner_values(&self, request: &mut Request<'_>) -> Result<BTreeMap<usize, HostTensor>> {
                B::inner_values(self, request)
            }

            fn check_layers(&self, request: &mut Request<'_>, check: &mut LayerCheck) -> Result<()> {
                B::check_layers(self, request, check)
            }

            fn built_in(&self) -> Option<BuiltIn> {
                B::built_in(self)
            }
        }
    )*};
}

pointers!(&B, Box<B>);

/// An optimisation that a backend can turn off, for [`Backend::switches`]. Reports call it a pass.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Switch {
    pub(crate) name: String,
    pub(crate) rank: usize,
}

impl Switch {
    /// A switch with this name, which is also the name to give to [`Request::is_off`].
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), rank: 0 }
    }

    /// Sets the order in which switches are suspected, lowest rank first. The default is 0. A
    /// switch is blamed only if turning off no single switch of a lower rank fixes the failure.
    /// Give a higher rank to an optimisation that others depend on, since turning it off disables
    /// them too.
    #[must_use]
    pub fn rank(self, rank: usize) -> Self {
        Self { rank, ..self }
    }
}

/// Identifies this crate's own backends, which the checks treat specially.
#[derive(Clone, Copy, PartialEq)]
pub enum BuiltIn {
    /// The variant that runs one operation at a time. It also serves as a reference, so it is
    /// always judged by the default rounding budget, whatever tolerance the test sets.
    Eager,
    /// Outputs that were computed beforehand, so they cannot be rerun on other inputs.
    Precomputed,
    /// The fused variant of this name. It is generated from the graph, so a diagnosis need not
    /// search it for a wrong formula.
    Variant(&'static str),
}

impl BuiltIn {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Eager => "eager",
            Self::Precomputed => "result",
            Self::Variant(name) => name,
        }
    }
}
