//! Runs a CUDA job on a GPU or in the emulator. Each of the two needs a Cargo feature, and without
//! it returns an error that names the feature.

use crate::backend::Request;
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
            if let Some(text) = source.text() {
                request.attach(&format!("kernels{number}.cu"), text);
            }
        }
        match self {
            Self::Device => device::run(job, request),
            Self::Emulator => emulator::run(job, request),
        }
    }
}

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
    use super::{HostTensor, Job, Request, Result};
    use tensor_parity_kernels::run::cuda::emulator::{self, Order};
    use tensor_parity_kernels::run::cuda::{nvrtc, signature};
    use tensor_parity_kernels::{Error, budget::measure, tensor::shape};

    /// Runs CUDA kernels in the emulator. A GPU may run threads in any order, so a rerun on the
    /// same inputs takes them in reverse. The first run of a user's kernel also tries the reversed
    /// and a shuffled order, so that a race is reported as a memory error and not as an
    /// unrepeatable result.
    pub fn run(job: &Job, request: &mut Request<'_>) -> Result<Vec<HostTensor>> {
        let env = crate::host::env::env()?;
        request.remark("emulated");
        let order = if request.is_rerun { Order::Reverse } else { Order::Forward };
        let first = emulator::run(job, order, &env.toolchain)?;
        if request.is_rerun {
            return Ok(first.results);
        }
        request.notes.in_place = first.read_after_write.clone().map(|event| Box::new(event) as _);
        if let Some(architecture) = &env.cubin {
            for source in 0..job.sources.len() {
                let module = nvrtc::build(job, source, architecture, &env.toolchain)?;
                signature::check(job, source, &module.cubin)?;
            }
            request.remark(format!("built for {architecture}"));
        }
        let other_orders = [(Order::Reverse, "in reverse"), (Order::Shuffled, "shuffled")];
        for (order, words) in other_orders.into_iter().filter(|_| !job.is_generated) {
            let other = emulator::run(job, order, &env.toolchain)?;
            let read_after_write = first.read_after_write.clone().or(other.read_after_write);
            let other = other.results;
            let pairs = first.results.iter().zip(&other);
            let mut by_output = pairs.map(|(a, b)| measure::differences(a, b)).enumerate();
            let changed = by_output.find(|(_, differences)| differences.count > 0);
            let Some((output, differences)) = changed else { continue };
            // With atomics, a correct kernel's result may depend on the order of its threads. The
            // other result then only has to be within tolerance too.
            if first.used_atomics {
                request.notes.other_orders.push(other);
                continue;
            }
            return Err(Error::memory_fault(format_args!(
                "a race, such as a missing barrier: with the threads run {words}, {} elements of output {output} change, \
                 the first at {:?}{}",
                differences.count,
                shape::unravel(differences.first[0], other[output].shape()),
                read_after_write.map(|event| format!("; {event}")).unwrap_or_default()
            )));
        }
        Ok(first.results)
    }
}

#[cfg(not(feature = "cuda-emulator"))]
mod emulator {
    use super::{HostTensor, Job, Request, Result};

    pub fn run(_: &Job, _: &mut Request<'_>) -> Result<Vec<HostTensor>> {
        tensor_parity_kernels::bail!("emulating CUDA needs tensor-parity's `cuda-emulator` feature")
    }
}
