//! Lowers the decoding of GGML's block formats to primitives. The bits are manipulated as whole
//! numbers in `f64`, and only the final products are in `f32`.

use crate::ops::prelude::*;
use crate::primitives::ScalarFunction::{
    Add, And, FloatOfBits, Lt, Max, Mul, Or, Select, Shl, Shr, Sub,
};
use crate::tensor::quant::Quant;
use crate::tensor::quant::layout::{self, BitField, CodeEncoding, FloatField, IntegerFields};

/// The position of the lowest exponent bit in an `f32`.
const EXPONENT: f64 = 23.0;

/// Adds the primitives that decode the packed `bytes` of the block format `quant`, and returns the
/// one that holds the `f32` values in the shape `to`.
pub(super) fn lower(g: &mut PrimitiveGraph, quant: Quant, bytes: usize, to: &[usize]) -> usize {
    let layout = layout::of(quant);
    let (count, groups) = (shape::count(to) / layout.len, layout.len / layout.group);
    let bytes = g.reshape(bytes, &[count, layout.bytes]);
    let mut blocks = BlockLowering { g, bytes, count };
    // Decodes the scale or the minimum of each group of values within a block. The result is
    // stored, so that it is not decoded again for each value.
    let mut per_group = |float: FloatField, numbers: Option<IntegerFields>| {
        let mut factor = blocks.float(float);
        if let Some(numbers) = numbers {
            let integers = blocks.numbers(numbers, groups);
            factor = blocks.g.map(Mul, &[factor, integers]);
        }
        let factor = blocks.g.reshape(factor, &[count * groups, 1]);
        blocks.g.nodes[factor].must_store = true;
        factor
    };
    let scales = per_group(layout.scale, layout.group_scales);
    let minimums =
        layout.minimum.map(|(float, sign)| (per_group(float, layout.group_minimums), sign));
    let codes = blocks.numbers(layout.codes, layout.len);
    let codes = g.reshape(codes, &[count * groups, layout.group]);
    let mut values = g.map(Mul, &[scales, codes]);
    if let Some((minimums, sign)) = minimums {
        values = g.map(if sign < 0.0 { Sub } else { Add }, &[values, minimums]);
    }
    g.reshape(values, to)
}

/// Builds the primitives that decode the fields (scales, minimums and codes) of all quantised
/// blocks of a tensor at once.
struct BlockLowering<'a> {
    g: &'a mut PrimitiveGraph,
    /// The packed bytes, with one row for each of the `count` blocks.
    bytes: usize,
    count: usize,
}

