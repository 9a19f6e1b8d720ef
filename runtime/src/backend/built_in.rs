//! The built-in variants.

use super::cuda::Processor;
use super::{Backend, Request};
use crate::env::env;
use crate::report::number::counted;
use tensor_parity_kernels::fuse::{self, Pass, Passes, Plan};
use tensor_parity_kernels::{HostTensor, Result, cpu, cuda, eager};

/// The `eager` variant: one operation at a time, each rounded to the dtype.
#[derive(Clone, Copy, Debug, Default)]
pub struct Eager;

/// The fused variants: fusion passes, and then generated code.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Fused {
    /// `None` is the CPU.
    processor: Option<Processor>,
    pub(crate) passes: Passes,
}

/// Lets a report look inside a built-in variant.
#[derive(Clone, Copy)]
pub enum BuiltIn {
    Eager,
    Fused(Fused),
    /// Outputs that were computed beforehand, and cannot be computed again.
    Given,
}

impl BuiltIn {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Eager => "eager",
            Self::Fused(Fused { processor: None, .. }) => "fused_cpu",
            Self::Fused(Fused { processor: Some(Processor::Device), .. }) => "fused_gpu",
            Self::Fused(_) => "fused_gpu_emulated",
            Self::Given => "result",
        }
    }
}

impl Backend for Eager {
    fn run(&self, request: &mut Request<'_>) -> Result<Vec<HostTensor>> {
        request.remark(counted(operations(request), "operation"));
        eager::run(request.program(), request.inputs().tensors())
    }

    fn built_in(&self) -> Option<BuiltIn> {
        Some(BuiltIn::Eager)
    }
}

fn operations(request: &Request<'_>) -> usize {
    request.program().nodes().iter().filter(|node| !node.operands().is_empty()).count()
}

impl Fused {
    /// `fused_cpu`, which needs a C compiler.
    pub fn cpu() -> Self {
        Self { processor: None, passes: Passes::default() }
    }

    /// `fused_gpu`, which needs the `cuda` feature and a GPU.
    pub fn gpu() -> Self {
        Self { processor: Some(Processor::Device), ..Self::cpu() }
    }

    /// `fused_gpu_emulated`, which needs the `cuda-emulator` feature and a C++ compiler.
    pub fn gpu_emulated() -> Self {
        Self { processor: Some(Processor::Emulator), ..Self::cpu() }
    }

    /// The same variant with a pass switched on or off.
    pub fn with(self, pass: Pass, is_on: bool) -> Self {
        self.with_passes(self.passes.with(pass, is_on))
    }

    pub(crate) fn with_passes(self, passes: Passes) -> Self {
        Self { passes, ..self }
    }

    /// The results of a plan, taps included.
    pub(crate) fn execute(
        &self,
        plan: &Plan,
        request: &mut Request<'_>,
    ) -> Result<Vec<HostTensor>> {
        let (toolchain, inputs) = (&env()?.toolchain, request.inputs().tensors());
        let Some(processor) = self.processor else {
            let executable = cpu::Executable::new(plan, toolchain)?;
            for (at, source) in executable.sources().iter().enumerate() {
                request.attach(
                    &format!("kernels{}.c", if at == 0 { "" } else { "_2" }),
                    source.as_str(),
                );
            }
            return executable.run(inputs);
        };
        processor.run(&cuda::job(plan, inputs, processor.has_tensor_cores()?)?, request)
    }
}

impl Backend for Fused {
    fn run(&self, request: &mut Request<'_>) -> Result<Vec<HostTensor>> {
        let plan = fuse::plan(request.program(), self.passes)?;
        request.notes.groups = plan.groups().into_iter().map(<[_]>::to_vec).collect();
        request.remark(counted(plan.groups().len(), "kernel"));
        self.execute(&plan, request)
    }

    fn built_in(&self) -> Option<BuiltIn> {
        Some(BuiltIn::Fused(*self))
    }
}
