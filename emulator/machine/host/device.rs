//! The runtime's functions that describe the device, and those for streams, events and errors.

use super::memory::export;
use super::{Out, SUCCESS, Status, answer, text, with_device};
use crate::isa::TensorMap;
use crate::job::Fault;
use crate::run::Card;
use std::ffi::{c_char, c_int, c_uint};

/// The version of CUDA whose behaviour the functions follow.
const VERSION: c_int = 13_000;

// Work is done when it is queued, and a failed call never returns, so these have nothing to do.
export!(
    cudaDeviceSynchronize | cudaStreamSynchronize | cudaStreamQuery | cudaStreamWaitEvent | cudaStreamDestroy
        | cudaEventRecord | cudaEventRecordWithFlags | cudaEventSynchronize | cudaEventQuery | cudaEventDestroy
        | cudaGetLastError | cudaPeekAtLastError
        | cudaFuncSetCacheConfig | cudaDeviceSetCacheConfig: () { SUCCESS }
);

export!(
    cudaStreamCreate | cudaStreamCreateWithFlags | cudaStreamCreateWithPriority | cudaEventCreate
        | cudaEventCreateWithFlags: (handle: Out<'_, usize>) { answer(handle, usize::MAX) }
);

export!(cudaGetDevice: (device: Out<'_, c_int>) { answer(device, 0) });
export!(cudaStreamIsCapturing: (_stream: usize, status: Out<'_, c_int>) { answer(status, 0) });
export!(cudaGetDeviceCount: (count: Out<'_, c_int>) { answer(count, 1) });
export!(cudaDriverGetVersion | cudaRuntimeGetVersion: (version: Out<'_, c_int>) { answer(version, VERSION) });

#[unsafe(no_mangle)]
extern "C" fn cudaSetDevice(number: c_int) -> Status {
    let absent = || Fault::error(format!("the emulator has no device {number}"));
    with_device(|_, _| if number == 0 { Ok(()) } else { Err(absent()) })
}

#[unsafe(no_mangle)]
extern "C" fn cudaGetErrorString(status: Status) -> *const c_char {
    if status == SUCCESS { c"no error" } else { c"an error from host code" }.as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn cudaGetErrorName(status: Status) -> *const c_char {
    cudaGetErrorString(status)
}

/// The value of a `cudaDeviceAttr`.
fn attribute(card: &Card, attribute: c_int) -> Option<usize> {
    Some(match attribute {
        1 => Card::MAX_THREADS,
        2..=4 => Card::MAX_BLOCK[attribute as usize - 2],
        5..=7 => Card::MAX_GRID[attribute as usize - 5],
        8 => Card::DEFAULT_SHARED_BYTES,
        // The bytes of constant memory, and the registers of a block and of a multiprocessor.
        9 | 12 | 82 => 1 << 16,
        10 => crate::lanes::WARP,
        16 => card.multiprocessors,
        // The size of the L2 cache, which is that of an A100.
        38 => 40 << 20,
        39 => card.threads_per_multiprocessor,
        // Unified addressing, managed memory, cooperative launches and memory pools.
        41 | 83 | 95 | 115 => 1,
        75 => card.architecture as usize / 10,
        76 => card.architecture as usize % 10,
        81 => card.shared_bytes + Card::RESERVED_SHARED_BYTES,
        97 => card.shared_bytes,
        106 => card.blocks_per_multiprocessor,
        111 => Card::RESERVED_SHARED_BYTES,
        // Launches with clusters.
        120 => (card.architecture >= 90).into(),
        _ => return None,
    })
}

#[unsafe(no_mangle)]
extern "C" fn cudaDeviceGetAttribute(out: Out<'_, c_int>, number: c_int) -> Status {
    let unknown = || Fault::error(format!("the emulator lacks the device attribute {number}"));
    with_device(|device, _| {
        answer(out, attribute(&device.card, number).ok_or_else(unknown)? as c_int);
        Ok(())
    })
}

/// Finds a function of the driver. The only one here is `cuTensorMapEncodeTiled`.
///
/// # Safety
/// `name` must be a C string.
unsafe fn entry_point(
    name: *const c_char,
    function: Out<'_, usize>,
    status: Out<'_, c_int>,
) -> Status {
    // SAFETY: the caller promises it.
    match &*unsafe { text(name) } {
        "cuTensorMapEncodeTiled" => {
            answer(function, cuTensorMapEncodeTiled as *const () as usize) | answer(status, 0)
        }
        name => with_device(|_, _| {
            Err(Fault::error(format!("the emulator lacks the driver's function `{name}`")))
        }),
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaGetDriverEntryPoint(
    name: *const c_char,
    function: Out<'_, usize>,
    _flags: u64,
    status: Out<'_, c_int>,
) -> Status {
    // SAFETY: the runtime's API asks the same of its caller.
    unsafe { entry_point(name, function, status) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaGetDriverEntryPointByVersion(
    name: *const c_char,
    function: Out<'_, usize>,
    _version: c_uint,
    _flags: u64,
    status: Out<'_, c_int>,
) -> Status {
    // SAFETY: the runtime's API asks the same of its caller.
    unsafe { entry_point(name, function, status) }
}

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
        _ if interleave != 0 => Err(Fault::error("the emulator lacks interleaved tensor maps")),
        Err(reason) => {
            Err(Fault::error(format!("`cuTensorMapEncodeTiled` refuses a tensor map: {reason}")))
        }
        Ok(()) => {
            answer(out, map.encode());
            Ok(())
        }
    })
}
