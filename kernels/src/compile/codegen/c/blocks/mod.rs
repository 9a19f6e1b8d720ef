//! Generates a CPU matmul whose right operand is read directly from quantised blocks. It combines
//! the loops in `driver.h` with functions that are generated for the block format.

mod floats;
mod format;
mod integers;

pub(super) use integers::Integers;

use super::CpuWorkSize;
use crate::compile::codegen::matmul::{self, MatmulTile, OperandSink};
use crate::compile::codegen::renderer::Renderer;
use crate::compile::ir::MatmulKernel;
use crate::tensor::quant::{Quant, layout};

/// The number of rows of activations that share one decoding of the quantised weights. Each takes
/// two registers for its accumulators.
const TILE_ROWS: usize = 4;

/// The signature of the generated C function that unpacks a quantised block's scales and minimums,
/// for the function `MULTIPLY` to use.
const FACTORS: &str = "INLINE void KERNEL(factors)(const u8_t *block, f32_t *to)";
/// The signature of the generated C function that multiplies one quantised block of weights by a
/// few rows of activations, and adds the products to the accumulators.
const MULTIPLY: &str = "INLINE void KERNEL(multiply)(const u8_t *block, const f32_t *factors, \
                        const KERNEL(stretch) *left, f32_v (*sums)[TILE_ROWS])";

pub(super) fn render(
    out: &mut Renderer,
    matmul: &MatmulKernel,
    quant: Quant,
    integers: Option<Integers>,
) -> CpuWorkSize {
    let (lanes, layout, part) = (out.lanes, layout::of(quant), &matmul.parts[0]);
    let rows = matmul.rows.min(TILE_ROWS);
    let factors = format::factors(layout) + usize::from(integers.is_some());
    out.define("TILE_ROWS", rows);
    out.define("FOR_ROWS", "UNROLL for (int r = 0; r < TILE_ROWS; r++)");
    out.define("COLUMNS", part.columns);
    out.define("BLOCK_LEN", layout.len);
    out.define("BLOCK_BYTES", layout.bytes);
    out.define("FACTORS", factors);
    let tile = MatmulTile { rows, columns: lanes, depth: lanes };
    matmul::functions(out, matmul, tile, OperandSink::Returned);
    out.block("INLINE const u8_t *KERNEL(blocks)(PARAMETERS, index_t column)", |out| {
        let start = out.index(&part.right.offset);
        out.line(format!("return {} + ({start});", out.pointer(part.right.buffer)));
    });
    match integers {
        Some(integers) => integers.render(out, layout),
        None => floats::render(out, layout),
    }
    out.paste(include_str!("driver.h"));

    let items = matmul.rows.div_ceil(rows) * part.columns.div_ceil(lanes);
    let scratch = rows * matmul.depth + matmul.depth / layout.len * factors + 2 * lanes;
    let item_cost =
        if integers.is_some() { matmul.depth * (rows + 1) / 2 } else { matmul.depth * (rows + 3) };
    CpuWorkSize { items, scratch_bytes: scratch * size_of::<f32>(), cost: items * item_cost }
}
