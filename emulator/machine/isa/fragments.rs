//! How the elements of a matrix are spread over the registers of a warp.
//!
//! `mma`, `wmma` and `wgmma` all follow one pattern. Four neighbouring lanes share a row of the left
//! operand and of the sum, and a column of the right operand.

use super::{Decoded, Decoder, UNKNOWN};
use crate::lanes::{self, ALL, Row, WARP};
use crate::numbers::tensor_core::{self, Adder};
use crate::numbers::{Format, Rounding, fast};
use crate::ptx::Type;
use crate::registers::{Registers, Slot};

/// The sizes of a product: an `m` by `k` matrix times a `k` by `n` one.
#[derive(Clone, Copy, PartialEq)]
pub struct Shape {
    pub m: usize,
    pub n: usize,
    pub k: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Left,
    Right,
    Sum,
}

/// One matrix of a product, as a warp holds it.
pub struct Fragment {
    pub ty: Type,
    pub rows: usize,
    pub columns: usize,
    pub slots: Vec<Slot>,
    /// For each element that a lane holds, its position in the row-major matrix for each lane.
    pub positions: Vec<Row<u16>>,
}

impl Shape {
    /// Consumes a modifier such as `.m16n8k16`.
    pub fn new(d: &mut Decoder<'_>) -> Decoded<Self> {
        let parse = |name: &str| {
            let (m, rest) = name.strip_prefix('m')?.split_once('n')?;
            let (n, k) = rest.split_once('k')?;
            Some(Self { m: m.parse().ok()?, n: n.parse().ok()?, k: k.parse().ok()? })
        };
        d.modifier(parse).ok_or(UNKNOWN)
    }
}

/// Consumes the type of a matrix, which may have four bits.
pub fn element_type(d: &mut Decoder<'_>) -> Decoded<Type> {
    let ty = |name| match name {
        "s4" => Some(Type::Signed(4)),
        "u4" => Some(Type::Unsigned(4)),
        _ => Type::named(name)
            .filter(|ty| !matches!(ty, Type::Predicate | Type::Bits(_) | Type::Pair(_))),
    };
    d.modifier(ty).ok_or(UNKNOWN)
}

/// The numbers that the low bits of some words stand for in a matrix of this type.
pub fn values(ty: Type, words: &Row<u64>) -> Row<f64> {
    match ty {
        Type::Float(Format::F16) => {
            lanes::row(|lane| fast::widen(words[lane] as u32, Format::F16).into())
        }
        Type::Float(Format::BF16) => {
            lanes::row(|lane| fast::widen(words[lane] as u32, Format::BF16).into())
        }
        Type::F32 => lanes::row(|lane| f32::from_bits(words[lane] as u32).into()),
        // Tensor cores ignore the low 13 bits of the register.
        Type::Float(Format::TF32) => {
            lanes::row(|lane| f32::from_bits(words[lane] as u32 >> 13 << 13).into())
        }
        Type::Float(format) => lanes::row(|lane| format.value(words[lane])),
        _ => ty.extend_row(words).map(|word| f64::from(word as i32)),
    }
}

impl Fragment {
    /// Consumes the registers of one matrix. With `at_least`, there are that many, and the
    /// elements repeat if they need fewer.
    pub fn new(
        d: &mut Decoder<'_>,
        role: Role,
        shape: Shape,
        ty: Type,
        is_result: bool,
        at_least: usize,
    ) -> Decoded<Self> {
        let (rows, columns) = match role {
            Role::Left => (shape.m, shape.k),
            Role::Right => (shape.k, shape.n),
            Role::Sum => (shape.m, shape.n),
        };
        let (distinct, run) = (rows * columns / WARP, (32 / ty.bits() as usize).max(1));
        let (count, register) = ((distinct / run).max(at_least), Type::Bits(ty.bits().max(32)));
        let slots =
            if is_result { d.results(count, register)? } else { d.sources(count, register)? };
        let position = |element: usize, lane: usize| {
            let (group, quarter, bands) = (lane / 4, lane % 4, shape.m / 8);
            // A lane holds runs of neighbouring elements. In a sum, every run has two.
            let run = if role == Role::Sum { 2 } else { run };
            let (word, along) =
                (element / run, |step: usize| (step * 4 + quarter) * run + element % run);
            let (row, column) = match (role, shape.k / (4 * run)) {
                (Role::Right, steps) => (along(word % steps), group + word / steps * 8),
                _ => (group + word % bands * 8, along(word / bands)),
            };
            (row * columns + column) as u16
        };
        let positions = (0..count * run)
            .map(|element| lanes::row(|lane| position(element % distinct, lane)))
            .collect();
        Ok(Self { ty, rows, columns, slots, positions })
    }

