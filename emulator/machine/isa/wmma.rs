//! `wmma`, which loads, multiplies and stores fragments.
//!
//! The ISA does not say which lane holds which element. They are laid out here as for `mma`.

use super::fragments::{self, Fragment, Role, Shape};
use super::{Decoded, Decoder, UNKNOWN, mma, require};
use crate::lanes::{ALL, WARP};
use crate::memory::{Payload, Request};
use crate::numbers::Format;
use crate::ptx::Type;

const F16: Type = Type::Float(Format::F16);

/// An operand in `f16` has this many registers whatever its shape, so its elements may repeat.
const F16_REGISTERS: usize = 8;

const MISALIGNED: &str = "a misaligned matrix: all lanes must give one address and one stride, \
                          both multiples of 16 bytes";

pub fn decode(d: &mut Decoder<'_>) -> Decoded {
    d.all_of("sync aligned")?;
    let (name, shape) = (d.one_of("load store mma").ok_or(UNKNOWN)?, Shape::new(d)?);
    require(matches!(
        (shape.m, shape.n, shape.k),
        (16, 16, 16 | 8) | (32, 8, 16) | (8, 32, 16) | (8, 8, 4)
    ))?;
    if name != "mma" {
        return transfer(d, shape, name == "load");
    }
    // A fragment is the same whichever way its matrix lay in memory.
    require(d.one_of("row col").and(d.one_of("row col")).is_some())?;
    let types = match Vec::from_iter(std::iter::from_fn(|| fragments::element_type(d).ok()))[..] {
        [result, sum] => [result, F16, F16, sum],
        [result, left, right, sum] => [result, left, right, sum],
        _ => return Err(UNKNOWN),
    };
    require(fits(shape, types[1]))?;
    mma::multiply_add(d, shape, types, if types[1] == F16 { F16_REGISTERS } else { 0 })
}

/// True if operands of this type have this shape.
fn fits(shape: Shape, ty: Type) -> bool {
    matches!((shape.k, ty.bits()), (16, 8 | 16) | (8, 32) | (4, 64))
}

fn transfer(d: &mut Decoder<'_>, shape: Shape, is_load: bool) -> Decoded {
    let role = match d.one_of(if is_load { "a b c" } else { "d" }).ok_or(UNKNOWN)? {
        "a" => Role::Left,
        "b" => Role::Right,
        _ => Role::Sum,
    };
    let (is_row_major, space, ty) =
        (d.one_of("row col").ok_or(UNKNOWN)? == "row", d.space(), fragments::element_type(d)?);
    require(if role == Role::Sum { ty.bits() >= 16 } else { fits(shape, ty) })?;
    let registers = if ty == F16 && role != Role::Sum { F16_REGISTERS } else { 0 };
    let early = (!is_load).then(|| d.address(space)).transpose()?;
    let fragment = Fragment::new(d, role, shape, ty, is_load, registers)?;
    let address = early.map_or_else(|| d.address(space), Ok)?;
    let dense = if is_row_major { fragment.columns } else { fragment.rows };
    let stride = if d.operands().is_empty() {
        d.constants.slot(dense as u64, false)
    } else {
        d.source(Type::B32)?
    };
    d.whole_warp(move |context| {
        let (registers, size) = (&context.warp.registers, ty.bytes());
        let (starts, strides) = (address.generic(registers), registers.read(stride));
        let is_uniform = starts == [starts[0]; WARP] && strides == [strides[0]; WARP];
        if !is_uniform || !(starts[0] | (strides[0] * size as u64)).is_multiple_of(16) {
            return Err(context.memory_fault(0, MISALIGNED));
        }
        let (mut loaded, columns) = (vec![], fragment.columns as u64);
        for (at, positions) in fragment.positions.iter().enumerate() {
            let addresses = positions.map(u64::from).map(|position| {
                let (row, column) = (position / columns, position % columns);
                let (outer, inner) = if is_row_major { (row, column) } else { (column, row) };
                starts[0].wrapping_add((outer * strides[0] + inner) * size as u64)
            });
            let (request, mut payload) =
                (Request::new(address.space, &addresses, ALL, size), Payload::default());
            if is_load {
                context.load(request, &mut payload)?;
                loaded.push(payload.element(0, size));
            } else {
                payload.set_element(0, size, &fragment.element(&context.warp.registers, at));
                context.store(request, &payload)?;
            }
        }
        fragment.set(&mut context.warp.registers, &loaded);
        // The warp accesses the matrix as one, so no lane can tell which part another lane had.
        context.meet(ALL);
        Ok(())
    })
}

#[cfg(test)]
mod tests {
    use crate::testing::assert_lanes;

    #[test]
    fn a_product_of_loaded_matrices_is_stored_in_either_order() {
        // Memory holds 0, 1, 2 and so on. The left matrix has 4i + k, and the right one 4j + k.
        let product = ".reg .f64 x<4>; cvt.rn.f64.u32 x0, lane; mad.wide.u32 d, lane, 8, memory; st.f64 [d], x0;
            wmma.load.a.sync.aligned.row.m8n8k4.f64 {x0}, [memory]; wmma.load.b.sync.aligned.col.m8n8k4.f64 {x1}, [memory], 4;
            wmma.mma.sync.aligned.row.col.m8n8k4.rn.f64.f64.f64.f64 {x2, x3}, {x0}, {x1}, {0.0, 0.0};
            wmma.store.d.sync.aligned.col.m8n8k4.f64 [memory], {x2, x3}, 16; ld.f64 x0, [d]; cvt.rzi.u32.f64 r, x0";
        assert_lanes(product, |lane| match (lane % 16, lane / 16) {
            (i @ 0..8, j) => (0..4).map(|k| (4 * i + k) * (4 * j + k)).sum(),
            _ => lane,
        });
    }
}
