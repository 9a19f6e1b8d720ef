//! The fusing compiler as a backend.

use super::cuda::Processor;
use crate::backend::{Backend, BuiltIn, Request, Switch};
use crate::host::env::env;
use crate::report::number::counted;
use std::collections::BTreeMap;
use tensor_parity_kernels::compile::{self, CompiledPlan, Pass, Passes};
use tensor_parity_kernels::reference::eager;
use tensor_parity_kernels::run::{cpu, cuda};
use tensor_parity_kernels::tensor::marker;
use tensor_parity_kernels::{HostTensor, Result};

/// The built-in fused variants, as a [`Backend`]. They fuse the graph's operations, generate C or
/// CUDA source for the resulting kernels, and run it.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Fused {
    /// Where the generated CUDA runs, or `None` to generate C for the CPU.
    processor: Option<Processor>,
    passes: Passes,
}

impl Fused {
    /// The variant `fused_cpu`, which needs a C compiler.
    pub fn cpu() -> Self {
        Self { processor: None, passes: Passes::default() }
    }

    /// The variant `fused_gpu`, which needs the `cuda` feature and a GPU.
    pub fn gpu() -> Self {
        Self { processor: Some(Processor::Device), ..Self::cpu() }
    }

    /// The variant `fused_gpu_emulated`, which needs the `cuda-emulator` feature.
    pub fn gpu_emulated() -> Self {
        Self { processor: Some(Processor::Emulator), ..Self::cpu() }
    }

    /// Turns one of the compiler's passes on or off.
    pub fn with(self, pass: Pass, is_on: bool) -> Self {
        Self { passes: self.passes.with(pass, is_on), ..self }
    }

    /// Turns each of the named passes on or off.
    pub(crate) fn with_named(self, switches: &[(&str, bool)]) -> Self {
        switches.iter().fold(self, |fused, &(name, is_on)| {
            let pass = Pass::ALL.iter().find(|pass| pass.name() == name);
            fused.with(*pass.expect("the macros know only real passes"), is_on)
        })
    }

    /// The compiler passes to use for a run, without those that the diagnosis has turned off in
    /// `request`.
    fn passes_for(&self, request: &Request<'_>) -> Passes {
        let off = Pass::ALL.iter().filter(|pass| request.is_off(pass.name()));
        let passes = if self.processor.is_none() { self.passes.for_cpu() } else { self.passes };
        off.fold(passes, |passes, &pass| passes.with(pass, false))
    }

    /// Runs the compiled kernels. Returns the graph's outputs, followed by any intermediate results
    /// that `plan` keeps for diagnosis.
    fn execute(&self, plan: &CompiledPlan, request: &mut Request<'_>) -> Result<Vec<HostTensor>> {
        let (toolchain, inputs) = (&env()?.toolchain, request.inputs().tensors());
        let Some(processor) = self.processor else {
            let executable = cpu::Executable::new(plan, toolchain)?;
            for (at, source) in executable.sources().iter().enumerate() {
                request.attach(if at == 0 { "kernels.c" } else { "kernels_2.c" }, source.as_str());
            }
            return executable.run(inputs);
        };
        processor.run(&cuda::job(plan, inputs, processor.has_tensor_cores()?)?, request)
    }
}

impl Backend for Fused {
    fn run(&self, request: &mut Request<'_>) -> Result<Vec<HostTensor>> {
        let plan = compile::plan(request.program(), self.passes_for(request))?;
        request.notes.groups = plan.groups().into_iter().map(<[_]>::to_vec).collect();
        request.remark(counted(plan.groups().len(), "kernel"));
        self.execute(&plan, request)
    }

    /// Lists the enabled compiler passes. Those that are off by default get the lower `rank`, so
    /// that they are suspected first. Such a pass is the likelier cause of a failure, even if it
    /// only does harm together with the default passes.
    fn switches(&self) -> Vec<Switch> {
        let switch =
            |&pass: &Pass| Switch::new(pass.name()).rank(Passes::default().has(pass).into());
        Pass::ALL.iter().filter(|&&pass| self.passes.has(pass)).map(switch).collect()
    }

    /// Returns the intermediate results of the fused kernels. Elements that they never compute are
    /// filled in from the eager reference.
    fn inner_values(&self, request: &mut Request<'_>) -> Result<BTreeMap<usize, HostTensor>> {
        let program = request.program();
        let eager = eager::trace(program, request.inputs().tensors())?;
        let plan = compile::plan_with_taps(program, self.passes_for(request))?;
        let taps = self.execute(&plan, request)?.split_off(program.outputs().len());
        let complete = |(&id, tap): (&usize, HostTensor)| {
            let (mut values, fallback) = (tap.to_f64_vec(), eager[id].to_f64_vec());
            marker::positions(&tap).into_iter().for_each(|flat| values[flat] = fallback[flat]);
            let dtype = if plan.stores(id) { eager[id].dtype() } else { tap.dtype() };
            (id, HostTensor::from_f64(values, eager[id].shape(), dtype))
        };
        Ok(plan.taps().iter().zip(taps).map(complete).collect())
    }

    fn built_in(&self) -> Option<BuiltIn> {
        Some(BuiltIn::Variant(match self.processor {
            None => "fused_cpu",
            Some(Processor::Device) => "fused_gpu",
            Some(Processor::Emulator) => "fused_gpu_emulated",
        }))
    }
}
