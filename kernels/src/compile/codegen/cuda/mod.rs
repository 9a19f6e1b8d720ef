//! The CUDA dialect. In a loop kernel, each thread handles one vector, or shares a reduction over
//! one row with other threads of its warp or block. The threads that share a row are its workers.

use super::loops::{AxisSplit, LaneLayout, LoopSchedule};
use super::matmul::{self, MatmulTile, OperandSink};
use super::renderer::{Dialect, Renderer};
use super::{GeneratedSource, attention, scatter, sort};
use crate::DType;
use crate::compile::CompiledPlan;
use crate::compile::ir::{
    AttentionKernel, IrBuffer, IrKernel, KernelKind, LoopKernel, MatmulKernel,
};
use crate::primitives::MatmulPrecision;
use crate::tensor::{dtype, shape};

/// The size of the widest load that a thread can make.
const LOAD_BYTES: usize = 16;
/// The number of a row's elements that each thread reduces, unless the row would then need more
/// than `MAX_WORKERS` threads.
const ELEMENTS_PER_WORKER: usize = 32;
const MAX_WORKERS: usize = 512;
/// The number of elements that a thread may keep in registers between its passes over a row.
const MAX_KEPT: usize = 64;
/// With fewer blocks than this, a large GPU has idle multiprocessors.
const FULL_GRID: usize = 128;

const ENTRY: &str =
    r#"extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(run)(PARAMETERS)"#;

/// How to launch one generated CUDA kernel.
pub(crate) struct CudaKernelCall {
    pub name: String,
    pub buffers: Vec<IrBuffer>,
    pub size: LaunchSize,
}

#[derive(Clone, Copy)]
pub(crate) struct LaunchSize {
    pub blocks: usize,
    pub threads: usize,
    pub shared_bytes: usize,
}

/// Generates the CUDA source of a compiled program, and a launch for each of its kernels.
/// `has_tensor_cores` requires sm_80 or later.
pub(crate) fn generate(
    plan: &CompiledPlan,
    has_tensor_cores: bool,
) -> (String, Vec<CudaKernelCall>) {
    let headers = [
        include_str!("../common.h"),
        include_str!("instructions.cuh"),
        include_str!("vector.cuh"),
        include_str!("../bits.h"),
    ];
    let mut module =
        GeneratedSource::new(headers.join("\n") + &dtype::ALL.map(vector_names).concat());
    let call = |kernel: &IrKernel| {
        let mut out = Renderer::new(Dialect::Cuda, 0, kernel);
        out.line("namespace KERNEL(scope) {");
        let size = match &kernel.work {
            KernelKind::Loops(loops) => render_loops(&mut out, loops),
            KernelKind::Attention(attention) => render_attention(&mut out, attention),
            KernelKind::Scatter(work) => {
                render_items(&mut out, |out| scatter::item_function(out, work))
            }
            KernelKind::Sort(work) => render_items(&mut out, |out| sort::item_function(out, work)),
            KernelKind::Matmul(matmul) if has_tensor_cores && suits_tensor_cores(matmul) => {
                render_mma(&mut out, matmul)
            }
            KernelKind::Matmul(matmul) => render_matmul(&mut out, matmul),
        };
        out.line("}");
        // 32-bit index arithmetic is much faster on a GPU. Using only half of the range of `int`
        // leaves room for padding.
        let is_large = out.max_index.max((size.blocks * size.threads) as i64) >= 1 << 30;
        let index = if is_large { "long long" } else { "int" };
        out.define("index_t", index);
        out.define("unsigned_index_t", format!("unsigned {index}"));
        out.define("LANES", out.lanes);
        out.define("THREADS", size.threads);
        let buffers = out.buffers.iter().map(|buffer| buffer.0).collect();
        let prefix = module.add(out.finish());
        CudaKernelCall { name: format!("{prefix}_run"), buffers, size }
    };
    let calls = plan.kernels.iter().map(call).collect();
    (module.source, calls)
}

/// The macros that define the vector type of `dtype`, and its fill, load and store functions.
fn vector_names(dtype: DType) -> String {
    format!(
        "#define {dtype}_v Vector<{dtype}_t, LANES>\n\
         #define fill_{dtype} filled<{dtype}_t, LANES>\n\
         #define load_{dtype} loaded<{dtype}_t, LANES>\n\
         #define store_{dtype} store\n"
    )
}

