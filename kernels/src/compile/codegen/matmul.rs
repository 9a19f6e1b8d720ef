//! Generates the graph-specific functions of a matmul kernel, which load a vector of each operand
//! and run the epilogue on a vector of the result. Each dialect has a driver, a fixed header that
//! calls them from its tiled loops.
//!
//! If several products share the kernel, the driver sees their right operands side by side as one
//! matrix. Each is padded with zeros to whole tiles.

use super::frame::VectorFrame;
use super::loops;
use super::renderer::{Dialect, Renderer};
use crate::compile::ir::{BufferAccess, MatmulKernel};
use crate::primitives::MatmulPrecision;
use crate::primitives::index::LoopVar;

/// The tile size of a matmul's loops. Each dimension is padded to a multiple of it.
#[derive(Clone, Copy)]
pub(super) struct MatmulTile {
    pub rows: usize,
    pub columns: usize,
    pub depth: usize,
}

/// How a generated load function hands a vector of an operand to the matmul's tiled loops.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum OperandSink {
    /// Returned in the type that the matmul computes in (f32 or f64).
    Returned,
    /// Copied without conversion to the shared memory at the parameter `to`.
    Staged,
}

/// The number of panels (strips of `columns` columns) in the right operands of all matrix products
/// that share this kernel.
pub(super) fn panels(matmul: &MatmulKernel, columns: usize) -> usize {
    matmul.parts.iter().map(|part| part.columns.div_ceil(columns)).sum()
}

/// Whether the right operand is contiguous along the summed dimension, and so is best read along
/// it.
pub(super) fn is_transposed(matmul: &MatmulKernel) -> bool {
    let offset = &matmul.parts[0].right.offset;
    offset.stride(LoopVar::Depth) == Some(1) && offset.stride(LoopVar::Column) != Some(1)
}

/// Emits what the fixed, tiled loops of a matmul need: macros with its sizes, the operand loads
/// `KERNEL(left)` and `KERNEL(right)`, and the epilogue `KERNEL(finish)`. A quantised right operand
/// gets no `KERNEL(right)`. In C, `KERNEL(right)` comes with `KERNEL(fetch)`, which prefetches the
/// same vector.
pub(super) fn functions(
    out: &mut Renderer,
    matmul: &MatmulKernel,
    tile: MatmulTile,
    sink: OperandSink,
) {
    let (register, lanes, is_transposed) = (matmul.register, out.lanes, is_transposed(matmul));
    out.define("BATCH", matmul.batch);
    out.define("ROWS", matmul.rows);
    out.define("DEPTH", matmul.depth);
    out.define("PANELS", panels(matmul, tile.columns));
    out.define("RIGHT_IS_TRANSPOSED", u8::from(is_transposed));
    out.define_working_type(register);

    let rows = (LoopVar::Row, matmul.rows, matmul.rows.next_multiple_of(tile.rows));
    let depth = (LoopVar::Depth, matmul.depth, matmul.depth.next_multiple_of(tile.depth));
    let columns = |len: usize| (LoopVar::Column, len, len.next_multiple_of(tile.columns));
    let parameters =
        |single: &str| format!("PARAMETERS, index_t batch, index_t {single}, index_t step");
    let head = |name: &str, single: &str| {
        let parameters = parameters(single);
        match sink {
            OperandSink::Returned => format!("INLINE {register}_v KERNEL({name})({parameters})"),
            OperandSink::Staged => format!("INLINE void KERNEL({name})({parameters}, f16_v *to)"),
        }
    };
    let load = |out: &mut Renderer, from: &BufferAccess| {
        let statement = match (sink, matmul.precision, out.whole(from)) {
            (OperandSink::Returned, MatmulPrecision::Tf32, _) => {
                format!("return through_tf32({});", out.load(from))
            }
            (OperandSink::Returned, ..) => format!("return {};", out.load(from)),
            (OperandSink::Staged, _, Some((address, test))) => {
                format!("copy_async(to, {address}, {});", test.as_deref().unwrap_or("true"))
            }
            (OperandSink::Staged, ..) => format!("*to = {};", out.load_raw(from)),
        };
        out.line(statement);
    };
    // Emits a branch for each of the matrix products that share this kernel, whose columns lie side
    // by side. `counter` selects the branch, and counts in units of `unit` columns. In the code
    // that `inside` emits, it is relative to that product's start.
    let by_part =
        |out: &mut Renderer, counter: &str, unit: usize, inside: &dyn Fn(&mut Renderer, usize)| {
            let mut start = 0;
            for (at, part) in matmul.parts.iter().enumerate() {
                let end = start + columns(part.columns).2 / unit;
                let otherwise = if at > 0 { "else " } else { "" };
                let is_last = at + 1 == matmul.parts.len();
                let test = if is_last { String::new() } else { format!("if ({counter} < {end})") };
                out.block(format!("{otherwise}{test}").trim_end(), |out| {
                    if start > 0 {
                        out.line(format!("{counter} -= {start};"));
                    }
                    inside(out, at);
                });
                start = end;
            }
        };

    out.block(head("left", "row"), |out| {
        load(out, &VectorFrame { single: rows, vector: depth, lanes }.access(&matmul.left))
    });
    let with_right = |out: &mut Renderer, inside: &dyn Fn(&mut Renderer, &BufferAccess)| {
        let (counter, unit) = if is_transposed { ("column", 1) } else { ("step", lanes) };
        by_part(out, counter, unit, &|out, at| {
            let columns = columns(matmul.parts[at].columns);
            let (single, vector) = if is_transposed { (columns, depth) } else { (depth, columns) };
            inside(out, &VectorFrame { single, vector, lanes }.access(&matmul.parts[at].right));
        });
    };
    if !matches!(matmul.precision, MatmulPrecision::Blocks { .. }) {
        let single = if is_transposed { "column" } else { "depth" };
        out.block(head("right", single), |out| with_right(out, &load));
        if out.dialect == Dialect::C {
            out.block(format!("INLINE void KERNEL(fetch)({})", parameters(single)), |out| {
                with_right(out, &|out, from| {
                    let at = out.index(&from.offset.without(LoopVar::Lane));
                    out.line(format!("FETCH({}, {at}, 2);", out.pointer(from.buffer)));
                });
            });
        }
    }
    let finish =
        format!("PARAMETERS, index_t batch, index_t row, index_t step, {register}_v product");
    out.block(format!("INLINE void KERNEL(finish)({finish})"), |out| {
        out.line("if (row >= ROWS) return;");
        by_part(out, "step", lanes, &|out, at| {
            let part = &matmul.parts[at];
            let single = (LoopVar::Row, matmul.rows, matmul.rows);
            let frame = VectorFrame { single, vector: columns(part.columns), lanes };
            loops::epilogue(out, &frame.body(&part.epilogue));
        });
    });
}
