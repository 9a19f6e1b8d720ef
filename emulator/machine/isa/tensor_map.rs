//! The descriptor of a tensor that `cp.async.bulk.tensor` copies tiles of.
//!
//! A `CUtensorMap` is opaque, so the stand-in for `cuTensorMapEncodeTiled` stores this in it.

use crate::ptx::Type;
use crate::wire::{Wire, wire_struct};

const MAX_RANK: usize = 5;

#[derive(Clone, Copy, Default)]
pub struct TensorMap {
    pub address: u64,
    /// A `CUtensorMapDataType`.
    pub data_type: u8,
    pub rank: u8,
    /// The width in bytes of the swizzle pattern, or 16 for none.
    pub swizzle: u8,
    /// True if elements outside the tensor read as NaN, and not as zero.
    pub fills_with_nan: bool,
    /// The sizes of the tensor and of a tile, from the innermost axis.
    pub sizes: [u32; MAX_RANK],
    pub tile: [u16; MAX_RANK],
    /// In bytes. The first is the size of an element.
    pub strides: [u64; MAX_RANK],
    /// A tile takes every `step`th element along each axis.
    pub steps: [u8; MAX_RANK],
}

wire_struct!(TensorMap {
    address,
    data_type,
    rank,
    swizzle,
    fills_with_nan,
    sizes,
    tile,
    strides,
    steps
});

/// A piece of a bulk copy: its global address unless it is outside the tensor, and its shared one.
pub type Piece = (Option<u64>, u32);

/// Permutes the 16-byte chunks of a row of `width` bytes by the row's place in a group of eight.
pub fn swizzle(address: u32, width: u32) -> u32 {
    address ^ (address >> 3 & (width - 16))
}

impl TensorMap {
    pub const BYTES: usize = 128;

    /// The fields come after the first 16 bytes. CUTLASS changes bits in the second eight of those.
    const MARK: &[u8; 16] = b"TENSOR\0\0\0\0\0\0\0\0\0\0";

    pub fn encode(&self) -> [u8; Self::BYTES] {
        let mut bytes = Self::MARK.to_vec();
        self.put(&mut bytes);
        std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0))
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (mark, mut fields) = bytes.split_at_checked(Self::MARK.len())?;
        Self::take(&mut fields).filter(|map| mark[..8] == Self::MARK[..8] && map.check().is_ok())
    }

    pub fn element(&self) -> Option<Type> {
        let names = [
            "u8", "u16", "u32", "s32", "u64", "s64", "f16", "f32", "f64", "bf16", "f32", "f32",
            "f32",
        ];
        Type::named(names.get(usize::from(self.data_type))?)
    }

    /// True if a load rounds the elements from `f32` to `tf32`.
    pub fn is_tf32(&self) -> bool {
        matches!(self.data_type, 11 | 12)
    }

    /// If the driver would refuse the descriptor, says why.
    pub fn check(&self) -> Result<(), &'static str> {
        let rank = usize::from(self.rank);
        let element = self
            .element()
            .filter(|ty| ty.bytes() as u64 == self.strides[0])
            .ok_or("its data type is unknown")?;
        let row = usize::from(self.tile[0]) * element.bytes();
        if !(1..=MAX_RANK).contains(&rank) {
            Err("its rank must be from 1 to 5")
        } else if !self.address.is_multiple_of(16)
            || self.strides[1..rank].iter().any(|stride| !stride.is_multiple_of(16))
        {
            Err("its address and its strides must be multiples of 16 bytes")
        } else if (0..rank).any(|at| {
            self.sizes[at] == 0
                || !(1..=256).contains(&self.tile[at])
                || !(1..=8).contains(&self.steps[at])
        }) {
            Err(
                "its sizes must not be 0, those of its box at most 256, and its element strides from 1 to 8",
            )
        } else if ![16, 32, 64, 128].contains(&self.swizzle)
            || !row.is_multiple_of(16)
            || self.swizzle > 16 && row > self.swizzle.into()
        {
            Err("a row of its box must be a multiple of 16 bytes, and no wider than its swizzle")
        } else {
            Ok(())
        }
    }

    /// Splits the tile at `corner` into pieces, for a copy to or from the shared address `start`.
    /// Also returns the size of a piece. The corner must be aligned to 16 bytes.
    pub fn pieces(&self, corner: &[i64], start: u32) -> (Vec<Piece>, usize) {
        let element = self.strides[0] as i64;
        let size = if i64::from(self.sizes[0]) * element % 16 == 0 { 16 } else { element };
        // The innermost axis is always dense.
        let step = |axis: usize| if axis == 0 { size / element } else { self.steps[axis].into() };
        let mut addresses = vec![Some(self.address)];
        for axis in (0..corner.len()).rev() {
            let positions = (corner[axis]..corner[axis] + i64::from(self.tile[axis]))
                .step_by(step(axis) as usize);
            let offset = |at: i64| {
                (0..self.sizes[axis].into())
                    .contains(&at)
                    .then(|| (at as u64).wrapping_mul(self.strides[axis]))
            };
            let along = |outer: Option<u64>| {
                positions.clone().map(move |at| Some(outer?.wrapping_add(offset(at)?)))
            };
            addresses = addresses.into_iter().flat_map(along).collect();
        }
        let row = u32::from(self.tile[0]) * element as u32;
        let shared = |at: usize| {
            let offset = at as u32 * size as u32;
            swizzle(
                start.wrapping_add(offset / row * row.max(self.swizzle.into()) + offset % row),
                self.swizzle.into(),
            )
        };
        (
            addresses.into_iter().enumerate().map(|(at, global)| (global, shared(at))).collect(),
            size as usize,
        )
    }
}

#[cfg(test)]
mod tests {
    use super::TensorMap;

    #[test]
    fn a_tile_is_swizzled_and_cut_at_the_tensors_edge() {
        let (sizes, tile, strides) = ([12, 9, 0, 0, 0], [8, 8, 0, 0, 0], [4, 64, 0, 0, 0]);
        let map = TensorMap {
            address: 4096,
            data_type: 7,
            rank: 2,
            swizzle: 32,
            sizes,
            tile,
            strides,
            steps: [1; 5],
            fills_with_nan: false,
        };
        let mut bytes = map.encode();
        bytes[8..16].fill(0xff);
        let (pieces, size) = TensorMap::decode(&bytes).unwrap().pieces(&[8, 2], 1024);
        assert_eq!((pieces.len(), size), (16, 16));
        assert_eq!(pieces[..2], [(Some(4096 + 2 * 64 + 32), 1024), (None, 1040)]);
        // The rows from the fifth on have their halves exchanged, and the last is outside.
        assert_eq!(
            [pieces[8], pieces[14]],
            [(Some(4096 + 6 * 64 + 32), 1024 + 128 + 16), (None, 1024 + 240)]
        );
    }
}