fn render_loops(out: &mut Renderer, loops: &LoopKernel) -> LaunchSize {
    let split = AxisSplit::new(loops, 2);
    // Vector accesses must be aligned, so the number of lanes has to divide the row length.
    let narrowest =
        loops.body.accesses().map(|access| access.dtype.size().max(2)).min().unwrap_or(4);
    out.lanes = (LOAD_BYTES / narrowest).min(1 << split.len.trailing_zeros());
    if let Some(line) = loops.line.filter(|line| !line.is_vectorised)
        && shape::count(&loops.shape) / loops.shape[line.axis] < FULL_GRID * 1024
    {
        // With few independent reductions, one thread for each is faster, since it keeps more of
        // the GPU busy.
        out.lanes = 1;
    }
    let vectors = split.len / out.lanes;
    let workers = match split.len.div_ceil(ELEMENTS_PER_WORKER).max(vectors.min(32)) {
        wanted if split.is_along_line => wanted.next_power_of_two().min(MAX_WORKERS),
        _ => 1,
    };
    let steps = if split.is_along_line { vectors.div_ceil(workers) } else { 1 };
    let layout = LaneLayout {
        workers,
        steps,
        max_kept: MAX_KEPT / out.lanes,
        reloads: false,
        has_bundles: false,
    };
    let schedule = LoopSchedule::new(loops, &split, out.lanes, &layout);
    // If more than a warp of threads reduce one row, they synchronise with a block-wide barrier, so
    // they get a block to themselves.
    let threads = if workers > 32 { workers } else { 128 };
    out.define("WORKERS", workers);
    out.block(ENTRY, |out| {
        out.line("const index_t item = (index_t)blockIdx.x * (THREADS / WORKERS) + threadIdx.x / WORKERS;");
        out.line("const index_t worker = threadIdx.x % WORKERS;");
        out.line(format!("if (item >= {}) return;", schedule.items));
        schedule.render(out);
    });
    LaunchSize { blocks: schedule.items.div_ceil(threads / workers), threads, shared_bytes: 0 }
}

/// A kernel with one thread for each work item. `item_function` emits the function `KERNEL(item)`,
/// and returns the number of items.
fn render_items(
    out: &mut Renderer,
    item_function: impl FnOnce(&mut Renderer) -> usize,
) -> LaunchSize {
    const THREADS: usize = 128;
    out.lanes = 1;
    let items = item_function(out);
    out.block(ENTRY, |out| {
        out.line("const index_t item = (index_t)blockIdx.x * THREADS + threadIdx.x;");
        out.line(format!("if (item < {items}) KERNEL(item)(ARGUMENTS, item);"));
    });
    LaunchSize { blocks: items.div_ceil(THREADS), threads: THREADS, shared_bytes: 0 }
}

fn render_attention(out: &mut Renderer, work: &AttentionKernel) -> LaunchSize {
    const WARPS: usize = 4;
    out.lanes = 1;
    out.define("WORKERS", 32);
    attention::functions(out, work, [1, 1]);
    out.paste(include_str!("attention.cuh"));
    let blocks = (work.batch * work.queries).div_ceil(WARPS);
    LaunchSize { blocks, threads: 32 * WARPS, shared_bytes: 0 }
}

/// The number of thread blocks: one for each tile of the result.
fn blocks(matmul: &MatmulKernel, tile: MatmulTile) -> usize {
    matmul.batch * matmul.rows.div_ceil(tile.rows) * matmul::panels(matmul, tile.columns)
}

fn define_tile(out: &mut Renderer, tile: MatmulTile) {
    out.define("TILE_ROWS", tile.rows);
    out.define("TILE_COLUMNS", tile.columns);
    out.define("TILE_DEPTH", tile.depth);
}

fn render_matmul(out: &mut Renderer, matmul: &MatmulKernel) -> LaunchSize {
    let large = MatmulTile { rows: 128, columns: 128, depth: 16 };
    let tile = match matmul.register {
        DType::F32 if matmul.rows > 64 && blocks(matmul, large) >= FULL_GRID => large,
        _ if matmul.rows <= 16 => MatmulTile { rows: 16, columns: 64, depth: 64 },
        _ => MatmulTile { rows: 64, columns: 64, depth: 16 },
    };
    out.lanes = 4;
    define_tile(out, tile);
    matmul::functions(out, matmul, tile, OperandSink::Returned);
    out.paste(include_str!("matmul.cuh"));
    LaunchSize { blocks: blocks(matmul, tile), threads: 256, shared_bytes: 0 }
}

/// Whether the operands' dtypes allow tensor cores. Sizes are deliberately ignored, so that a batch
/// item's result does not depend on the batch size.
fn suits_tensor_cores(matmul: &MatmulKernel) -> bool {
    let dtype = matmul.left.dtype;
    matmul.precision == MatmulPrecision::Half
        && matches!(dtype, DType::F16 | DType::BF16)
        && matmul.parts.iter().all(|part| part.right.dtype == dtype)
}

fn render_mma(out: &mut Renderer, matmul: &MatmulKernel) -> LaunchSize {
    const STAGES: usize = 3;
    let large = MatmulTile { rows: 128, columns: 128, depth: 64 };
    let is_large = matmul.rows > 64 && blocks(matmul, large) >= FULL_GRID;
    let tile = if is_large { large } else { MatmulTile { rows: 64, columns: 64, depth: 64 } };
    out.lanes = 8;
    define_tile(out, tile);
    out.define("STAGES", STAGES);
    out.define("MMA", format!("mma_{}", matmul.left.dtype));
    matmul::functions(out, matmul, tile, OperandSink::Staged);
    out.paste(include_str!("mma.cuh"));
    let shared_bytes = STAGES * (tile.rows + tile.columns) * tile.depth * 2;
    LaunchSize { blocks: blocks(matmul, tile), threads: 128, shared_bytes }
}
