//! Generates the graph-specific functions of an attention kernel, which load a vector of each
//! operand, compute a logit, and store a vector of the result. Each dialect has a driver, a fixed
//! header that calls them as it loops over the keys.

use super::frame::VectorFrame;
use super::loops;
use super::renderer::{Renderer, constant};
use crate::DType;
use crate::compile::ir::{AttentionKernel, BufferAccess};
use crate::primitives::index::LoopVar;

/// Emits the functions that load attention's operands, compute a logit and store the result, and
/// the macros with its sizes. The fixed loops in `attention.h` or `attention.cuh` call them. Those
/// pad the queries and keys to multiples of `query_tile` and `key_tile`, and the padding reads as
/// zero.
pub(super) fn functions(
    out: &mut Renderer,
    attention: &AttentionKernel,
    [query_tile, key_tile]: [usize; 2],
) {
    let AttentionKernel { register, queries, keys, widths, logits, .. } = *attention;
    let lanes = out.lanes;
    out.define("BATCH", attention.batch);
    out.define("QUERIES", queries);
    out.define("KEYS", keys);
    out.define("WIDTH", widths[0]);
    out.define("VALUE_WIDTH", widths[1]);
    out.define("LEAST_OFFSET", format!("({})", logits.band[0]));
    out.define("MOST_OFFSET", format!("({})", logits.band[1]));
    out.define("HAS_MASK", u8::from(attention.mask.is_some()));
    out.define_working_type(register);

    let rows = (LoopVar::Row, queries, queries.next_multiple_of(query_tile));
    let columns = (LoopVar::Column, keys, keys.next_multiple_of(key_tile));
    let [width, value_width] = widths.map(|len| (LoopVar::Depth, len, len.next_multiple_of(lanes)));
    let mut reader = |name: &str, counter: &str, (single, vector), from: &BufferAccess| {
        let parameters = format!("PARAMETERS, index_t batch, index_t {counter}, index_t step");
        out.block(format!("INLINE {register}_v KERNEL({name})({parameters})"), |out| {
            let mut loaded = out.load(&VectorFrame { single, vector, lanes }.access(from));
            if from.dtype == DType::Bool {
                let widened =
                    if register == DType::F64 { format!("promote_f32({loaded})") } else { loaded };
                let [attended, masked] =
                    [0.0, f64::NEG_INFINITY].map(|value| constant(value, register));
                loaded = format!("select_{register}({widened}, {attended}, {masked})");
            }
            out.line(format!("return {loaded};"));
        });
    };
    reader("query", "row", (rows, width), &attention.query);
    reader("key", "column", (columns, width), &attention.key);
    reader("value", "column", (columns, value_width), &attention.value);
    attention.mask.iter().for_each(|mask| reader("mask", "row", (rows, columns), mask));

    out.block(format!("INLINE {register}_v KERNEL(logit)({register}_v product)"), |out| {
        let scaled = format!("mul_{register}(product, {})", constant(logits.scale, register));
        let capped = logits.softcap.map(|cap| constant(cap, register)).map(|cap| {
            format!("mul_{register}({cap}, tanh_{register}(div_{register}({scaled}, {cap})))")
        });
        out.line(format!("return {};", capped.unwrap_or(scaled)));
    });
    let parameters =
        format!("PARAMETERS, index_t batch, index_t row, index_t step, {register}_v product");
    out.block(format!("INLINE void KERNEL(finish)({parameters})"), |out| {
        out.line("if (row >= QUERIES) return;");
        let frame =
            VectorFrame { single: (LoopVar::Row, queries, queries), vector: value_width, lanes };
        loops::epilogue(out, &frame.body(&attention.epilogue));
    });
}
