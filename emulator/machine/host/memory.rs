//! The runtime's functions that allocate, copy and fill memory.

use super::registry::Registry;
use super::{Out, Status, answer, with_device};
use crate::job::{Buffer, Fault, Role};
use crate::memory::GlobalMemory;
use std::ffi::c_int;

/// New memory holds this byte, which makes a NaN in every float type.
const UNWRITTEN: u8 = 0xff;

/// Exports a function under several names. The C calling convention lets it leave out their last
/// parameters, such as a stream.
macro_rules! export {
    ($($name:ident)|+: $parameters:tt $body:block) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name $parameters -> Status $body
    )+};
}

pub(super) use export;

fn allocate(
    out: Out<'_, u64>,
    bytes: usize,
    place: fn(&mut GlobalMemory, Buffer) -> Result<u64, Fault>,
) -> Status {
    with_device(|device, _| {
        let name = format!("an allocation of {bytes} bytes");
        u32::try_from(bytes).map_err(|_| {
            Fault::error(format!("{name} is too large: the emulator's limit is 4 GiB"))
        })?;
        let buffer = Buffer {
            name,
            contents: vec![UNWRITTEN; bytes],
            element_bytes: 1,
            start: 0,
            role: Role::Scratch,
        };
        answer(out, if bytes == 0 { 0 } else { place(&mut device.memory, buffer)? });
        Ok(())
    })
}

export!(cudaMalloc | cudaMallocAsync: (out: Out<'_, u64>, bytes: usize) {
    allocate(out, bytes, GlobalMemory::allocate)
});

export!(cudaMallocHost | cudaHostAlloc | cudaMallocManaged: (out: Out<'_, u64>, bytes: usize) {
    allocate(out, bytes, GlobalMemory::share_with_host)
});

export!(cudaHostGetDevicePointer: (out: Out<'_, u64>, address: u64) { answer(out, address) });

fn free(memory: &mut GlobalMemory, address: u64) -> Result<(), Fault> {
    let is_own = memory.nearest(address).is_some_and(|buffer| buffer.role == Role::Scratch);
    if address == 0 || is_own && memory.remove(address).is_some() {
        return Ok(());
    }
    Err(Fault::memory(format!("host code frees {address:#x}, which it has not allocated")))
}

export!(cudaFree | cudaFreeAsync | cudaFreeHost: (address: u64) {
    with_device(|device, _| free(&mut device.memory, address))
});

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
        return memory.bytes(address, length).map_err(|place| {
            Fault::memory(format!("host code copies or fills out of bounds: {place}"))
        });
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
unsafe fn write(
    memory: &mut GlobalMemory,
    registry: &Registry,
    address: u64,
    bytes: &[u8],
) -> Result<(), Fault> {
    // Constant memory is read-only for kernels, but not for the host.
    let is_input = |buffer: &&crate::memory::Allocation| {
        buffer.role == Role::Input && !registry.variables.values().any(|&at| at == buffer.address)
    };
    let input = memory
        .nearest(address)
        .filter(is_input)
        .filter(|_| GlobalMemory::is_device_address(address))
        .map(|buffer| buffer.name.clone());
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
unsafe fn copy(to: (u64, u64), from: (u64, u64), width: usize, rows: u64) -> Status {
    with_device(|device, registry| {
        (0..rows).filter(|_| width > 0).try_for_each(|row| {
            // SAFETY: the caller promises it.
            unsafe {
                let bytes = bytes_at(&mut device.memory, from.0 + row * from.1, width)?.to_vec();
                write(&mut device.memory, registry, to.0 + row * to.1, &bytes)
            }
        })
    })
}

export!(cudaMemcpy | cudaMemcpyAsync: (to: u64, from: u64, bytes: usize) {
    // SAFETY: the runtime's API asks the same of its caller.
    unsafe { copy((to, 0), (from, 0), bytes, 1) }
});

export!(cudaMemcpy2D | cudaMemcpy2DAsync: (
    to: u64, to_pitch: u64, from: u64, from_pitch: u64, width: usize, rows: u64
) {
    // SAFETY: the runtime's API asks the same of its caller.
    unsafe { copy((to, to_pitch), (from, from_pitch), width, rows) }
});

export!(cudaMemset | cudaMemsetAsync: (to: u64, value: c_int, bytes: usize) {
    with_device(|device, registry| {
        if bytes == 0 {
            return Ok(());
        }
        // SAFETY: the runtime's API asks the same of its caller.
        unsafe {
            let length = bytes_at(&mut device.memory, to, bytes)?.len();
            write(&mut device.memory, registry, to, &vec![value as u8; length])
        }
    })
});

/// The device's address of the variable whose counterpart in host code is at `symbol`.
fn variable(symbol: usize) -> u64 {
    let mut address = 0;
    with_device(|_, registry| {
        address = *registry
            .variables
            .get(&symbol)
            .ok_or_else(|| Fault::error("host code names a device variable that does not exist"))?;
        Ok(())
    });
    address
}

export!(cudaGetSymbolAddress: (out: Out<'_, u64>, symbol: usize) { answer(out, variable(symbol)) });

export!(cudaMemcpyToSymbol | cudaMemcpyToSymbolAsync: (symbol: usize, from: u64, bytes: usize, offset: u64) {
    // SAFETY: the runtime's API asks the same of its caller.
    unsafe { copy((variable(symbol) + offset, 0), (from, 0), bytes, 1) }
});

export!(cudaMemcpyFromSymbol | cudaMemcpyFromSymbolAsync: (to: u64, symbol: usize, bytes: usize, offset: u64) {
    // SAFETY: the runtime's API asks the same of its caller.
    unsafe { copy((to, 0), (variable(symbol) + offset, 0), bytes, 1) }
});
