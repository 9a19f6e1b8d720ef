//! Writes what the driver in `blocks.h` needs to read a format, from that format's layout.

use super::Size;
use crate::compile::codegen::matmul::{self, Delivery, Tile};
use crate::compile::codegen::renderer::{Renderer, list};
use crate::compile::ir::Matmul;
use crate::tensor::quant::Quant;
use crate::tensor::quant::layout::{self, Float, Layout, Meaning, Numbers};
use std::ops::Range;

/// The rows that share one reading of the blocks. Each takes two registers.
const TILE_ROWS: usize = 4;
/// The bits of a code that `looked_up` reads.
const LOOKED_UP: usize = 4;

pub(super) fn render(out: &mut Renderer, matmul: &Matmul, quant: Quant) -> Size {
    let (lanes, layout, part) = (out.lanes, layout::of(quant), &matmul.parts[0]);
    let (format, rows) = (Format { layout, lanes }, matmul.rows.min(TILE_ROWS));
    let factors = format.groups() * format.kinds_of_factor();
    out.define("TILE_ROWS", rows);
    out.define("COLUMNS", part.columns);
    out.define("BLOCK_LEN", layout.len);
    out.define("BLOCK_BYTES", layout.bytes);
    out.define("FACTORS", factors);
    matmul::functions(out, matmul, Tile { rows, columns: lanes, depth: lanes }, Delivery::Returned);
    out.block("INLINE const u8_t *KERNEL(blocks)(PARAMETERS, index_t column)", |out| {
        let start = out.index(&part.right.offset);
        out.line(format!("return {} + ({start});", out.pointer(part.right.buffer)));
    });
    out.block("INLINE void KERNEL(factors)(const u8_t *block, f32_t *to)", |out| {
        format.factors(out)
    });
    out.block(
        "INLINE void KERNEL(multiply)(const u8_t *block, const f32_t *factors, \
         f32_v (*left)[TILE_ROWS], f32_v (*sums)[TILE_ROWS])",
        |out| format.multiply(out),
    );
    out.paste(include_str!("blocks.h"));

    let items = matmul.rows.div_ceil(rows) * part.columns.div_ceil(lanes);
    let scratch = rows * matmul.depth + matmul.depth / layout.len * factors + lanes;
    Size {
        items,
        scratch_bytes: scratch * size_of::<f32>(),
        cost: items * matmul.depth * (rows + 3),
    }
}

struct Format {
    layout: Layout,
    lanes: usize,
}

/// Where some bits of a number are.
#[derive(Clone, Copy)]
struct Bits {
    byte: usize,
    shift: usize,
    width: usize,
    /// Their place in the number.
    place: usize,
}

impl Format {
    fn groups(&self) -> usize {
        self.layout.len / self.layout.group
    }

    fn kinds_of_factor(&self) -> usize {
        1 + usize::from(self.layout.minimum.is_some())
    }

    /// Stores each group's scale, and then each one's minimum. Later stores overwrite what a vector has too much.
    fn factors(&self, out: &mut Renderer) {
        let (Layout { scale, minimum, group_scales, group_minimums, .. }, groups) =
            (self.layout, self.groups());
        let minimum = minimum.map(|(float, sign)| (float, sign, group_minimums));
        for (kind, (float, sign, numbers)) in
            [(scale, 1.0, group_scales)].into_iter().chain(minimum).enumerate()
        {
            let common = match float {
                Float::Half(at) => format!("half_at(block + {at})"),
                Float::Single(at) => format!("single_at(block + {at})"),
                Float::Exponent(at) => format!("power_at(block + {at})"),
            };
            let sign = if sign < 0.0 { "-" } else { "" };
            for first in (0..groups).step_by(self.lanes) {
                let own = numbers.map_or(String::new(), |numbers| {
                    let bits =
                        self.bits(numbers, groups, first..groups.min(first + self.lanes), 32);
                    format!(" * {}", meant(numbers.meaning, &bits))
                });
                out.line(format!(
                    "store_f32(to + {}, {sign}{common}{own});",
                    kind * groups + first
                ));
            }
        }
    }

