//! What runs a graph. Every variant is a [`Backend`], the built-in ones too.

mod built_in;
mod cuda;
mod cuda_launch;
mod kernel;

pub(crate) use built_in::BuiltIn;
pub use built_in::{Eager, Fused};
pub(crate) use cuda_launch::CudaKernel;
pub use cuda_launch::{CudaLaunch, CudaScalar};
pub use kernel::KernelOutputs;
pub(crate) use kernel::{Given, Kernel};

use crate::Inputs;
use std::time::Duration;
use tensor_parity_kernels::graph::Program;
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

    #[doc(hidden)]
    fn built_in(&self) -> Option<BuiltIn> {
        None
    }
}

impl<B: Backend + ?Sized> Backend for &B {
    fn run(&self, request: &mut Request<'_>) -> Result<Vec<HostTensor>> {
        B::run(self, request)
    }

    fn built_in(&self) -> Option<BuiltIn> {
        B::built_in(self)
    }
}

impl<B: Backend + ?Sized> Backend for Box<B> {
    fn run(&self, request: &mut Request<'_>) -> Result<Vec<HostTensor>> {
        B::run(self, request)
    }

    fn built_in(&self) -> Option<BuiltIn> {
        B::built_in(self)
    }
}

/// One run that a [`Backend`] is asked for.
pub struct Request<'a> {
    program: &'a Program,
    inputs: &'a Inputs,
    /// Whether this run is to be compared with an earlier one.
    #[cfg_attr(
        not(feature = "cuda-emulator"),
        expect(dead_code, reason = "only the emulator asks")
    )]
    is_rerun: bool,
    pub(crate) notes: Notes,
}

/// What a backend says besides its outputs.
#[derive(Default)]
pub(crate) struct Notes {
    /// Such as the number of kernels, or the engine's version.
    pub remarks: Vec<String>,
    pub files: Vec<(String, Vec<u8>)>,
    /// The nodes of each fused kernel.
    pub groups: Vec<Vec<usize>>,
    /// Other outputs that the same run might have given. They must pass too.
    pub rivals: Vec<Vec<HostTensor>>,
}

impl<'a> Request<'a> {
    pub(crate) fn new(program: &'a Program, inputs: &'a Inputs, is_rerun: bool) -> Self {
        Self { program, inputs, is_rerun, notes: Notes::default() }
    }

    /// The graph to run.
    pub fn program(&self) -> &'a Program {
        self.program
    }

    /// Its inputs. They are strided only in a test with `layouts`.
    pub fn inputs(&self) -> &'a Inputs {
        self.inputs
    }

    /// How long an engine may take before it counts as hung: `PARITY_TIMEOUT`.
    pub fn timeout(&self) -> Duration {
        crate::env::timeout()
    }

    /// Runs an engine that lives in this process on a thread of its own, and gives up on it after
    /// [`timeout`](Self::timeout). The error for a hang or a panic calls it `engine`.
    pub fn watch<T: Send + 'static>(
        &self,
        engine: &str,
        work: impl FnOnce(&Program, &Inputs) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (program, inputs) = (self.program.clone(), self.inputs.clone());
        crate::unwind::watched(engine, self.timeout(), move || work(&program, &inputs))
    }

    /// Adds a few words to the report, such as the engine's version.
    pub fn remark(&mut self, remark: impl Into<String>) {
        self.notes.remarks.push(remark.into());
    }

    /// Gives a file to save beside `inputs.safetensors` and `outputs.safetensors` if the test fails,
    /// such as generated source.
    pub fn attach(&mut self, name: &str, contents: impl Into<Vec<u8>>) {
        self.notes.files.push((name.to_owned(), contents.into()));
    }
}
