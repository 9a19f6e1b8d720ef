//! The functions that allocate and free memory, and say what a pointer points to.

use super::device::TOTAL_BYTES;
use super::errors::{INVALID_VALUE, OUT_OF_MEMORY, SUCCESS, Status, fail, report};
use super::{Out, answer, answer_with, export, runtime, with_device};
use crate::job::{Buffer, Fault, Role};
use crate::memory::GlobalMemory;
use std::ffi::{c_int, c_uint};

/// New memory repeats these bytes. They make a NaN in every float type of 16 bits or more, and
/// tensor-parity knows an element that was never written by them.
const UNWRITTEN: [u8; 2] = [0xf5, 0xff];

fn allocate(
    out: Out<'_, u64>,
    bytes: usize,
    place: fn(&mut GlobalMemory, Buffer) -> Result<u64, Fault>,
) -> Status {
    let name = format!("an allocation of {bytes} bytes");
    if bytes >= TOTAL_BYTES {
        report(Fault::lacking(format!("{name} is too large: the emulator's limit is 4 GiB")));
        return fail(OUT_OF_MEMORY);
    }
    let mut contents = UNWRITTEN.repeat(bytes.div_ceil(UNWRITTEN.len()));
    contents.truncate(bytes);
    let buffer = Buffer { name, contents, element_bytes: 1, start: 0, role: Role::Scratch };
    answer_with(out, |device, _| if bytes == 0 { Ok(0) } else { place(&mut device.memory, buffer) })
}

export!(
    cudaMalloc | cudaMallocAsync | cudaMallocAsync_ptsz | cudaMallocFromPoolAsync | cuMemAlloc_v2 | cuMemAllocAsync
        | cuMemAllocFromPoolAsync: (out: Out<'_, u64>, bytes: usize) { allocate(out, bytes, GlobalMemory::allocate) }
);

export!(
    cudaMallocHost | cudaHostAlloc | cudaMallocManaged | cuMemAllocHost_v2 | cuMemHostAlloc | cuMemAllocManaged:
    (out: Out<'_, u64>, bytes: usize) { allocate(out, bytes, GlobalMemory::share_with_host) }
);

export!(cudaMallocPitch | cuMemAllocPitch_v2: (out: Out<'_, u64>, pitch: Out<'_, usize>, width: usize, rows: usize) {
    const ROW_ALIGNMENT: usize = 512;
    let row = width.next_multiple_of(ROW_ALIGNMENT);
    answer(pitch, row) | allocate(out, row.saturating_mul(rows), GlobalMemory::allocate)
});

export!(cudaHostGetDevicePointer | cuMemHostGetDevicePointer_v2: (out: Out<'_, u64>, address: u64) { answer(out, address) });

export!(
    cudaFree | cudaFreeAsync | cudaFreeAsync_ptsz | cudaFreeHost | cuMemFree_v2 | cuMemFreeAsync | cuMemFreeHost:
    (address: u64) {
        with_device(|device, _| {
            let is_own = device.memory.nearest(address).is_some_and(|buffer| buffer.role == Role::Scratch);
            if address == 0 || is_own && device.memory.remove(address).is_some() {
                return Ok(());
            }
            Err(Fault::memory(format!("host code frees {address:#x}, which it has not allocated")))
        })
    }
);

export!(cudaMemGetInfo | cuMemGetInfo_v2: (free: Out<'_, usize>, total: Out<'_, usize>) {
    answer(free, TOTAL_BYTES) | answer(total, TOTAL_BYTES)
});

// The one pool of memory keeps nothing, and managed memory is always in both places.
export!(
    cudaDeviceGetDefaultMemPool | cudaDeviceGetMemPool | cuDeviceGetDefaultMemPool | cuDeviceGetMemPool:
    (out: Out<'_, usize>) { answer(out, 1) }
);
export!(
    cudaMemPoolSetAttribute | cuMemPoolSetAttribute | cudaMemPoolTrimTo | cuMemPoolTrimTo | cudaMemPrefetchAsync
        | cuMemPrefetchAsync_v2 | cudaMemAdvise | cuMemAdvise_v2: () { SUCCESS }
);

/// The values of `cudaMemoryType` and `CUmemorytype`.
const UNKNOWN: c_uint = 0;
const HOST: c_uint = 1;
const DEVICE: c_uint = 2;

fn kind_of(address: u64) -> c_uint {
    let state = runtime();
    match state.device.as_ref().and_then(|device| device.memory.nearest(address)) {
        // An address past the end of a buffer is left for the launch to report.
        _ if GlobalMemory::is_device_address(address) => DEVICE,
        Some(buffer)
            if (buffer.address..buffer.address + buffer.len() as u64).contains(&address) =>
        {
            HOST
        }
        _ => UNKNOWN,
    }
}

/// The first fields of `cudaPointerAttributes`.
#[repr(C)]
struct PointerAttributes {
    kind: c_uint,
    device: c_int,
    on_device: u64,
    on_host: u64,
}

export!(cudaPointerGetAttributes: (out: Out<'_, PointerAttributes>, address: u64) {
    let kind = kind_of(address);
    let [on_device, on_host] = [UNKNOWN, DEVICE].map(|other| if kind == other { 0 } else { address });
    answer(out, PointerAttributes { kind, device: 0, on_device, on_host })
});

export!(cuPointerGetAttribute: (out: *mut u8, attribute: c_int, address: u64) {
    const MEMORY_TYPE: c_int = 2;
    const DEVICE_POINTER: c_int = 3;
    const DEVICE_ORDINAL: c_int = 9;
    let value = match (kind_of(address), attribute) {
        (UNKNOWN, _) => return INVALID_VALUE,
        (kind, MEMORY_TYPE) => &kind.to_ne_bytes()[..],
        (_, DEVICE_POINTER) => &address.to_ne_bytes(),
        (_, DEVICE_ORDINAL) => &[0; size_of::<c_int>()],
        _ => return super::lacking::lacks(&format!("the attribute {attribute} of `cuPointerGetAttribute`")),
    };
    // SAFETY: the driver's API asks for room for a value of the attribute's type.
    unsafe { out.copy_from(value.as_ptr(), value.len()) };
    SUCCESS
});
