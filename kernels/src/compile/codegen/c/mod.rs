//! The C dialect, for the CPU. Each kernel is a function that runs a range of work items, and the
//! threads divide the items among themselves.

mod blocks;
mod tiling;

use super::bundle::BUNDLE;
use super::loops::{AxisSplit, LaneLayout, LoopSchedule};
use super::renderer::{Dialect, Renderer, list};
use super::{GeneratedSource, attention, scatter, sort};
use crate::compile::CompiledPlan;
use crate::compile::ir::{AttentionKernel, IrBuffer, KernelKind, LoopKernel};
use crate::primitives::MatmulPrecision;
use crate::tensor::shape;
use blocks::Integers;

/// The stack memory that a kernel may use to keep values between its passes over a reduction axis.
const KEPT_BYTES: usize = 128 << 10;

/// The size from which a buffer is worth prefetching. A smaller one stays in a core's private
/// cache.
pub(super) const STREAM_BYTES: usize = 256 << 10;

/// The properties of the CPU that code generation depends on.
#[derive(Clone, Copy)]
pub(crate) struct CpuTarget {
    pub vector_bytes: usize,
    /// The number of vector registers.
    pub registers: usize,
    pub threads: usize,
}

/// How to call one generated C kernel.
pub(crate) struct CpuKernelCall {
    /// The index of the source file that defines the kernel.
    pub module: usize,
    pub name: String,
    pub buffers: Vec<IrBuffer>,
    pub size: CpuWorkSize,
}

#[derive(Clone, Copy)]
pub(crate) struct CpuWorkSize {
    pub items: usize,
    /// The scratch memory that each thread needs.
    pub scratch_bytes: usize,
    /// A rough count of the vector instructions that the whole kernel executes. It decides into how
    /// many pieces the work is split for threads.
    pub cost: usize,
}

/// Generates the C source files of a compiled program, and a call for each of its kernels. The
/// vector length `LANES` is fixed within a file, so kernels with fewer lanes, such as those with
/// `f64` values, go into a separate one.
pub(crate) fn generate(
    plan: &CompiledPlan,
    target: CpuTarget,
) -> (Vec<String>, Vec<CpuKernelCall>) {
    let mut modules: Vec<(usize, GeneratedSource)> = vec![];
    let mut calls = vec![];
    for kernel in &plan.kernels {
        let integers = Integers::detect(kernel, target);
        let lanes = match integers {
            Some(_) => Integers::LANES,
            None => target.vector_bytes / if kernel.uses_f64() { 8 } else { 4 },
        };
        let mut out = Renderer::new(Dialect::C, lanes, kernel);
        let size = match &kernel.work {
            KernelKind::Loops(loops) => render_loops(&mut out, loops, target),
            KernelKind::Attention(attention) => render_attention(&mut out, attention, target),
            KernelKind::Scatter(work) => {
                let items = scatter::item_function(&mut out, work);
                let elements = work.batch * (work.targets + work.updates) * work.columns;
                render_items(&mut out, items, 4 * elements)
            }
            KernelKind::Sort(work) => {
                let items = sort::item_function(&mut out, work);
                render_items(&mut out, items, 20 * work.lines * work.pass.records())
            }
            KernelKind::Matmul(matmul) => match matmul.precision {
                MatmulPrecision::Blocks { quant, .. } => {
                    blocks::render(&mut out, matmul, quant, integers)
                }
                _ => tiling::render(&mut out, matmul, target),
            },
        };
        let buffers: Vec<IrBuffer> = out.buffers.iter().map(|buffer| buffer.0).collect();
        let head =
            "void KERNEL(run)(void *const *buffers, index_t first, index_t end, void *scratch)";
        out.block(head, |out| {
            let arguments = list((0..buffers.len()).map(|i| format!("buffers[{i}]")));
            out.line(format!("KERNEL(items)({arguments}, first, end, scratch);"));
        });
        let module = modules.iter().position(|module| module.0 == lanes).unwrap_or_else(|| {
            modules.push((lanes, GeneratedSource::new(prelude(lanes))));
            modules.len() - 1
        });
        let name = modules[module].1.add(out.finish()) + "_run";
        calls.push(CpuKernelCall { module, name, buffers, size });
    }
    (modules.into_iter().map(|module| module.1.source).collect(), calls)
}

