//! The functions that copy and fill memory. An address says by itself whose memory it is in.

use super::errors::{SUCCESS, Status};
use super::heap::{Heap, MemoryKind};
use super::{export, with_device};
use crate::job::{Fault, Role};
use crate::memory::GlobalMemory;
use std::ffi::{c_int, c_uint};

/// The `length` bytes at an address, which may be the device's or the host's.
///
/// # Safety
/// An address of the host must be valid for that many bytes.
unsafe fn bytes_at(
    memory: &mut GlobalMemory,
    address: u64,
    length: usize,
) -> Result<&mut [u8], Fault> {
    if GlobalMemory::is_device_address(address) || address == 0 {
        let outside =
            |place| Fault::memory(format!("host code copies or fills out of bounds: {place}"));
        return memory.bytes(address, length).map_err(outside);
    }
    // SAFETY: the caller promises it.
    Ok(unsafe {
        std::slice::from_raw_parts_mut(
            std::ptr::with_exposed_provenance_mut(address as usize),
            length,
        )
    })
}

/// # Safety
/// See `bytes_at`.
unsafe fn write(memory: &mut GlobalMemory, address: u64, bytes: &[u8]) -> Result<(), Fault> {
    let buffer = memory.nearest(address).filter(|_| GlobalMemory::is_device_address(address));
    let input =
        buffer.filter(|buffer| buffer.role == Role::Input).map(|buffer| buffer.name.clone());
    // SAFETY: the caller promises it.
    let target = unsafe { bytes_at(memory, address, bytes.len()) }?;
    if let Some(name) = input.filter(|_| target != bytes) {
        return Err(Fault::memory(format!("host code changed {name}")));
    }
    target.copy_from_slice(bytes);
    Ok(())
}

/// Copies `rows` rows of `width` bytes. Each side is its address and the distance between its rows.
///
/// # Safety
/// See `bytes_at`.
unsafe fn copy(
    memory: &mut GlobalMemory,
    to: (u64, u64),
    from: (u64, u64),
    width: usize,
    rows: u64,
) -> Result<(), Fault> {
    (0..rows).filter(|_| width > 0).try_for_each(|row| {
        // SAFETY: the caller promises it.
        unsafe {
            let bytes = bytes_at(memory, from.0 + row * from.1, width)?.to_vec();
            write(memory, to.0 + row * to.1, &bytes)
        }
    })
}

export!(
    cuMemcpy | cuMemcpyAsync | cuMemcpyHtoD_v2 | cuMemcpyDtoH_v2 | cuMemcpyDtoD_v2 | cuMemcpyHtoDAsync_v2
        | cuMemcpyDtoHAsync_v2 | cuMemcpyDtoDAsync_v2: (to: u64, from: u64, bytes: usize) {
        // SAFETY: the driver's API asks the same of its caller.
        with_device(|device, _| unsafe { copy(&mut device.memory, (to, 0), (from, 0), bytes, 1) })
    }
);

/// CUDA leaves a copy undefined if its `cudaMemcpyKind` does not fit its pointers.
fn check_direction(
    heap: &Heap,
    memory: &GlobalMemory,
    to: u64,
    from: u64,
    direction: usize,
) -> Result<(), Fault> {
    const NAMES: [&str; 4] = ["HostToHost", "HostToDevice", "DeviceToHost", "DeviceToDevice"];
    let Some(name) = NAMES.get(direction) else { return Ok(()) };
    for (side, address, is_on_device) in
        [("destination", to, direction & 1 != 0), ("source", from, direction & 2 != 0)]
    {
        let owner = match heap.kind_of(memory, address) {
            MemoryKind::Pageable if is_on_device && address != 0 => "host",
            MemoryKind::Device if !is_on_device => "device",
            _ => continue,
        };
        return Err(Fault::memory(format!(
            "host code copies with `cudaMemcpy{name}`, but the {side} is the {owner}'s memory"
        )));
    }
    Ok(())
}

