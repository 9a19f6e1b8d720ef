//! Creates the backend under test: a built-in variant, or a user's kernel or backend.

use crate::backend::{Backend, RustKernel};
use crate::variants::CudaKernel;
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
    /// The Cargo feature of this crate that the test needs.
    pub(super) feature: Option<&'static str>,
}

#[allow(missing_docs, reason = "one for each kind of test")]
impl BackendFactory {
    fn new<B: Backend + 'static>(
        feature: Option<&'static str>,
        make: impl Fn(&FusionOption) -> B + 'static,
    ) -> Self {
        Self { make: Box::new(move |passes| Box::new(make(passes))), feature, can_crash: false }
    }

    pub(super) fn make(&self, passes: &FusionOption) -> Box<dyn Backend> {
        (self.make)(passes)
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

    pub fn cuda_kernel(launch: fn(&Inputs) -> CudaLaunch, is_emulated: bool) -> Self {
        let feature = if is_emulated { "cuda-emulator" } else { "cuda" };
        Self::new(Some(feature), move |_| CudaKernel { launch, is_emulated })
    }

    pub fn backend<B: Backend + 'static>(make: impl Fn() -> B + 'static) -> Self {
        Self { can_crash: true, ..Self::new(None, move |_| make()) }
    }
}
