//! Runs a CUDA job on a GPU or in the emulator. Each of the two needs a Cargo feature, and without
//! it returns an error that names the feature.

use crate::backend::{Backend, Request};
use tensor_parity_kernels::run::cuda::Job;
use tensor_parity_kernels::{HostTensor, Result};

/// Where CUDA code runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Processor {
    Device,
    Emulator,
}

impl Processor {
    pub fn has_tensor_cores(self) -> Result<bool> {
        match self {
            Self::Device => device::has_tensor_cores(),
            Self::Emulator => Ok(true),
        }
    }

    /// Runs the job's kernel launches, and attaches their CUDA source to `request`, so that it is
    /// saved if the test fails.
    pub fn run(self, job: &Job, request: &mut Request<'_>) -> Result<Vec<HostTensor>> {
        for (at, source) in job.sources.iter().enumerate() {
            let number = if at == 0 { String::new() } else { format!("_{}", at + 1) };
            if let Some((text, extension)) = source.text() {
                request.attach(&format!("kernels{number}.{extension}"), text);
            }
        }
        match self {
            Self::Device => device::run(job, request),
            Self::Emulator => emulator::run(job, request),
        }
    }
}

pub use emulator::{on_stand_in, stand_in_for};

#[cfg(feature = "cuda")]
mod device {
    use super::{HostTensor, Job, Request, Result};
    use tensor_parity_kernels::run::cuda::device::device;

    pub fn has_tensor_cores() -> Result<bool> {
        Ok(device()?.has_tensor_cores())
    }

    pub fn run(job: &Job, request: &mut Request<'_>) -> Result<Vec<HostTensor>> {
        request.remark(format!("on {}", device()?.name));
        device()?.run(job, &crate::host::env::env()?.toolchain)
    }
}

#[cfg(not(feature = "cuda"))]
mod device {
    use super::{HostTensor, Job, Request, Result};

    pub fn has_tensor_cores() -> Result<bool> {
        tensor_parity_kernels::bail!("running on a GPU needs tensor-parity's `cuda` feature")
    }

    pub fn run(_: &Job, _: &mut Request<'_>) -> Result<Vec<HostTensor>> {
        has_tensor_cores().map(|_| vec![])
    }
}

#[cfg(feature = "cuda-emulator")]
mod emulator {
    use super::{Backend, HostTensor, Job, Request, Result};
    use crate::variants::stand_in::OnStandIn;
    use std::process::Command;
    use tensor_parity_kernels::run::Toolchain;
    use tensor_parity_kernels::run::cuda::emulator::{self, Order};
    use tensor_parity_kernels::run::cuda::stand_in::StandIn;
    use tensor_parity_kernels::run::cuda::{nvcc, nvrtc};

    /// Gives a command an emulated GPU, for as long as the result lives.
    pub fn stand_in_for(command: &mut Command) -> Result<StandIn> {
        let env = crate::host::env::env()?;
        StandIn::new(&env.architecture, &env.toolchain).inspect(|stand_in| stand_in.apply(command))
    }

    /// Wraps a backend in the process that has got that GPU.
    pub fn on_stand_in(backend: Box<dyn Backend>) -> Box<dyn Backend> {
        Box::new(OnStandIn(backend))
    }

    /// Runs CUDA kernels in the emulator. A GPU may run threads in any order, so a rerun on the
    /// same inputs takes them in reverse.
    pub fn run(job: &Job, request: &mut Request<'_>) -> Result<Vec<HostTensor>> {
        let env = crate::host::env::env()?;
        request.remark("emulated");
        let order = if request.is_rerun { Order::Reverse } else { Order::Forward };
        let first = emulator::run(job, order, &env.toolchain)?;
        if request.is_rerun {
            return Ok(first.results);
        }
        request.notes.in_place = first.read_after_write;
        // Host code is not watched, so it may do something else each time.
        let has_host_code = job.sources.iter().any(|source| source.is_host());
        request.notes.is_repeatable = !first.depends_on_order && !has_host_code;
        if let Some(architecture) = &env.cubin {
            build_for_card(job, architecture, &env.toolchain)?;
            request.remark(format!("built for {architecture}"));
        }
        // With atomics, a correct kernel's result may depend on the order of its threads. The other
        // result then has to be within tolerance too.
        if first.depends_on_order {
            request
                .notes
                .other_orders
                .push(emulator::run(job, Order::Reverse, &env.toolchain)?.results);
        }
        Ok(first.results)
    }

    /// Compiles each source to machine code, as a run on that card would.
    fn build_for_card(job: &Job, name: &str, toolchain: &Toolchain) -> Result<()> {
        let card = nvcc::Architecture::of_card(nvcc::Architecture::named(name)?.number, job)?;
        for at in 0..job.sources.len() {
            if let Some(text) = job.generated_text(at) {
                nvrtc::build(text, name, toolchain)?;
            } else if let Some(ptx) = nvcc::build(job, at, &card, toolchain)?.ptx() {
                nvcc::assemble(ptx, &card, toolchain)?;
            }
        }
        Ok(())
    }
}

#[cfg(not(feature = "cuda-emulator"))]
mod emulator {
    use super::{Backend, HostTensor, Job, Request, Result};

    fn missing<T>() -> Result<T> {
        tensor_parity_kernels::bail!("emulating CUDA needs tensor-parity's `cuda-emulator` feature")
    }

    pub fn stand_in_for(_: &mut std::process::Command) -> Result<()> {
        missing()
    }

    pub fn on_stand_in(backend: Box<dyn Backend>) -> Box<dyn Backend> {
        backend
    }

    pub fn run(_: &Job, _: &mut Request<'_>) -> Result<Vec<HostTensor>> {
        missing()
    }
}