    /// Adds one block's products to the sums.
    fn multiply(&self, out: &mut Renderer) {
        let Layout { codes, len, group, .. } = self.layout;
        let has_table = self.lanes == 1 << LOOKED_UP && codes.width() <= LOOKED_UP;
        for (step, first) in (0..len).step_by(self.lanes).enumerate() {
            let factor = |kind: usize| {
                format!("fill_f32(factors[{}])", kind * self.groups() + first / group)
            };
            let values = |bits: &str| match (meant(codes.meaning, bits), self.kinds_of_factor()) {
                (codes, 1) => format!("{codes} * {}", factor(0)),
                (codes, _) => format!("fma_f32({codes}, {}, {})", factor(0), factor(1)),
            };
            let bits = |read| self.bits(codes, len, first..first + self.lanes, read);
            let weights = match has_table {
                true => format!("looked_up({}, {})", values("ALL_CODES"), bits(LOOKED_UP)),
                false => values(&bits(32)),
            };
            let sum = format!("sums[{}][r]", step % 2);
            out.block("UNROLL for (int r = 0; r < TILE_ROWS; r++)", |out| {
                out.line(format!("{sum} = fma_f32({weights}, left[{step}][r], {sum});"));
            });
        }
    }

    /// A vector with the bits of these of a block's `count` numbers. Only its lowest `read` bits must be right.
    fn bits(&self, numbers: Numbers, count: usize, wanted: Range<usize>, read: usize) -> String {
        let mut left: Vec<Vec<Bits>> = wanted.map(|at| places(numbers, count, at)).collect();
        let mut terms = vec![];
        // Each term takes one field of each number, as far as one load reaches them.
        while let Some(least) = left.iter().filter_map(|fields| Some(fields.last()?.byte)).min() {
            let start = least.min(self.layout.bytes - self.lanes);
            let is_reached = |bits: &mut Bits| bits.byte < start + self.lanes;
            let taken: Vec<_> = left.iter_mut().map(|fields| fields.pop_if(is_reached)).collect();
            let each = |of: &dyn Fn(Bits) -> usize| {
                list(
                    (0..self.lanes)
                        .map(|lane| taken.get(lane).copied().flatten().map_or(0, of).to_string()),
                )
            };
            let bytes =
                format!("PICK(bytes_at(block + {start}), {})", each(&|bits| bits.byte - start));
            let is_alone = |bits: &Option<Bits>| {
                bits.is_some_and(|bits| {
                    bits.shift + bits.width == 8 || bits.place + bits.width >= read
                })
            };
            let mask = match taken.iter().all(is_alone) {
                true => String::new(),
                false => format!(" & (u32_v){{{}}}", each(&|bits| (1 << bits.width) - 1)),
            };
            let (shifts, places) = (each(&|bits| bits.shift), each(&|bits| bits.place));
            terms.push(format!("({bytes} >> (u32_v){{{shifts}}}{mask}) << (u32_v){{{places}}}"));
        }
        format!("({})", terms.join(" | "))
    }
}

/// The fields of one of `count` numbers.
fn places(numbers: Numbers, count: usize, number: usize) -> Vec<Bits> {
    let share = count / numbers.parts.len();
    let (at, mut place) = (number % share, 0);
    let bits = |field: &layout::Field| {
        let (run, per_byte) = (field.run, field.per_byte());
        place += field.width;
        Bits {
            byte: field.start + at / (run * per_byte) * run + at % run,
            shift: field.skipped + at / run % per_byte * field.width,
            width: field.width,
            place: place - field.width,
        }
    };
    numbers.parts[number / share].iter().map(bits).collect()
}

fn meant(meaning: Meaning, bits: &str) -> String {
    match meaning {
        Meaning::Less(zero) => format!("less({bits}, {zero})"),
        Meaning::SignedByte => format!("signed_byte({bits})"),
        Meaning::Fp4 => format!("doubled_fp4({bits})"),
    }
}
