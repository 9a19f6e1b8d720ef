//! The general path of the quantised matmul: dequantises each weight to `f32`, and multiplies in
//! `f32`.

use super::format::{self, BitRange, bit_ranges, decoded, groups};
use super::{FACTORS, MULTIPLY};
use crate::compile::codegen::renderer::{Renderer, list};
use crate::tensor::quant::layout::{BlockLayout, IntegerFields};
use std::ops::Range;

/// The widest quantised value, in bits, that the table lookup `looked_up` in `unpack.h` can decode.
/// It ignores any higher bits.
const TABLE_BITS: usize = 4;

pub(super) fn render(out: &mut Renderer, layout: BlockLayout) {
    let reader = BlockReader { layout, lanes: out.lanes };
    out.paste(include_str!("floats.h"));
    out.block(FACTORS, |out| reader.factors(out));
    out.block(MULTIPLY, |out| reader.multiply(out));
}

struct BlockReader {
    layout: BlockLayout,
    lanes: usize,
}

impl BlockReader {
    /// Emits the code that unpacks the scale and minimum of each group (sub-block) of a quantised
    /// block. It stores whole vectors, and later stores overwrite any surplus lanes.
    fn factors(&self, out: &mut Renderer) {
        let (layout, groups) = (self.layout, groups(self.layout));
        let scales = (format::scale(layout), layout.group_scales);
        let minimums = format::minimum(layout).map(|per_block| (per_block, layout.group_minimums));
        for (kind, (per_block, numbers)) in [scales].into_iter().chain(minimums).enumerate() {
            for first in (0..groups).step_by(self.lanes) {
                let per_group = numbers.map_or(String::new(), |numbers| {
                    let wanted = first..groups.min(first + self.lanes);
                    let bits = self.bits(numbers, groups, wanted, 32);
                    format!(" * {}", decoded(numbers.meaning, &bits))
                });
                let at = kind * groups + first;
                out.line(format!("store_f32(to + {at}, {per_block}{per_group});"));
            }
        }
    }

    fn multiply(&self, out: &mut Renderer) {
        let BlockLayout { codes, len, group, minimum, .. } = self.layout;
        let has_table = self.lanes == 1 << TABLE_BITS && codes.width() <= TABLE_BITS;
        for (step, first) in (0..len).step_by(self.lanes).enumerate() {
            let factor = |kind: usize| {
                format!("fill_f32(factors[{}])", kind * groups(self.layout) + first / group)
            };
            let values = |bits: &str| match (decoded(codes.meaning, bits), minimum) {
                (codes, None) => format!("{codes} * {}", factor(0)),
                (codes, _) => format!("fma_f32({codes}, {}, {})", factor(0), factor(1)),
            };
            let bits = |read| self.bits(codes, len, first..first + self.lanes, read);
            let weights = match has_table {
                true => format!("looked_up({}, {})", values("ALL_CODES"), bits(TABLE_BITS)),
                false => values(&bits(32)),
            };
            let sum = format!("sums[{}][r]", step % 2);
            out.line(format!(
                "FOR_ROWS {sum} = fma_f32({weights}, left[r].values[{step}], {sum});"
            ));
        }
    }

    /// A C expression for a vector that holds the raw bits of the integers `wanted`, out of the
    /// `count` that `numbers` packs into a quantised block. Only the lowest `read` bits of each
    /// lane have to be correct.
    fn bits(
        &self,
        numbers: IntegerFields,
        count: usize,
        wanted: Range<usize>,
        read: usize,
    ) -> String {
        let mut pending: Vec<Vec<BitRange>> =
            wanted.map(|at| bit_ranges(numbers, count, at)).collect();
        let mut terms = vec![];
        // Each term extracts one bit field for every lane whose field lies within the same vector
        // load.
        while let Some(lowest) = pending.iter().filter_map(|fields| Some(fields.last()?.byte)).min()
        {
            let start = lowest.min(self.layout.bytes - self.lanes);
            let is_reached = |bits: &mut BitRange| bits.byte < start + self.lanes;
            let taken: Vec<_> =
                pending.iter_mut().map(|fields| fields.pop_if(is_reached)).collect();
            let each = |property: &dyn Fn(BitRange) -> usize| {
                let in_lane = |lane: usize| taken.get(lane).copied().flatten().map_or(0, property);
                list((0..self.lanes).map(|lane| in_lane(lane).to_string()))
            };
            let bytes =
                format!("PICK(bytes_at(block + {start}), {})", each(&|bits| bits.byte - start));
            // No mask is needed if the bits above a field are shifted out, or are never read.
            let needs_no_mask =
                |bits: BitRange| bits.shift + bits.width == 8 || bits.place + bits.width >= read;
            let mask = match taken.iter().all(|bits| bits.is_some_and(needs_no_mask)) {
                true => String::new(),
                false => format!(" & (u32_v){{{}}}", each(&|bits| (1 << bits.width) - 1)),
            };
            let (shifts, places) = (each(&|bits| bits.shift), each(&|bits| bits.place));
            terms.push(format!("({bytes} >> (u32_v){{{shifts}}}{mask}) << (u32_v){{{places}}}"));
        }
        format!("({})", terms.join(" | "))
    }
}
