//! Runs a compiled program on the CPU. It generates C, builds that with the system's compiler, and
//! loads the library into this process.

mod machine;
mod memory;

use super::cache;
use crate::compile::codegen::c::{self, CpuWorkSize};
use crate::compile::{CompiledPlan, MemorySlot, PlannedTensor};
use crate::host::threads;
use crate::run::Toolchain;
use crate::tensor::{AlignedBytes, marker, raw};
use crate::{Error, HostTensor, Result};
use libloading::Library;
use memory::{Scratch, Spares};
use std::sync::Arc;

/// A generated kernel. Its parameters are the buffers, the start and end of the range of work items
/// to compute, and the thread's scratch memory. That memory keeps its contents between a thread's
/// calls of one kernel, and its first 8 bytes are zero before the first call.
type KernelFn = unsafe extern "C" fn(*const *mut u8, i64, i64, *mut u8);

/// A kernel's work is split among threads in pieces of about this many vector instructions, which
/// is enough to outweigh the cost of taking a piece from the queue.
const PIECE_COST: usize = 20_000;

/// The most pieces of a kernel's work for each thread. With this many, a thread that falls behind
/// delays the others little.
const PIECES_PER_THREAD: usize = 32;

struct LoadedKernel {
    entry: KernelFn,
    /// For each of the kernel's buffers, the index of its memory in [`Executable::slots`].
    slots: Vec<usize>,
    size: CpuWorkSize,
    pieces: usize,
}

/// A compiled program whose kernels are built and loaded, ready to run on the CPU.
pub struct Executable {
    kernels: Vec<LoadedKernel>,
    slots: Vec<MemorySlot>,
    results: Vec<PlannedTensor>,
    threads: usize,
    sources: Vec<String>,
    spare_blocks: Spares<Vec<Arc<AlignedBytes>>>,
    spare_scratch: Spares<AlignedBytes>,
    /// Keeps the libraries loaded, and so each kernel's `entry` valid.
    _libraries: Vec<Library>,
}

impl Executable {
    /// Builds the plan's kernels, or finds them in the cache, and loads them.
    pub fn new(plan: &CompiledPlan, toolchain: &Toolchain) -> Result<Self> {
        let machine = machine::HostCpu::new(toolchain);
        let (sources, calls) = c::generate(plan, machine.target);
        let libraries = sources.iter().map(|source| load(source, &machine, toolchain));
        let libraries = libraries.collect::<Result<Vec<_>>>()?;
        let kernel = |call: c::CpuKernelCall| {
            // SAFETY: every generated kernel has the signature `KernelFn`.
            let entry = *unsafe { libraries[call.module].get::<KernelFn>(&*call.name) }
                .map_err(Error::new)?;
            let slots = call.buffers.iter().map(|buffer| plan.buffers[buffer].0).collect();
            let pieces = (call.size.cost / PIECE_COST)
                .clamp(1, call.size.items.min(PIECES_PER_THREAD * toolchain.threads));
            Ok(LoadedKernel { entry, slots, size: call.size, pieces })
        };
        Ok(Self {
            kernels: calls.into_iter().map(kernel).collect::<Result<_>>()?,
            slots: plan.slots.clone(),
            results: plan.results.clone(),
            threads: toolchain.threads,
            sources,
            spare_blocks: Spares::new(),
            spare_scratch: Spares::new(),
            _libraries: libraries,
        })
    }

    /// The C source, one string for each file.
    pub fn sources(&self) -> &[String] {
        &self.sources
    }

