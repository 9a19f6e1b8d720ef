//! The driver's function that describes a tensor for Hopper's tensor copies.

use super::errors::Status;
use super::{Out, answer, with_device};
use crate::isa::TensorMap;
use crate::job::Fault;
use std::ffi::c_uint;

#[unsafe(no_mangle)]
unsafe extern "C" fn cuTensorMapEncodeTiled(
    out: Out<'_, [u8; TensorMap::BYTES]>,
    data_type: c_uint,
    rank: c_uint,
    address: u64,
    sizes: *const u64,
    strides: *const u64,
    tile: *const u32,
    steps: *const u32,
    interleave: c_uint,
    swizzle: c_uint,
    _l2_promotion: c_uint,
    fill: c_uint,
) -> Status {
    let byte = |value: u32| u8::try_from(value).unwrap_or(u8::MAX);
    let mut map = TensorMap {
        address,
        data_type: byte(data_type),
        rank: byte(rank),
        fills_with_nan: fill != 0,
        ..TensorMap::default()
    };
    map.swizzle = 16u8.unbounded_shl(swizzle);
    for axis in 0..map.sizes.len().min(rank as usize) {
        // SAFETY: the driver's API asks for `rank` values in each list, and one fewer strides.
        unsafe {
            map.sizes[axis] = u32::try_from(*sizes.add(axis)).unwrap_or(u32::MAX);
            map.tile[axis] = u16::try_from(*tile.add(axis)).unwrap_or(0);
            map.steps[axis] = byte(*steps.add(axis));
            map.strides[axis] = if axis == 0 {
                map.element().map_or(0, |ty| ty.bytes() as u64)
            } else {
                *strides.add(axis - 1)
            };
        }
    }
    with_device(|_, _| match map.check() {
        _ if interleave != 0 => Err(Fault::lacking("the emulator lacks interleaved tensor maps")),
        Err(reason) => {
            Err(Fault::error(format!("`cuTensorMapEncodeTiled` refuses a tensor map: {reason}")))
        }
        Ok(()) => {
            answer(out, map.encode());
            Ok(())
        }
    })
}