impl BlockLowering<'_> {
    /// A view of `len` bytes of each quantised block. `offset` maps an index below `len` to a byte
    /// offset in the block.
    fn bytes(&mut self, len: usize, offset: impl Fn(&IndexExpr) -> IndexExpr) -> usize {
        let to = [self.count, len];
        let index = IndexExpr::axes(&to);
        self.g.view(self.bytes, &to, vec![index[0].clone(), offset(&index[1])], vec![])
    }

    /// `low + (high << shift)`.
    fn joined(&mut self, low: usize, high: usize, shift: usize) -> usize {
        let high = self.g.map_with(Mul, high, (1u64 << shift) as f64);
        self.g.map(Add, &[low, high])
    }

    /// Decodes one float of each quantised block, such as its scale, to an `f32` tensor of shape
    /// `[blocks, 1]`.
    fn float(&mut self, float: FloatField) -> usize {
        let bytes: Vec<usize> =
            float.range().map(|at| self.bytes(1, |_| (at as i64).into())).collect();
        let bits = (1..bytes.len()).fold(bytes[0], |low, at| self.joined(low, bytes[at], 8 * at));
        let g = &mut *self.g;
        let value = match float {
            FloatField::Single(_) => g.map(FloatOfBits, &[bits]),
            FloatField::Half(_) => half(g, bits),
            FloatField::Exponent(_) => {
                // `2^(bits - 128)` as a product of two factors, since it may be subnormal and then
                // cannot be built from exponent bits.
                let low = g.map_with(Shr, bits, 1.0);
                let powers = [g.map(Sub, &[bits, low]), low].map(|half| {
                    let biased = g.map_with(Add, half, 127.0 - 64.0);
                    let bits = g.map_with(Shl, biased, EXPONENT);
                    g.map(FloatOfBits, &[bits])
                });
                g.map(Mul, &powers)
            }
        };
        g.convert(value, DType::F32)
    }

    /// Extracts the bits that `field` describes, for each of `len` packed integers in each
    /// quantised block.
    fn field(&mut self, field: BitField, len: usize) -> usize {
        let (run, per_byte) = (field.run as i64, field.per_byte());
        let bytes = self
            .bytes(len, |i| i.div(run * per_byte as i64) * run + i.rem(run) + field.start as i64);
        let slots = self.g.push(PrimitiveKind::Position(0), &[], &[per_byte], DType::F64);
        let index = IndexExpr::axes(&[len])[0].div(run).rem(per_byte as i64);
        let slots = self.g.view(slots, &[len], vec![index], vec![]);
        let shifts = self.g.map_with(Mul, slots, field.width as f64);
        let shifts = self.g.map_with(Add, shifts, field.skipped as f64);
        let shifted = self.g.map(Shr, &[bytes, shifts]);
        self.g.map_with(And, shifted, f64::from((1 << field.width) - 1))
    }

    /// Decodes `len` packed integers of each block to `f32`.
    fn numbers(&mut self, numbers: IntegerFields, len: usize) -> usize {
        let share = len / numbers.parts.len();
        let mut bits =
            self.g.push(PrimitiveKind::Constant(0.0), &[], &[self.count, len], DType::F64);
        for (at, fields) in numbers.parts.iter().enumerate() {
            let (mut part, mut shift) = (self.field(fields[0], share), fields[0].width);
            for &field in &fields[1..] {
                let high = self.field(field, share);
                (part, shift) = (self.joined(part, high, shift), shift + field.width);
            }
            bits = self.g.overlay(part, 1, at * share, bits);
        }
        let g = &mut *self.g;
        let values = match numbers.meaning {
            CodeEncoding::Biased(zero) => g.map_with(Sub, bits, zero.into()),
            CodeEncoding::SignedByte => g.wrapped(bits, DType::I8),
            CodeEncoding::Fp4 => doubled_fp4(g, bits),
        };
        g.convert(values, DType::F32)
    }
}

/// Decodes the bits of an `f16`. Moved to the same fields of an `f32`, they give a value that is
/// too small by the difference of the exponent biases, also for subnormals. Inf and NaN need all
/// exponent bits set.
fn half(g: &mut PrimitiveGraph, bits: usize) -> usize {
    let size = g.map_with(And, bits, 32767.0);
    let sign = g.map_with(And, bits, 32768.0);
    let is_finite = g.map_with(Lt, size, f64::from(0x7c00));
    let special = g.map_with(Or, size, f64::from(0xff << 10));
    let size = g.map(Select, &[is_finite, size, special]);
    let (size, sign) = (g.map_with(Shl, size, 13.0), g.map_with(Shl, sign, 16.0));
    let moved = g.map(Or, &[size, sign]);
    let small = g.map(FloatOfBits, &[moved]);
    g.map_with(Mul, small, 2f64.powi(127 - 15))
}

/// Decodes an FP4 code to twice its value. The magnitudes rise in steps of 1 up to 4, then in steps
/// of 2 up to 8, and then by 4.
fn doubled_fp4(g: &mut PrimitiveGraph, bits: usize) -> usize {
    let position = g.map_with(And, bits, 7.0);
    let size = [(4.0, 1.0), (6.0, 2.0)].into_iter().fold(position, |size, (from, more)| {
        let beyond = g.map_with(Sub, position, from);
        let beyond = g.map_with(Max, beyond, 0.0);
        let added = g.map_with(Mul, beyond, more);
        g.map(Add, &[size, added])
    });
    let (is_positive, zero) = (g.map_with(Lt, bits, 8.0), g.constant(0.0, size));
    let negative = g.map(Sub, &[zero, size]);
    g.map(Select, &[is_positive, size, negative])
}
