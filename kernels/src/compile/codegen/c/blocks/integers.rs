//! Products of a K format with values that were rounded to `Q8_K`. Both sides' codes are multiplied as integers.
//!
//! In those formats, 32 codes or 4 groups' numbers in a row have the same bits of neighbouring bytes.

use super::format::{self, BitRange, groups, meant, places};
use super::{FACTORS, MULTIPLY};
use crate::compile::codegen::c::CpuTarget;
use crate::compile::codegen::renderer::{Renderer, list};
use crate::compile::ir::{IrKernel, KernelKind, MatmulKernel};
use crate::primitives::MatmulPrecision;
use crate::tensor::quant::layout::{self, BlockLayout, CodeEncoding};

/// The codes in a vector.
const RUN: usize = 32;
/// The bytes that `picked` chooses from.
const WINDOW: usize = 16;

/// A product that is taken in integers.
#[derive(Clone, Copy)]
pub(in crate::compile::codegen::c) struct Integers {
    zero_point: u8,
}

impl Integers {
    pub const LANES: usize = RUN / 4;

    /// If this kernel can be one. Only K formats have scales for groups, and only x86 has vectors that are so wide.
    pub fn of(kernel: &IrKernel, target: CpuTarget) -> Option<Self> {
        let KernelKind::Matmul(MatmulKernel {
            factors: MatmulPrecision::Blocks { quant, left_is_q8_k: true },
            ..
        }) = kernel.work
        else {
            return None;
        };
        let BlockLayout { codes, group_scales, .. } = layout::of(quant);
        let CodeEncoding::Less(zero_point) = codes.meaning else { return None };
        let fits = group_scales.is_some() && target.vector_bytes >= RUN && !kernel.is_wide();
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
        let fields = places(layout.codes, layout.len, run * RUN).into_iter().map(|bits| {
            let BitRange { byte, shift, place, .. } = bits;
            format!("(run_at(block + {byte}) >> {shift} & {:#x}) << {place}", mask(bits))
        });
        let codes = Vec::from_iter(fields).join(" | ");
        out.line(format!("FOR_ROWS totals[r] += KERNEL(dot)({codes}, factors, left + r, {run});"));
    }
    out.line("FOR_ROWS KERNEL(add)(totals[r], factors, left + r, &sums[0][r], &sums[1][r]);");
}

/// Stores each group's scale as an integer in both halves of a lane, then the minimums, and then the block's scale.
fn factors(out: &mut Renderer, layout: BlockLayout) {
    let groups = groups(layout);
    let kinds = Vec::from_iter(layout.group_scales.into_iter().chain(layout.group_minimums));
    let fours = (0..format::factors(layout)).step_by(4);
    let fours = Vec::from_iter(fours.map(|at| places(kinds[at / groups], groups, at % groups)));
    for at in (0..format::factors(layout)).step_by(out.lanes) {
        let (bytes, first) = (sixteen(layout, &fours[at / WINDOW * 4..][..4]), at % WINDOW);
        let factor = match (kinds[at / groups].meaning, format::minimum(layout)) {
            (meaning, Some(common)) if at >= groups => {
                format!("{common} * {}", meant(meaning, &format!("in_lanes({bytes}, {first})")))
            }
            (CodeEncoding::Less(zero), _) => format!("in_halves({bytes}, {first}, {zero})"),
            _ => format!("in_halves(({bytes}) ^ 0x80808080, {first}, 128)"),
        };
        out.line(format!("store_f32(to + {at}, {factor});"));
    }
    let (at, scale) = (format::factors(layout), format::scale(layout));
    out.line(format!("to[{at}] = finite_or_nan({scale})[0];"));
}

/// A vector with sixteen numbers as bytes, in each of its halves. `fours` has the fields of every fourth.
fn sixteen(layout: BlockLayout, fours: &[Vec<BitRange>]) -> String {
    let start =
        fours.iter().flatten().fold(layout.bytes - WINDOW, |least, bits| least.min(bits.byte));
    let field = |field: usize| {
        let each = |of: &dyn Fn(BitRange) -> usize| {
            let lanes =
                fours.iter().chain(fours).map(|four| four.get(field).map_or(0, |&bits| of(bits)));
            format!("(u32_v){{{}}}", list(lanes.map(|lane| format!("{lane:#x}"))))
        };
        let bytes = each(&|bits| (bits.byte - start) * 0x0101_0101 + 0x0302_0100);
        let (shifts, places) = (each(&|bits| bits.shift), each(&|bits| bits.place));
        format!(
            "(picked(window_at(block + {start}), {bytes}) >> {shifts} & {}) << {places}",
            each(&mask)
        )
    };
    Vec::from_iter((0..fours.iter().map(Vec::len).fold(0, usize::max)).map(field)).join(" | ")
}

/// Keeps a field in each byte of a lane.
fn mask(bits: BitRange) -> usize {
    ((1 << bits.width) - 1) * 0x0101_0101
}
