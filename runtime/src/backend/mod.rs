//! What runs a graph. Every variant is a [`Backend`], the built-in ones too.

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

/// Something that runs a whole graph, such as an inference engine.
///
/// A backend walks [`Request::program`] and gives each operation to its engine. For one that it
/// cannot run it returns an error, and never a substitute's result.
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
#[diagnostic::on_unimplemented(message = "`{Self}` is no `Backend`")]
pub trait Backend {
    /// The program's outputs, in order. A test calls this several times, with other inputs too.
    fn run(&self, request: &mut Request<'_>) -> Result<Vec<HostTensor>>;

    /// What it does that [`Request::is_off`] can switch off. When its outputs are wrong it is run again without
    /// these, singly and then together, and the report names those that the failure needs.
    fn switches(&self) -> Vec<Switch> {
        vec![]
    }

    /// The results of as many nodes as it can show, by their positions in [`Program::nodes`], from a run that
    /// computes what [`run`](Self::run) does. A report then names the first operation that goes wrong.
    ///
    /// Each has its node's shape, and the dtype that the backend holds it in.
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

/// Something that a backend does and could leave undone, such as an optimisation. Reports call it a pass.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Switch {
    pub(crate) name: String,
    pub(crate) rank: usize,
}

impl Switch {
    /// The one that [`Request::is_off`] is asked about by this name.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), rank: 0 }
    }

    /// It is only blamed if none of a lower rank cures the failure alone. The default is 0. Give a higher rank
    /// to one that others depend on, since switching it off also stops them.
    #[must_use]
    pub fn rank(self, rank: usize) -> Self {
        Self { rank, ..self }
    }
}

/// What the judge has to know of the backends that are part of this crate.
#[derive(Clone, Copy, PartialEq)]
pub enum BuiltIn {
    /// It is a reference too, so no contract narrows its budget.
    Eager,
    /// Outputs that were computed beforehand, and cannot be computed again.
    Given,
    /// A fused variant of this name. It has the graph's own formulas.
    Variant(&'static str),
}

impl BuiltIn {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Eager => "eager",
            Self::Given => "result",
            Self::Variant(name) => name,
        }
    }
}