export!(
    cudaMemcpy2D | cudaMemcpy2DAsync:
    (to: u64, to_pitch: u64, from: u64, from_pitch: u64, width: usize, rows: u64, direction: c_uint) {
        with_device(|device, registry| {
            if width > 0 && rows > 0 {
                check_direction(&registry.heap, &device.memory, to, from, direction as usize)?;
            }
            // SAFETY: the runtime's API asks the same of its caller.
            unsafe { copy(&mut device.memory, (to, to_pitch), (from, from_pitch), width, rows) }
        })
    }
);

export!(
    cudaMemcpy | cudaMemcpy_ptds | cudaMemcpyAsync | cudaMemcpyAsync_ptsz:
    (to: u64, from: u64, bytes: usize, direction: c_uint) {
        // SAFETY: the runtime's API asks the same of its caller.
        unsafe { cudaMemcpy2D(to, 0, from, 0, bytes, 1, direction) }
    }
);

/// The source or the destination in a `CUDA_MEMCPY2D`.
#[repr(C)]
struct Plane {
    column: u64,
    row: u64,
    kind: c_uint,
    on_host: u64,
    on_device: u64,
    array: u64,
    pitch: u64,
}

#[repr(C)]
struct PlaneCopy {
    from: Plane,
    to: Plane,
    width: usize,
    rows: u64,
}

impl Plane {
    fn start_and_pitch(&self) -> (u64, u64) {
        const HOST: c_uint = 1;
        let base = if self.kind == HOST { self.on_host } else { self.on_device };
        (base + self.row * self.pitch + self.column, self.pitch)
    }
}

export!(cuMemcpy2D_v2 | cuMemcpy2DAsync_v2 | cuMemcpy2DUnaligned_v2: (planes: &PlaneCopy) {
    let (to, from) = (planes.to.start_and_pitch(), planes.from.start_and_pitch());
    // SAFETY: the driver's API asks the same of its caller.
    with_device(|device, _| unsafe { copy(&mut device.memory, to, from, planes.width, planes.rows) })
});

export!(cudaMemcpyToSymbol | cudaMemcpyToSymbolAsync: (symbol: usize, from: u64, bytes: usize, offset: u64) {
    with_device(|device, registry| {
        let to = registry.variable(symbol, device)? + offset;
        // SAFETY: the runtime's API asks the same of its caller.
        unsafe { copy(&mut device.memory, (to, 0), (from, 0), bytes, 1) }
    })
});

export!(cudaMemcpyFromSymbol | cudaMemcpyFromSymbolAsync: (to: u64, symbol: usize, bytes: usize, offset: u64) {
    with_device(|device, registry| {
        let from = registry.variable(symbol, device)? + offset;
        // SAFETY: the runtime's API asks the same of its caller.
        unsafe { copy(&mut device.memory, (to, 0), (from, 0), bytes, 1) }
    })
});

/// # Safety
/// See `bytes_at`.
unsafe fn fill(to: u64, element: &[u8], count: usize) -> Status {
    with_device(|device, _| match count {
        0 => Ok(()),
        // SAFETY: the caller promises it. The bounds are checked before the bytes are made.
        _ => unsafe {
            bytes_at(&mut device.memory, to, count.saturating_mul(element.len()))?;
            write(&mut device.memory, to, &element.repeat(count))
        },
    })
}

macro_rules! fillers {
    ($($($name:ident)|+: $element:ty;)*) => {$(
        export!($($name)|+: (to: u64, value: c_int, count: usize) {
            // SAFETY: the API asks the same of its caller.
            unsafe { fill(to, &(value as $element).to_le_bytes(), count) }
        });
    )*};
}

fillers! {
    cudaMemset | cudaMemset_ptds | cudaMemsetAsync | cudaMemsetAsync_ptsz | cuMemsetD8_v2 | cuMemsetD8Async: u8;
    cuMemsetD16_v2 | cuMemsetD16Async: u16;
    cuMemsetD32_v2 | cuMemsetD32Async: u32;
}

export!(cudaMemset2D | cudaMemset2DAsync: (to: u64, pitch: u64, value: c_int, width: usize, rows: u64) {
    // SAFETY: the runtime's API asks the same of its caller.
    let mut statuses = (0..rows).map(|row| unsafe { fill(to + row * pitch, &[value as u8], width) });
    statuses.find(|&status| status != SUCCESS).unwrap_or(SUCCESS)
});
