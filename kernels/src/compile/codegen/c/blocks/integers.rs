//! The integer path of the quantised matmul, for weights in one of GGML's K formats (such as
//! `Q4_K`) and activations that were rounded to `Q8_K`. The quantised values (codes) of both
//! operands are multiplied as integers.
//!
//! It relies on a property of the K formats: each run of 32 codes, and each run of 4 group scales
//! or minimums, occupies the same bit positions in consecutive bytes.

use super::format::{self, BitRange, bit_ranges, decoded, groups};
use super::{FACTORS, MULTIPLY};
use crate::compile::codegen::c::CpuTarget;
use crate::compile::codegen::renderer::{Renderer, list};
use crate::compile::ir::{IrKernel, KernelKind, MatmulKernel};
use crate::primitives::MatmulPrecision;
use crate::tensor::quant::layout::{self, BlockLayout, CodeEncoding};

/// The number of quantised values in a vector, at one byte each.
const RUN: usize = 32;
/// The number of bytes that the byte shuffle `picked` in `unpack.h` selects from.
const WINDOW: usize = 16;

/// The parameters of a quantised matmul that is computed in integers.
#[derive(Clone, Copy)]
pub(in crate::compile::codegen::c) struct Integers {
    zero_point: u8,
}

impl Integers {
    pub const LANES: usize = RUN / 4;

    /// Returns `Some` if `kernel` is a quantised matmul that can be computed in integers. That
    /// needs `Q8_K` activations, weights with a scale for each sub-block, as in GGML's K formats,
    /// and vectors of at least 32 bytes, which only x86 targets have.
    pub fn detect(kernel: &IrKernel, target: CpuTarget) -> Option<Self> {
        let KernelKind::Matmul(MatmulKernel { precision, .. }) = kernel.work else { return None };
        let MatmulPrecision::Blocks { quant, left_is_q8_k: true } = precision else { return None };
        let BlockLayout { codes, group_scales, .. } = layout::of(quant);
        let CodeEncoding::Biased(zero_point) = codes.meaning else { return None };
        let fits = group_scales.is_some() && target.vector_bytes >= RUN && !kernel.uses_f64();
        fits.then_some(Self { zero_point })
    }

    pub(super) fn render(self, out: &mut Renderer, layout: BlockLayout) {
        out.define("GROUP_LEN", layout.group);
        out.define("ZERO_POINT", self.zero_point);
        out.define("HAS_MINIMUMS", u8::from(layout.minimum.is_some()));
        out.paste(include_str!("integers.h"));
        out.block(FACTORS, |out| factors(out, layout));
        out.block(MULTIPLY, |out| multiply(out, layout));
    }
}

fn multiply(out: &mut Renderer, layout: BlockLayout) {
    out.line("u32_v totals[TILE_ROWS] = {0};");
    for run in 0..layout.len / RUN {
        let fields = bit_ranges(layout.codes, layout.len, run * RUN).into_iter().map(|bits| {
            let BitRange { byte, shift, place, .. } = bits;
            format!("(run_at(block + {byte}) >> {shift} & {:#x}) << {place}", mask(bits))
        });
        let codes = Vec::from_iter(fields).join(" | ");
        out.line(format!("FOR_ROWS totals[r] += KERNEL(dot)({codes}, factors, left + r, {run});"));
    }
    out.line("FOR_ROWS KERNEL(add)(totals[r], factors, left + r, &sums[0][r], &sums[1][r]);");
}

/// Emits the code that unpacks a quantised block's scales and minimums. It stores the scale of each
/// group (sub-block) as an integer in both 16-bit halves of a lane, then the minimums, and then the
/// block's own scale.
fn factors(out: &mut Renderer, layout: BlockLayout) {
    let groups = groups(layout);
    let kinds = Vec::from_iter(layout.group_scales.into_iter().chain(layout.group_minimums));
    let fours = (0..format::factors(layout)).step_by(4);
    let fours = Vec::from_iter(fours.map(|at| bit_ranges(kinds[at / groups], groups, at % groups)));
    for at in (0..format::factors(layout)).step_by(out.lanes) {
        let (bytes, first) = (window(layout, &fours[at / WINDOW * 4..][..4]), at % WINDOW);
        let factor = match (kinds[at / groups].meaning, format::minimum(layout)) {
            (meaning, Some(common)) if at >= groups => {
                format!("{common} * {}", decoded(meaning, &format!("in_lanes({bytes}, {first})")))
            }
            (CodeEncoding::Biased(zero), _) => format!("in_halves({bytes}, {first}, {zero})"),
            _ => format!("in_halves(({bytes}) ^ 0x80808080, {first}, 128)"),
        };
        out.line(format!("const f32_v from{at} = {factor};"));
    }
    // A store might change the block as far as the C compiler knows. With the stores last, it
    // unpacks bytes that the scales and the minimums share only once.
    for at in (0..format::factors(layout)).step_by(out.lanes) {
        out.line(format!("store_f32(to + {at}, from{at});"));
    }
    let (at, scale) = (format::factors(layout), format::scale(layout));
    out.line(format!("to[{at}] = finite_or_nan({scale})[0];"));
}

/// A C expression for a vector that holds sixteen of a quantised block's group scales or minimums
/// as bytes, repeated in both of its 128-bit halves. `fours` locates the bits of every fourth one,
/// and the next three follow in consecutive bytes.
fn window(layout: BlockLayout, fours: &[Vec<BitRange>]) -> String {
    let start =
        fours.iter().flatten().fold(layout.bytes - WINDOW, |least, bits| least.min(bits.byte));
    let field = |field: usize| {
        let each = |property: &dyn Fn(BitRange) -> usize| {
            let both_halves = fours.iter().chain(fours);
            let lanes = both_halves.map(|four| four.get(field).copied().map_or(0, property));
            format!("(u32_v){{{}}}", list(lanes.map(|lane| format!("{lane:#x}"))))
        };
        let bytes = each(&|bits| (bits.byte - start) * 0x0101_0101 + 0x0302_0100);
        let (shifts, places) = (each(&|bits| bits.shift), each(&|bits| bits.place));
        let masks = each(&mask);
        format!("(picked(window_at(block + {start}), {bytes}) >> {shifts} & {masks}) << {places}")
    };
    Vec::from_iter((0..fours.iter().map(Vec::len).fold(0, usize::max)).map(field)).join(" | ")
}

/// A mask of the field's width, repeated in each byte of a 32-bit lane.
fn mask(bits: BitRange) -> usize {
    ((1 << bits.width) - 1) * 0x0101_0101
}
