//! The functions that describe the card.

use super::errors::{INVALID_VALUE, SUCCESS, Status, fail};
use super::{Out, answer, answer_with, export};
use crate::run::Card;
use std::ffi::c_int;

const NAME: &[u8] = b"tensor-parity emulator\0";

/// The memory that the card claims to have. No buffer can be as large.
pub const TOTAL_BYTES: usize = 1 << 32;

/// The value of a `cudaDeviceAttr` or a `CUdevice_attribute`. Those that are not listed are about
/// features that the emulator lacks, such as textures, and are 0.
fn attribute(card: &Card, number: usize) -> usize {
    match number {
        1 => Card::MAX_THREADS,
        2..=4 => Card::MAX_BLOCK[number - 2],
        5..=7 => Card::MAX_GRID[number - 5],
        8 => Card::DEFAULT_SHARED_BYTES,
        // The bytes of constant memory, and the registers of a block and of a multiprocessor.
        9 | 12 | 82 => 1 << 16,
        10 => crate::lanes::WARP,
        // The largest pitch, and the alignment of textures, which some take for that of allocations.
        11 => i32::MAX as usize,
        14 => 512,
        16 => card.multiprocessors,
        // The clocks in kHz, the bits of the memory's bus and the size of the L2 cache are those of an A100.
        13 => 1_410_000,
        36 => 1_215_000,
        37 => 5120,
        38 => 40 << 20,
        39 => card.threads_per_multiprocessor,
        // Mapped host memory, unified addressing, managed memory, cooperative launches and memory pools.
        19 | 41 | 83 | 95 | 115 => 1,
        75 => card.architecture as usize / 10,
        76 => card.architecture as usize % 10,
        81 => card.shared_bytes + Card::RESERVED_SHARED_BYTES,
        97 => card.shared_bytes,
        106 => card.blocks_per_multiprocessor,
        111 => Card::RESERVED_SHARED_BYTES,
        // Launches with clusters, and tensor maps.
        120 | 127 => (card.architecture >= 90).into(),
        _ => 0,
    }
}

export!(cudaDeviceGetAttribute | cuDeviceGetAttribute: (out: Out<'_, c_int>, number: c_int) {
    answer_with(out, |device, _| Ok(attribute(&device.card, number as usize) as c_int))
});

export!(cuDeviceComputeCapability: (major: Out<'_, c_int>, minor: Out<'_, c_int>) {
    // SAFETY: it has no requirement beyond those of its arguments' types.
    unsafe { cuDeviceGetAttribute(major, 75) | cuDeviceGetAttribute(minor, 76) }
});

export!(cuDeviceTotalMem_v2: (out: Out<'_, usize>) { answer(out, TOTAL_BYTES) });
export!(cuDeviceGetUuid | cuDeviceGetUuid_v2: (out: Out<'_, [u8; 16]>) { answer(out, [0; 16]) });

macro_rules! export_text {
    ($($name:ident)|+ = $text:expr) => {
        export!($($name)|+: (out: *mut u8, capacity: c_int) {
            if capacity < $text.len() as c_int {
                return fail(INVALID_VALUE);
            }
            // SAFETY: the API asks for `capacity` bytes.
            unsafe { out.copy_from($text.as_ptr(), $text.len()) };
            SUCCESS
        });
    };
}

export_text!(cuDeviceGetName = NAME);
export_text!(cuDeviceGetPCIBusId | cudaDeviceGetPCIBusId = b"0000:00:00.0\0");

/// The fields of `cudaDeviceProp`: the number of an attribute, and its offset in CUDA 12 and in CUDA 13.
/// Each value fits in 32 bits, so it is also right for a field of 64.
#[rustfmt::skip]
const PROPERTIES: [(usize, [usize; 2]); 31] = [
    (8, [296, 296]), (12, [304, 304]), (10, [308, 308]), (11, [312, 312]), (1, [320, 320]), (2, [324, 324]),
    (3, [328, 328]), (4, [332, 332]), (5, [336, 336]), (6, [340, 340]), (7, [344, 344]), (9, [352, 352]),
    (75, [360, 360]), (76, [364, 364]), (14, [368, 368]), (16, [388, 384]), (19, [400, 392]), (41, [604, 588]),
    (37, [612, 592]), (38, [616, 596]), (39, [624, 604]), (81, [640, 624]), (82, [648, 632]), (83, [652, 636]),
    (95, [688, 668]), (97, [696, 672]), (106, [712, 688]), (111, [720, 696]), (115, [744, 720]), (120, [772, 748]),
    // CUDA 13 has no clock here, but padding.
    (13, [348, 348]),
];

/// `version` is 0 for CUDA 12, and 1 for CUDA 13.
fn properties<const BYTES: usize>(out: Out<'_, [u8; BYTES]>, version: usize) -> Status {
    const OF_TOTAL_BYTES: usize = 288;
    answer_with(out, |device, _| {
        let mut all = [0; BYTES];
        let mut put =
            |offset: usize, bytes: &[u8]| all[offset..][..bytes.len()].copy_from_slice(bytes);
        put(0, NAME);
        put(OF_TOTAL_BYTES, &TOTAL_BYTES.to_le_bytes());
        for (number, offsets) in PROPERTIES {
            put(offsets[version], &(attribute(&device.card, number) as u32).to_le_bytes());
        }
        Ok(all)
    })
}

export!(cudaGetDeviceProperties_v2: (out: Out<'_, [u8; 1032]>) { properties(out, 0) });
export!(cudaGetDeviceProperties: (out: Out<'_, [u8; 1008]>) { properties(out, 1) });
