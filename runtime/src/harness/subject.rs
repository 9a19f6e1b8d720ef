//! Creates the backend under test: a built-in variant, or a user's kernel or backend.

use crate::backend::{Backend, RustKernel};
use crate::variants::{CudaKernel, Processor, on_stand_in};
use crate::{CudaLaunch, Eager, Fused, Inputs, KernelOutputs};

/// The settings of the option `fusion`, in order: the name of a pass, and whether it is on.
type FusionOption = [(&'static str, bool)];
type MakeBackend = Box<dyn Fn(&FusionOption) -> Box<dyn Backend>>;

/// Creates a test's backend. Creation is deferred until the test runs, so that a panic in it is
/// caught and reported.
pub struct BackendFactory {
    make: MakeBackend,
    /// True if the backend is user code that runs in the test's process. Only such a backend is
    /// affected by the option `isolate`.
    pub(super) can_crash: bool,
    /// The GPU of a backend that drives one by itself.
    pub(super) gpu: Option<Processor>,
    /// The Cargo feature of this crate that the test needs.
    pub(super) feature: Option<&'static str>,
}

#[allow(missing_docs, reason = "one for each kind of test")]
impl BackendFactory {
    fn new<B: Backend + 'static>(
        feature: Option<&'static str>,
        make: impl Fn(&FusionOption) -> B + 'static,
    ) -> Self {
        Self {
            make: Box::new(move |passes| Box::new(make(passes))),
            feature,
            can_crash: false,
            gpu: None,
        }
    }

    pub(super) fn make(&self, passes: &FusionOption) -> Box<dyn Backend> {
        let backend = (self.make)(passes);
        if self.gpu == Some(Processor::Emulator) { on_stand_in(backend) } else { backend }
    }

    pub fn eager() -> Self {
        Self::new(None, |_| Eager)
    }

    pub fn fused_cpu() -> Self {
        Self::new(None, |passes| Fused::cpu().with_named(passes))
    }

    pub fn fused_gpu() -> Self {
        Self::new(Some("cuda"), |passes| Fused::gpu().with_named(passes))
    }

    pub fn fused_gpu_emulated() -> Self {
        Self::new(Some("cuda-emulator"), |passes| Fused::gpu_emulated().with_named(passes))
    }

    pub fn kernel<O: KernelOutputs + 'static>(function: fn(&Inputs) -> O) -> Self {
        Self { can_crash: true, ..Self::new(None, move |_| RustKernel(function)) }
    }

    pub fn cuda_kernel<O: CudaKernelResult>(function: fn(&Inputs) -> O, is_emulated: bool) -> Self {
        O::factory(function, is_emulated)
    }

    pub fn cuda_backend<B: Backend + 'static>(
        make: impl Fn() -> B + 'static,
        is_emulated: bool,
    ) -> Self {
        let gpu = Some(if is_emulated { Processor::Emulator } else { Processor::Device });
        Self { gpu, feature: Some(cuda_feature(is_emulated)), ..Self::backend(make) }
    }

    pub fn backend<B: Backend + 'static>(make: impl Fn() -> B + 'static) -> Self {
        Self { can_crash: true, ..Self::new(None, move |_| make()) }
    }
}

fn cuda_feature(is_emulated: bool) -> &'static str {
    if is_emulated { "cuda-emulator" } else { "cuda" }
}

/// What a function in `cuda_kernels` may return.
#[diagnostic::on_unimplemented(
    message = "a CUDA kernel's function cannot return `{Self}`",
    label = "expected a `CudaLaunch`, or the outputs as a function in `kernels` returns them"
)]
pub trait CudaKernelResult: Sized {
    /// The factory of the backend that calls `function`.
    fn factory(function: fn(&Inputs) -> Self, is_emulated: bool) -> BackendFactory;
}

impl CudaKernelResult for CudaLaunch {
    fn factory(launch: fn(&Inputs) -> Self, is_emulated: bool) -> BackendFactory {
        BackendFactory::new(Some(cuda_feature(is_emulated)), move |_| CudaKernel {
            launch,
            is_emulated,
        })
    }
}

#[diagnostic::do_not_recommend]
impl<O: KernelOutputs + 'static> CudaKernelResult for O {
    fn factory(function: fn(&Inputs) -> Self, is_emulated: bool) -> BackendFactory {
        BackendFactory::cuda_backend(move || RustKernel(function), is_emulated)
    }
}
