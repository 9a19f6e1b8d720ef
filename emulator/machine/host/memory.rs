//! The functions that allocate and free memory, and say what a pointer points to.

use super::device::TOTAL_BYTES;
use super::errors::{INVALID_VALUE, OUT_OF_MEMORY, SUCCESS, Status, fail, report};
use super::heap::MemoryKind;
use super::lacking::lacks;
use super::{Out, answer, answer_with, export, runtime, with_device};
use crate::job::Fault;
use std::ffi::{c_int, c_uint};

fn allocate(out: Out<'_, u64>, bytes: usize, kind: MemoryKind) -> Status {
    if bytes >= TOTAL_BYTES {
        report(Fault::lacking(format!(
            "an allocation of {bytes} bytes is too large: the emulator's limit is 4 GiB"
        )));
        return fail(OUT_OF_MEMORY);
    }
    answer_with(out, |device, registry| {
        if bytes == 0 { Ok(0) } else { registry.heap.allocate(&mut device.memory, kind, bytes) }
    })
}

export!(
    cudaMalloc | cudaMallocAsync | cudaMallocAsync_ptsz | cudaMallocFromPoolAsync | cuMemAlloc_v2 | cuMemAllocAsync
        | cuMemAllocFromPoolAsync: (out: Out<'_, u64>, bytes: usize) { allocate(out, bytes, MemoryKind::Device) }
);
export!(
    cudaMallocHost | cudaHostAlloc | cuMemAllocHost_v2 | cuMemHostAlloc:
    (out: Out<'_, u64>, bytes: usize) { allocate(out, bytes, MemoryKind::Pinned) }
);
export!(cudaMallocManaged | cuMemAllocManaged: (out: Out<'_, u64>, bytes: usize) { allocate(out, bytes, MemoryKind::Managed) });

export!(cudaMallocPitch | cuMemAllocPitch_v2: (out: Out<'_, u64>, pitch: Out<'_, usize>, width: usize, rows: usize) {
    const ROW_ALIGNMENT: usize = 512;
    let row = width.next_multiple_of(ROW_ALIGNMENT);
    answer(pitch, row) | allocate(out, row.saturating_mul(rows), MemoryKind::Device)
});

// Copies work on any memory of the host, so pinning it changes nothing. Kernels cannot reach it.
export!(cudaHostRegister | cuMemHostRegister_v2 | cudaHostUnregister | cuMemHostUnregister: () { SUCCESS });

export!(cudaHostGetDevicePointer | cuMemHostGetDevicePointer_v2: (out: Out<'_, u64>, address: u64) {
    match kind_of(address) {
        MemoryKind::Pageable => lacks("device pointers to memory that `cudaHostAlloc` has not allocated"),
        _ => answer(out, address),
    }
});

fn free(address: u64, as_pinned: bool) -> Status {
    with_device(|device, registry| {
        if address == 0 {
            Ok(())
        } else {
            registry.heap.free(&mut device.memory, address, as_pinned)
        }
    })
}

export!(cudaFree | cudaFreeAsync | cudaFreeAsync_ptsz | cuMemFree_v2 | cuMemFreeAsync: (address: u64) { free(address, false) });
export!(cudaFreeHost | cuMemFreeHost: (address: u64) { free(address, true) });

export!(cudaDeviceReset | cuDevicePrimaryCtxReset_v2: () {
    with_device(|device, registry| {
        registry.heap.free_all(&mut device.memory);
        Ok(())
    })
});

export!(cudaMemGetInfo | cuMemGetInfo_v2: (free: Out<'_, usize>, total: Out<'_, usize>) {
    answer(free, TOTAL_BYTES.saturating_sub(runtime().registry.heap.used)) | answer(total, TOTAL_BYTES)
});

// The one pool of memory keeps nothing, and managed memory is always in both places.
export!(
    cudaDeviceGetDefaultMemPool | cudaDeviceGetMemPool | cuDeviceGetDefaultMemPool | cuDeviceGetMemPool:
    (out: Out<'_, usize>) { answer(out, 1) }
);
export!(
    cudaMemPoolSetAttribute | cuMemPoolSetAttribute | cudaMemPoolTrimTo | cuMemPoolTrimTo | cudaMemPrefetchAsync
        | cuMemPrefetchAsync_v2 | cudaMemAdvise | cuMemAdvise_v2 | cudaStreamAttachMemAsync | cuStreamAttachMemAsync: () { SUCCESS }
);

fn kind_of(address: u64) -> MemoryKind {
    let state = runtime();
    state
        .device
        .as_ref()
        .map_or(MemoryKind::Pageable, |device| state.registry.heap.kind_of(&device.memory, address))
}

/// The first fields of `cudaPointerAttributes`.
#[repr(C)]
struct PointerAttributes {
    kind: MemoryKind,
    device: c_int,
    on_device: u64,
    on_host: u64,
}

export!(cudaPointerGetAttributes: (out: Out<'_, PointerAttributes>, address: u64) {
    let kind = kind_of(address);
    let [on_device, on_host] = [MemoryKind::Pageable, MemoryKind::Device].map(|other| if kind == other { 0 } else { address });
    answer(out, PointerAttributes { kind, device: 0, on_device, on_host })
});

export!(cuPointerGetAttribute: (out: *mut u8, attribute: c_int, address: u64) {
    const MEMORY_TYPE: c_int = 2;
    const DEVICE_POINTER: c_int = 3;
    const DEVICE_ORDINAL: c_int = 9;
    let value = match (kind_of(address), attribute) {
        (MemoryKind::Pageable, _) => return INVALID_VALUE,
        // `CUmemorytype` counts managed memory as the device's.
        (kind, MEMORY_TYPE) => &(kind as c_uint).min(MemoryKind::Device as c_uint).to_ne_bytes()[..],
        (_, DEVICE_POINTER) => &address.to_ne_bytes(),
        (_, DEVICE_ORDINAL) => &[0; size_of::<c_int>()],
        _ => return lacks(&format!("the attribute {attribute} of `cuPointerGetAttribute`")),
    };
    // SAFETY: the driver's API asks for room for a value of the attribute's type.
    unsafe { out.copy_from(value.as_ptr(), value.len()) };
    SUCCESS
});