    fn per_register(&self) -> usize {
        self.positions.len() / self.slots.len()
    }

    /// The bits of one of the elements that each lane holds.
    pub fn element(&self, registers: &Registers<'_>, at: usize) -> Row<u64> {
        let shift = (at % self.per_register()) as u32 * self.ty.bits();
        registers.read(self.slots[at / self.per_register()]).map(|word| word >> shift)
    }

    /// Packs the bits of all elements into the registers.
    pub fn set(&self, registers: &mut Registers<'_>, elements: &[Row<u64>]) {
        for (&slot, parts) in self.slots.iter().zip(elements.chunks(self.per_register())) {
            let pack = |words: Row<u64>, (at, part): (usize, &Row<u64>)| {
                let part = Type::Bits(self.ty.bits()).extend_row(part);
                lanes::row(|lane| words[lane] | part[lane] << (at as u32 * self.ty.bits()))
            };
            registers.write(slot, &parts.iter().enumerate().fold([0; WARP], pack), ALL);
        }
    }

    /// The row-major matrix.
    pub fn read(&self, registers: &Registers<'_>) -> Vec<f64> {
        let mut matrix = vec![0.0; self.rows * self.columns];
        for (at, positions) in self.positions.iter().enumerate().take(matrix.len() / WARP) {
            let values = values(self.ty, &self.element(registers, at));
            positions
                .iter()
                .zip(values)
                .for_each(|(&position, value)| matrix[usize::from(position)] = value);
        }
        matrix
    }

    /// Writes a row-major matrix of sums. Integers wrap around unless they `saturate`.
    pub fn write(&self, registers: &mut Registers<'_>, matrix: &[f64], saturate: bool) {
        let element = |positions: &Row<u16>| {
            let values = positions.map(|position| matrix[usize::from(position)]);
            match self.ty {
                Type::F32 => {
                    lanes::row(|lane| fast::canonical(values[lane] as f32).to_bits().into())
                }
                Type::Float(format) => values.map(|value| format.encode(value, Rounding::Nearest)),
                _ => values
                    .map(|value| if saturate { value as i32 as u64 } else { value as i64 as u64 }),
            }
        };
        self.set(registers, &Vec::from_iter(self.positions.iter().map(element)));
    }
}

/// Adds `left * right` to `sums`, as the `adder` for these types does if they are short floats.
pub fn multiply(
    types: [Type; 3],
    adder: impl Fn([Format; 2], Format) -> Adder,
    left: &[f64],
    right: &[f64],
    sums: &mut [f64],
    depth: usize,
) {
    match types {
        [Type::Float(a), Type::Float(b), Type::Float(sum)] if sum != Format::F64 => {
            adder([a, b], sum).multiply(left, right, sums, depth)
        }
        _ => tensor_core::multiply_in_order(left, right, sums, depth),
    }
}

/// True if tensor cores multiply operands of the first two types into sums of the third.
pub fn are_compatible([left, right, sum]: [Type; 3]) -> bool {
    use Format::{BF16, E4M3, E5M2, F16, F32, F64, TF32};
    match [left, right, sum] {
        [Type::Float(a), Type::Float(b), Type::Float(sum)] => matches!(
            (a, b, sum),
            (F16, F16, F16 | F32)
                | (BF16, BF16, F32)
                | (TF32, TF32, F32)
                | (F64, F64, F64)
                | (E4M3 | E5M2, E4M3 | E5M2, F16 | F32)
        ),
        _ => {
            left.is_integer()
                && right.is_integer()
                && left.bits() == right.bits()
                && left.bits() <= 8
                && sum == Type::Signed(32)
        }
    }
}
