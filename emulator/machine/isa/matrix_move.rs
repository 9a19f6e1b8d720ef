//! Moves of 8 by 8 matrices of 16-bit elements.
//!
//! In memory, lane `8m + r` has the address of row `r` of matrix `m`. In registers, each lane has
//! two neighbouring elements of each matrix.

use super::{Decoded, Decoder, UNKNOWN, require};
use crate::lanes::{self, ALL, Row};
use crate::memory::{Payload, Request};
use crate::ptx::{Space, Type};

pub fn decode(d: &mut Decoder<'_>) -> Decoded {
    d.all_of("sync aligned m8n8 b16")?;
    let is_transposed = d.flag("trans");
    let orient = move |words: Row<u32>| if is_transposed { transposed(&words) } else { words };
    if d.opcode == "movmatrix" {
        require(is_transposed)?;
        let (result, source) = (d.result(Type::B32)?, d.source(Type::B32)?);
        return d.whole_warp(move |context| {
            let registers = &mut context.warp.registers;
            registers.set_row(result.index, &orient(*registers.row(source.index)), ALL);
            Ok(())
        });
    }
    let (count, space) =
        (usize::from(d.one_of("x1 x2 x4").ok_or(UNKNOWN)?.as_bytes()[1] - b'0'), d.space());
    let rows = ALL >> (32 - 8 * count);
    if d.opcode == "ldmatrix" {
        let (results, address) = (d.results(count, Type::B32)?, d.address(space)?);
        require(results.iter().all(|slot| !slot.is_wide))?;
        return d.whole_warp(move |context| {
            let (addresses, mut payload) =
                (address.generic(&context.warp.registers), Payload::default());
            context.load(Request::new(Some(Space::Shared), &addresses, rows, 16), &mut payload)?;
            for (matrix, slot) in results.iter().enumerate() {
                let words = lanes::row(|lane| payload.0[lane % 4][8 * matrix + lane / 4]);
                context.warp.registers.set_row(slot.index, &orient(words), ALL);
            }
            context.meet(ALL);
            Ok(())
        });
    }
    let (address, sources) = (d.address(space)?, d.sources(count, Type::B32)?);
    d.whole_warp(move |context| {
        let (addresses, mut payload) =
            (address.generic(&context.warp.registers), Payload::default());
        for (matrix, &slot) in sources.iter().enumerate() {
            for (lane, word) in orient(context.warp.registers.read(slot).map(|word| word as u32))
                .into_iter()
                .enumerate()
            {
                payload.0[lane % 4][8 * matrix + lane / 4] = word;
            }
        }
        context.store(Request::new(Some(Space::Shared), &addresses, rows, 16), &payload)?;
        context.meet(ALL);
        Ok(())
    })
}

fn transposed(words: &Row<u32>) -> Row<u32> {
    let element =
        |row: usize, column: usize| words[row * 4 + column / 2] >> (column % 2 * 16) & 0xffff;
    lanes::row(|lane| element(lane % 4 * 2, lane / 4) | element(lane % 4 * 2 + 1, lane / 4) << 16)
}

#[cfg(test)]
mod tests {
    use crate::testing::assert_lanes;

    #[test]
    fn rows_in_memory_become_pairs_in_registers() {
        // Each element of the second matrix is its own position in it.
        let store = ".shared .align 16 .b8 s[256]; mad.lo.u32 a, lane, 0x20002, 0x10000; mad.lo.u32 b, lane, 16, s;
            stmatrix.sync.aligned.m8n8.x2.shared.b16 [b], {0, a}";
        let pair = |low: u64, high: u64| high << 16 | low;
        let transposed = |lane: u64| pair(lane % 4 * 16 + lane / 4, lane % 4 * 16 + 8 + lane / 4);
        assert_lanes(
            &format!("{store}; mad.lo.u32 b, lane, 2, s; ld.shared.u16 r, [b+128]"),
            |lane| lane,
        );
        assert_lanes(
            &format!(
                "{store}; ldmatrix.sync.aligned.m8n8.x2.shared.b16 {{_, r}}, [b]; mov.b32 r, r"
            ),
            |lane| pair(2 * lane, 2 * lane + 1),
        );
        assert_lanes(
            &format!(
                "{store}; ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {{_, r}}, [b]; mov.b32 r, r"
            ),
            transposed,
        );
        assert_lanes(&format!("{store}; movmatrix.sync.aligned.m8n8.trans.b16 r, a"), transposed);
    }
}
