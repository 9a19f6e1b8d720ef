//! Runs CUDA source, either generated or written by a user, on a GPU or in the emulator.

#[cfg(feature = "cuda")]
pub mod device;
#[cfg(feature = "cuda-emulator")]
pub mod emulator;
mod job;
#[cfg(builds_cuda)]
pub mod nvcc;
#[cfg(builds_cuda)]
pub mod nvrtc;
mod source;
#[cfg(feature = "cuda-emulator")]
pub mod stand_in;

pub use job::{Argument, Buffer, Job, Launch, Role};
pub use source::Source;

use crate::compile::{CompiledPlan, MemorySlot, codegen};
use crate::{HostTensor, Result};

/// Generates CUDA for a compiled program, and returns the buffers and launches that run it on
/// `inputs`. Set `has_tensor_cores` only for sm_80 or later.
pub fn job(plan: &CompiledPlan, inputs: &[HostTensor], has_tensor_cores: bool) -> Result<Job> {
    let inputs = MemorySlot::dense_inputs(&plan.slots, inputs)?;
    let (source, calls) = codegen::cuda::generate(plan, has_tensor_cores);
    let mut result_in = vec![None; plan.slots.len()];
    plan.results.iter().enumerate().rev().for_each(|(i, result)| result_in[result.slot] = Some(i));
    let buffer = |(at, slot): (usize, &MemorySlot)| {
        if let MemorySlot::Input(position, ..) = *slot {
            Buffer::input(format!("input {position}"), &inputs[position])
        } else if let Some(i) = result_in[at] {
            Buffer::output(format!("output {i}"), &plan.results[i].shape, plan.results[i].dtype)
        } else {
            let (count, dtype) = slot.allocation();
            Buffer::scratch(format!("scratch {at}"), count, dtype)
        }
    };
    let argument = |buffer| Argument::Buffer(plan.buffers[&buffer].0);
    let launch = |call: codegen::cuda::CudaKernelCall| Launch {
        source: 0,
        kernel: call.name,
        grid: [call.size.blocks, 1, 1],
        block: [call.size.threads, 1, 1],
        shared_bytes: call.size.shared_bytes,
        arguments: call.buffers.into_iter().map(argument).collect(),
    };
    Ok(Job {
        sources: vec![source.into()],
        is_generated: true,
        buffers: plan.slots.iter().enumerate().map(buffer).collect(),
        launches: calls.into_iter().map(launch).collect(),
        results: plan.results.iter().map(|result| result.slot).collect(),
    })
}
