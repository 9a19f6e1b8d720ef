//! `mma.sync`, the product of matrices that a warp holds in its registers.

use super::fragments::{self, Fragment, Role, Shape};
use super::{Decoded, Decoder, require};
use crate::numbers::tensor_core::Adder;
use crate::ptx::Type;

pub fn decode(d: &mut Decoder<'_>) -> Decoded {
    d.all_of("sync aligned row col")?;
    let shape = Shape::new(d)?;
    let types = [(); 4].map(|()| fragments::element_type(d));
    let [result, left, right, sum] = types;
    let types = [result?, left?, right?, sum?];
    let row_bits = shape.k.saturating_mul(types[1].bits() as usize);
    require(
        shape.n == 8
            && match (shape.m, types[1]) {
                (8, Type::F64) => shape.k == 4,
                (16, Type::F64) => [4, 8, 16].contains(&shape.k),
                (8, ty) => ty.is_integer() && row_bits == 128,
                (m, _) => m == 16 && (row_bits == 128 || row_bits == 256),
            },
    )?;
    multiply_add(d, shape, types, 0)
}

/// Consumes the four matrices of `d = a * b + c`, which have these types. `a` and `b` have at least
/// `registers` registers each.
pub fn multiply_add(
    d: &mut Decoder<'_>,
    shape: Shape,
    [result, left, right, sum]: [Type; 4],
    registers: usize,
) -> Decoded {
    require([result, sum].iter().all(|&sum| fragments::are_compatible([left, right, sum])))?;
    let (saturate, _) =
        (result.is_integer() && d.flag("satfinite"), result == Type::F64 && d.flag("rn"));
    let result = Fragment::new(d, Role::Sum, shape, result, true, 0)?;
    let left = Fragment::new(d, Role::Left, shape, left, false, registers)?;
    let right = Fragment::new(d, Role::Right, shape, right, false, registers)?;
    let sum = Fragment::new(d, Role::Sum, shape, sum, false, 0)?;
    d.whole_warp(move |context| {
        let (registers, architecture) =
            (&mut context.warp.registers, context.grid.card.architecture);
        let (mut sums, adder) =
            (sum.read(registers), |operands, sum| Adder::of_warp(architecture, operands, sum));
        fragments::multiply(
            [left.ty, right.ty, result.ty],
            adder,
            &left.read(registers),
            &right.read(registers),
            &mut sums,
            shape.k,
        );
        result.write(registers, &sums, saturate);
        Ok(())
    })
}

#[cfg(test)]
mod tests {
    use crate::testing::{Program, assert_lanes};

    #[test]
    fn fragments_have_the_layouts_of_the_isa() {
        // Only lane 6 has a left element, at row 1 + 8 and column 2 * 4 + 1 + 16. The right one in that
        // row comes from byte 1 of the second register of lanes 2, 6, 10 and so on.
        let product = "setp.eq.u32 p, lane, 6; selp.b32 a, 0x100, 0, p; shl.b32 b, lane, 8;
            mma.sync.aligned.m16n8k32.row.col.s32.s8.u8.s32 {_, _, _, r}, {0, 0, 0, a}, {0, b}, {0, 0, 0, 1000}; mov.b32 r, r";
        assert_lanes(product, |lane| {
            1000 + if lane / 4 == 1 { (lane % 4 * 2 + 1) * 4 + 2 } else { 0 }
        });
    }

    #[test]
    fn small_products_are_truncated_beside_a_large_sum() {
        let sum = |architecture, product: &str, c: &str| {
            let text = format!(
                "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {{r, _, _, _}}, {{{product}, 0}}, {{0x0c000c00}}, {{{c}, 0.0, 0.0, 0.0}}; mov.b32 r, r"
            );
            Program::new(&text).threads(32).architecture(architecture).results()[0]
        };
        // Eight products of 2^-25 add up to two steps of an `f32` beside 1, if each is kept.
        assert_eq!(sum(90, "0x08000800", "1.0"), 0x3f80_0002);
        assert_eq!(sum(80, "0x08000800", "1.0"), 0x3f80_0000);
        assert_eq!(sum(90, "0x04000400", "1.0"), 0x3f80_0000);
        assert_eq!(sum(90, "0x7c00fc00", "1.0"), 0x7fff_ffff);
    }
}
