//! Generates a scatter. Its loops are in `scatter.h`, which is valid C and CUDA.

use super::renderer::{Dialect, Renderer};
use crate::compile::ir::ScatterKernel;

/// Emits the function `KERNEL(item)`, and returns the number of work items to call it for.
///
/// Every work item reads all indices of its columns. It therefore gets at least as many target rows
/// as there are indices, which keeps the work linear in the sizes of the operands.
pub(super) fn item_function(out: &mut Renderer, scatter: &ScatterKernel) -> usize {
    let ScatterKernel { batch, targets, updates, columns, .. } = *scatter;
    let (tile_rows, tile_columns) = match out.dialect {
        Dialect::C => ((8 * updates).max(1024), columns.div_ceil(columns.div_ceil(256))),
        // Neighbouring threads get neighbouring columns, so that their accesses are coalesced.
        Dialect::Cuda => (updates, 1),
    };
    let (row_tiles, column_tiles) = (targets.div_ceil(tile_rows), columns.div_ceil(tile_columns));
    out.define("TARGETS", targets);
    out.define("UPDATES", updates);
    out.define("COLUMNS", columns);
    out.define("TILE_ROWS", tile_rows);
    out.define("TILE_COLUMNS", tile_columns);
    out.define("ROW_TILES", row_tiles);
    out.define("COLUMN_TILES", column_tiles);
    out.define("ADDS", u8::from(scatter.adds));
    out.define_working_type(scatter.result.dtype);
    out.define_buffer("RESULT", &scatter.result);
    let operands = [("start", &scatter.start), ("target", &scatter.ids), ("update", &scatter.src)];
    for (name, from) in operands {
        out.element_function(name, "index_t batch, index_t row, index_t column", from);
    }
    out.paste(include_str!("scatter.h"));
    batch * row_tiles * column_tiles
}