fn prelude(lanes: usize) -> String {
    let headers = [
        include_str!("../common.h"),
        include_str!("vector.h"),
        include_str!("convert.h"),
        include_str!("math.h"),
        include_str!("../bits.h"),
        include_str!("blocks/unpack.h"),
    ];
    format!("#define LANES {lanes}\n\n{}", headers.join("\n"))
}

/// Emits the function that runs the work items `first..end`. `item` emits the code for one of them.
fn for_each_item(out: &mut Renderer, item: impl FnOnce(&mut Renderer)) {
    let head = "INLINE void KERNEL(items)(PARAMETERS, index_t first, index_t end, void *scratch)";
    out.block(head, |out| out.block("for (index_t item = first; item < end; item++)", item));
}

/// Completes a kernel whose driver defines the function `KERNEL(item)`.
fn render_items(out: &mut Renderer, items: usize, cost: usize) -> CpuWorkSize {
    for_each_item(out, |out| out.line("KERNEL(item)(ARGUMENTS, item);"));
    CpuWorkSize { items, scratch_bytes: 0, cost }
}

fn render_loops(out: &mut Renderer, loops: &LoopKernel, target: CpuTarget) -> CpuWorkSize {
    /// The most vectors in a work item, the unit of work that threads divide among themselves,
    /// unless a single reduction is longer.
    const MAX_STEPS: usize = 256;
    /// Bundles make a kernel slower to compile, which pays only if it computes this many elements
    /// and has at most this many values.
    const MIN_BUNDLED_ELEMENTS: usize = 1 << 15;
    const MAX_BUNDLED_VALUES: usize = 64;
    let has_bundles = shape::count(&loops.shape) >= MIN_BUNDLED_ELEMENTS
        && loops.body.values.len() <= MAX_BUNDLED_VALUES;
    let split = AxisSplit::new(loops, out.lanes / 2 + 1);
    let vectors = split.len.div_ceil(out.lanes);
    let depth = loops.line.map_or(1, |line| loops.shape[line.axis]);
    let most = (MAX_STEPS / depth).max(1);
    let divisors = (most.div_ceil(8)..=most).filter(|steps| vectors.is_multiple_of(*steps));
    let steps = match divisors.max_by_key(|steps| steps.is_multiple_of(BUNDLE)) {
        _ if split.is_along_line => vectors,
        Some(divisor) => divisor,
        None => vectors.div_ceil(vectors.div_ceil(most)),
    };
    let max_kept = KEPT_BYTES / target.vector_bytes;
    let layout = LaneLayout { workers: 1, steps, max_kept, reloads: true, has_bundles };
    let schedule = LoopSchedule::new(loops, &split, out.lanes, &layout);
    for_each_item(out, |out| schedule.render(out));
    let vectors = schedule.items * steps * if split.is_along_line { 1 } else { depth };
    let cost = vectors * (4 + 2 * loops.body.values.len());
    CpuWorkSize { items: schedule.items, scratch_bytes: 0, cost }
}

fn render_attention(out: &mut Renderer, work: &AttentionKernel, target: CpuTarget) -> CpuWorkSize {
    /// The number of keys whose logits are held at once.
    const BLOCK: usize = 64;
    let lanes = out.lanes;
    // Each vector of queries has four accumulators, and these should fill half of the registers.
    // Allow at least three vectors, since fewer than twelve accumulators would stall on FMA
    // latency.
    let vectors = work.queries.div_ceil(lanes).min((target.registers / 8).max(3));
    out.define("TILE_VECTORS", vectors);
    out.define("BLOCK", BLOCK);
    attention::functions(out, work, [vectors * lanes, BLOCK]);
    out.paste(include_str!("attention.h"));
    let [width, values] = work.widths.map(|width| width.next_multiple_of(lanes));
    let scratch = vectors * (width + values + 2 * BLOCK) + BLOCK * width.max(values) / lanes;
    let items = work.batch * work.queries.div_ceil(vectors * lanes);
    let cost = items * vectors * work.keys * (width + values);
    CpuWorkSize { items, scratch_bytes: scratch * target.vector_bytes, cost }
}
