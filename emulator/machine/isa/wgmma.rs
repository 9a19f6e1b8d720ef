//! `wgmma`, Hopper's asynchronous product of four warps with operands in shared memory.
//!
//! Each warp computes its 16 rows at once. Its reads of shared memory are recorded as those of
//! another agent, so a write to an operand before `wgmma.wait_group` is a race.

use super::fragments::{self, Fragment, Role, Shape};
use super::{Action, Decoded, Decoder, UNKNOWN, require};
use crate::lanes::{self, ALL, WARP};
use crate::memory::{Payload, Request, SHARED};
use crate::numbers::tensor_core::Adder;
use crate::ptx::{Operand, Space, Type};
use crate::races::{Engine, Knowledge};
use crate::registers::Slot;
use crate::run::{Context, Stop};
use std::ops::Range;

/// The number of rows that one warp computes.
const ROWS: usize = 16;

/// An operand in shared memory.
struct Tile {
    descriptor: Slot,
    ty: Type,
    /// True if neighbours in memory lie along `m` or `n`, and not along `k`.
    is_transposed: bool,
}

pub fn decode(d: &mut Decoder<'_>) -> Decoded {
    d.all_of("sync aligned")?;
    match d.one_of("mma_async fence commit_group wait_group").ok_or(UNKNOWN)? {
        "mma_async" => multiply(d),
        // It orders accesses to registers, which are always in order here.
        "fence" => Ok(Action::nothing()),
        "commit_group" => d.whole_warp(|context| {
            context.commit(Engine::Matrix, ALL);
            Ok(())
        }),
        // The product belongs to the whole warpgroup, so it is complete only when all four parts are.
        _ => {
            let pending = d.immediate()?;
            d.whole_warp(move |context| {
                let mut facts = Knowledge::default();
                context
                    .complete(Engine::Matrix, ALL, pending)
                    .into_iter()
                    .for_each(|fact| facts.add(fact, ALL));
                context.meet_warpgroup(&facts);
                Ok(())
            })
        }
    }
}

fn multiply(d: &mut Decoder<'_>) -> Decoded {
    let whole = Shape::new(d)?;
    let (sum, left, right) =
        (fragments::element_type(d)?, fragments::element_type(d)?, fragments::element_type(d)?);
    require(whole.m == 4 * ROWS && whole.n.is_multiple_of(8) && (8..=256).contains(&whole.n))?;
    require(
        fragments::are_compatible([left, right, sum])
            && (8..=32).contains(&left.bits())
            && whole.k == 256 / left.bits() as usize,
    )?;
    let (shape, saturate) = (Shape { m: ROWS, ..whole }, sum.is_integer() && d.flag("satfinite"));
    let sums = Fragment::new(d, Role::Sum, shape, sum, true, 0)?;
    let in_registers = matches!(d.operands().first(), Some(Operand::Vector(_)));
    let fragment =
        in_registers.then(|| Fragment::new(d, Role::Left, shape, left, false, 0)).transpose()?;
    let descriptors =
        [if in_registers { Slot::sink(true) } else { d.source(Type::B64)? }, d.source(Type::B64)?];
    let accumulates = d.operand().and_then(|operand| d.condition(operand))?;
    let sign = if sum.is_integer() { 1 } else { d.immediate()?.wrapping_mul(d.immediate()?) };
    require(sign == 1 || sign == -1)?;
    let mut tile = |at: usize, ty: Type, is_used: bool| {
        let is_transposed = is_used && ty.bits() == 16 && d.immediate()? != 0;
        Ok(Tile { descriptor: descriptors[at], ty, is_transposed })
    };
    let (left_tile, right_tile) = (tile(0, left, !in_registers)?, tile(1, right, true)?);
    d.whole_warp(move |context| {
        let first = context.warp.index % 4 * ROWS;
        let mut a = match &fragment {
            Some(fragment) => fragment.read(&context.warp.registers),
            None => left_tile.read(context, first..first + ROWS, [shape.k, 1])?,
        };
        a.iter_mut().for_each(|x| *x *= sign as f64);
        let (b, registers) =
            (right_tile.read(context, 0..shape.n, [1, shape.n])?, &mut context.warp.registers);
        let mut c = if registers.test(accumulates) != 0 {
            sums.read(registers)
        } else {
            vec![0.0; ROWS * shape.n]
        };
        fragments::multiply([left, right, sum], Adder::of_warpgroup, &a, &b, &mut c, shape.k);
        sums.write(registers, &c, saturate);
        Ok(())
    })
}

