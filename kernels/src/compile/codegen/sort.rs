//! Generates one pass of a merge sort. Its loops are in `sort.h`, which is valid C and CUDA.

use super::renderer::{Dialect, Renderer};
use crate::compile::ir::SortKernel;

/// Emits the function `KERNEL(item)`, and returns the number of work items to call it for.
pub(super) fn item_function(out: &mut Renderer, sort: &SortKernel) -> usize {
    let SortKernel { lines, pass, source, result } = sort;
    // Each work item of a merge begins with a binary search, which its share of the records has to
    // outweigh. A GPU gets small shares, since it needs many threads.
    let share = match (pass.previous(), out.dialect) {
        (Some(_), Dialect::C) => 1024,
        (Some(_), Dialect::Cuda) => 16,
        (None, _) => pass.kept(),
    };
    let shares = pass.kept().div_ceil(share);
    out.define("LEN", pass.len);
    out.define("SPAN", pass.span);
    out.define("RUNS", pass.runs());
    out.define("KEPT", pass.kept());
    out.define("RECORDS", pass.records());
    out.define_buffer("RESULT", result);
    out.define("IS_MERGE", u8::from(pass.previous().is_some()));
    if let Some(previous) = pass.previous() {
        out.define_buffer("SOURCE", source);
        out.define("SOURCE_KEPT", previous.kept());
        out.define("SOURCE_RECORDS", previous.records());
        out.define("SHARE", share);
        out.define("SHARES", shares);
    } else {
        out.define("IS_DESCENDING", u8::from(pass.descending));
        out.element_function("element", "index_t row, index_t column", source);
    }
    out.paste(include_str!("sort.h"));
    lines * pass.runs() * shares
}
