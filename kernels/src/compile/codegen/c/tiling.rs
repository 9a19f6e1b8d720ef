//! Chooses the register tile and cache block sizes for the CPU matmul, whose loops are in
//! `matmul.h`.

use super::{CpuTarget, CpuWorkSize, STREAM_BYTES};
use crate::compile::codegen::matmul::{self, MatmulTile, OperandSink};
use crate::compile::codegen::renderer::Renderer;
use crate::compile::ir::MatmulKernel;

/// The size limit for a packed panel (one tile of columns) of the right operand. Every tile of rows
/// reads the panel again, so it should stay in cache.
const PANEL_BYTES: usize = 32 << 10;
/// The most rows in a cache block of the result, before rounding up to whole register tiles.
const BLOCK_ROWS: usize = 256;
/// The limit on the bytes in one row of a cache block's partial sums.
const BLOCK_ROW_BYTES: usize = 2 << 10;

pub(super) fn render(out: &mut Renderer, matmul: &MatmulKernel, target: CpuTarget) -> CpuWorkSize {
    let lanes = out.lanes;
    let widest = matmul.parts.iter().map(|part| part.columns).max().expect("a product has parts");
    // Three quarters of the registers hold accumulators, and the rest hold operands.
    let vectors = least_padding(widest.div_ceil(lanes), target.registers / 8);
    let rows = least_padding(matmul.rows, (target.registers * 3 / 4 / vectors).min(12));
    // A tile with few rows is made wider, since eight accumulators only just hide the latency of an
    // FMA.
    let vectors = match matmul.rows > rows && rows * vectors < 12 {
        true => least_padding(widest.div_ceil(lanes), 12 / rows),
        false => vectors,
    };
    let tile = MatmulTile { rows, columns: vectors * lanes, depth: lanes };
    let (row_tiles, panels) = (matmul.rows.div_ceil(rows), matmul::panels(matmul, tile.columns));

    // With a single tile of rows, each element of the right operand is used once, so packing it
    // would not pay.
    let is_direct = row_tiles == 1 && !matmul::is_transposed(matmul);
    let panel_row_bytes = vectors * target.vector_bytes;
    let max_depth = if is_direct { 16 } else { (PANEL_BYTES / panel_row_bytes).min(256) };
    let block_depth = even_share(matmul.depth.div_ceil(lanes), (max_depth / lanes).max(1)) * lanes;
    let mut block_tiles = even_share(row_tiles, BLOCK_ROWS.div_ceil(rows));
    let mut block_panels = even_share(panels, BLOCK_ROW_BYTES / panel_row_bytes);
    let items = |tiles, block_panels| {
        matmul.batch * row_tiles.div_ceil(tiles) * panels.div_ceil(block_panels)
    };
    // Shrink the blocks until there is a work item for every thread.
    while items(block_tiles, block_panels) < target.threads && block_tiles * block_panels > 1 {
        if block_panels > 1 && block_panels * tile.columns >= block_tiles * rows || block_tiles == 1
        {
            block_panels = block_panels.div_ceil(2);
        } else {
            block_tiles = block_tiles.div_ceil(2);
        }
    }

    out.define("TILE_ROWS", rows);
    out.define("TILE_VECTORS", vectors);
    out.define("BLOCK_ROWS", block_tiles * rows);
    out.define("BLOCK_PANELS", block_panels);
    out.define("BLOCK_DEPTH", block_depth);
    out.define("RIGHT_IS_DIRECT", u8::from(is_direct));
    let right_bytes = matmul.depth * panels * panel_row_bytes;
    out.define("RIGHT_IS_FAR", u8::from(!is_direct && right_bytes >= STREAM_BYTES));
    matmul::functions(out, matmul, tile, OperandSink::Returned);
    out.paste(include_str!("matmul.h"));

    let scratch =
        block_tiles * rows * (block_depth / lanes + block_panels * vectors) + block_depth * vectors;
    CpuWorkSize {
        items: items(block_tiles, block_panels),
        scratch_bytes: scratch * target.vector_bytes,
        cost: matmul.batch * (matmul.rows + 4) * panels * vectors * (matmul.depth + 16),
    }
}

/// The piece size that splits `total` evenly into the fewest pieces of at most `max`.
fn even_share(total: usize, max: usize) -> usize {
    total.div_ceil(total.div_ceil(max))
}

/// The tile size of at most `max` that covers `total` at the lowest cost. Each tile has a fixed
/// overhead, so a smaller size wins only if it saves much padding.
fn least_padding(total: usize, max: usize) -> usize {
    let cost = |&size: &usize| total.div_ceil(size) * (2 * size + 1);
    (1..=max).rev().min_by_key(cost).expect("max is not zero")
}