impl Tile {
    /// Reads the `lines` along `m` or `n`. In the result, `strides` separate the lines, and the
    /// elements along `k`.
    fn read(
        &self,
        context: &mut Context<'_, '_>,
        lines: Range<usize>,
        strides: [usize; 2],
    ) -> Result<Vec<f64>, Stop> {
        let descriptor = Descriptor::new(context.warp.registers.get(self.descriptor, 0));
        // Memory is read in chunks of 16 bytes, and `k` spans two of them.
        let (per_chunk, chunks) = (16 / self.ty.bytes(), 2 * lines.len());
        let depth = 2 * per_chunk;
        let corner = |chunk: usize| match self.is_transposed {
            true => (chunk / depth * per_chunk, chunk % depth),
            false => (chunk / 2, chunk % 2 * per_chunk),
        };
        let (mut matrix, step) =
            (vec![0.0; lines.len() * depth], strides[usize::from(!self.is_transposed)]);
        for first in (0..chunks).step_by(WARP) {
            let (count, corners) =
                ((chunks - first).min(WARP), lanes::row(|lane| corner(first + lane)));
            let addresses = corners.map(|(line, k)| {
                SHARED.address(descriptor.address(
                    lines.start + line,
                    k,
                    self.is_transposed,
                    per_chunk,
                ))
            });
            let request = Request::new(Some(Space::Shared), &addresses, ALL >> (WARP - count), 16);
            let mut payload = Payload::default();
            context.load(
                Request { agent: context.engine(Engine::Matrix), issuer: Some(0), ..request },
                &mut payload,
            )?;
            for at in 0..per_chunk {
                for (&(line, k), value) in corners[..count]
                    .iter()
                    .zip(fragments::values(self.ty, &payload.element(at, self.ty.bytes())))
                {
                    matrix[line * strides[0] + k * strides[1] + at * step] = value;
                }
            }
        }
        Ok(matrix)
    }
}

/// The fields of a matrix descriptor. All but `phase` are in bytes.
struct Descriptor {
    start: usize,
    leading: usize,
    stride: usize,
    /// The width of the swizzle pattern, or 16 for none.
    width: usize,
    /// The row at which the pattern starts.
    phase: usize,
}

impl Descriptor {
    fn new(bits: u64) -> Self {
        let field = |at: u32| (bits >> at & 0x3fff) as usize * 16;
        let width = [16, 128, 64, 32][(bits >> 62) as usize];
        Self {
            start: field(0),
            leading: field(16),
            stride: field(32),
            width,
            phase: (bits >> 49 & 7) as usize,
        }
    }

    /// The shared address of the chunk that starts at this line and this `k`.
    fn address(&self, line: usize, k: usize, is_transposed: bool, per_chunk: usize) -> u32 {
        let Self { start, leading, stride, width, phase } = *self;
        // A group has eight rows of `width` bytes, and a chunk lies within one row.
        let (row, chunk) =
            if is_transposed { (k, line / per_chunk) } else { (line, k / per_chunk) };
        let (next_rows, next_chunks) =
            if is_transposed && width == 16 { (leading, stride) } else { (stride, leading) };
        let per_row = width / 16;
        let plain = start
            + row / 8 * next_rows
            + row % 8 * width
            + chunk / per_row * next_chunks
            + chunk % per_row * 16;
        (plain ^ ((plain >> 7).wrapping_sub(phase) % per_row * 16)) as u32
    }
}