    /// Runs the kernels on `inputs`. Returns the program's outputs, followed by any intermediate
    /// results that it was compiled to keep for diagnosis.
    pub fn run(&self, inputs: &[HostTensor]) -> Result<Vec<HostTensor>> {
        let inputs = MemorySlot::dense_inputs(&self.slots, inputs)?;
        let spare = self.spare_blocks.take().unwrap_or_default();
        let mut blocks = memory::blocks(&self.slots, spare, self.threads);
        let address = |(slot, block): (&MemorySlot, &mut Arc<AlignedBytes>)| match *slot {
            MemorySlot::Input(position, ..) => raw::bytes(&inputs[position]).as_ptr().cast_mut(),
            MemorySlot::Output(..) | MemorySlot::Tap(..) | MemorySlot::Scratch(_) => {
                Arc::get_mut(block).expect("nothing else refers to it").as_mut_ptr()
            }
        };
        self.launch(&SlotAddresses(self.slots.iter().zip(&mut blocks).map(address).collect()));

        let result = |(at, PlannedTensor { slot, shape, dtype }): (usize, &PlannedTensor)| {
            match self.slots[*slot] {
                MemorySlot::Input(position, ..) => return Ok(inputs[position].clone()),
                MemorySlot::Output(..) => {
                    marker::check_masks(blocks[*slot].bytes(), *dtype, &format!("output {at}"))?
                }
                MemorySlot::Tap(..) | MemorySlot::Scratch(_) => {}
            }
            Ok(raw::from_block(&blocks[*slot], shape, *dtype))
        };
        let results = self.results.iter().enumerate().map(result).collect();
        self.spare_blocks.keep(blocks);
        results
    }

    /// Runs the kernels one after another, each on all threads.
    fn launch(&self, addresses: &SlotAddresses) {
        let pieces: Vec<usize> = self.kernels.iter().map(|kernel| kernel.pieces).collect();
        let scratch_bytes =
            self.kernels.iter().map(|kernel| kernel.size.scratch_bytes).max().unwrap_or(0);
        threads::in_phases(self.threads, &pieces, || {
            let mut scratch = Scratch::new(scratch_bytes, &self.spare_scratch);
            let (mut buffers, mut current) = (vec![], None);
            move |kernel: usize, piece: usize| {
                let LoadedKernel { entry, slots, size, pieces } = &self.kernels[kernel];
                let [first, end] =
                    [piece, piece + 1].map(|piece| (piece * size.items / pieces) as i64);
                if current.replace(kernel) != Some(kernel) {
                    scratch.reset();
                    buffers.clear();
                    buffers.extend(slots.iter().map(|&slot| addresses.0[slot]));
                }
                // SAFETY: the buffers have the sizes that the kernels were compiled and verified
                // for, and earlier kernels have written those that this one reads. Inputs are only
                // read. Work items write disjoint elements, except in the intermediate results that
                // are kept for diagnosis, where several may write the same value.
                unsafe { entry(buffers.as_ptr(), first, end, scratch.as_mut_ptr()) };
            }
        });
    }
}

/// The address of the memory of each [`MemorySlot`], in a form that threads can share.
struct SlotAddresses(Vec<*mut u8>);

// SAFETY: the pointers are only passed to kernels. `launch` explains why their accesses are safe.
unsafe impl Sync for SlotAddresses {}

/// Builds C source into a shared library, or finds it in the cache, and loads it.
fn load(source: &str, machine: &machine::HostCpu, toolchain: &Toolchain) -> Result<Library> {
    const FLAGS: &str = "-std=gnu11 -O2 -shared -fPIC -pipe -w -Wno-psabi -fno-strict-aliasing \
                         -ffp-contract=off -fno-math-errno -fno-trapping-math";
    let compiler = toolchain.c_compiler()?;
    let flags = format!("{FLAGS} {} -lm", machine.flags);
    let key = format!("{}\n{flags}\n{}\n{source}", compiler.identity, machine.identity);
    let entry = cache::fetch(toolchain, &key, |folder| {
        cache::write(folder, "kernel.c", source)?;
        let flags: Vec<&str> = flags.split_whitespace().collect();
        compiler.compile(folder, &flags, "kernel.c", cache::PRODUCT)
    })?;
    // SAFETY: the library was built from generated source, which runs no code when it is loaded.
    unsafe { Library::new(&entry.path) }.map_err(|error| {
        let cause =
            std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string);
        Error::new(format_args!("cannot load the built kernel: {cause}"))
    })
}
