//! The functions that describe a kernel, or change its limits.

use super::errors::{SUCCESS, Status};
use super::registry::LinkedKernel;
use super::{Out, answer, answer_with, export, with_device};
use crate::job::Fault;
use crate::lanes::WARP;
use crate::run::Card;
use std::ffi::c_int;

/// The values of `CUfunction_attribute`.
const MAX_THREADS: usize = 0;
const SHARED_BYTES: usize = 1;
const CONSTANT_BYTES: usize = 2;
const LOCAL_BYTES: usize = 3;
const MAX_DYNAMIC_SHARED_BYTES: usize = 8;

/// The first fields of `cudaFuncAttributes`, which are the same in every version.
#[repr(C)]
struct KernelAttributes {
    sizes: [usize; 3],
    others: [c_int; 6],
}

/// The attributes of a kernel, by their numbers. Any later one is 0.
fn attributes(linked: &LinkedKernel<'_>, card: &Card) -> [usize; 9] {
    /// PTX does not say how many registers a kernel needs. This many never limit the occupancy.
    const REGISTERS: usize = 32;
    let local_bytes = linked.kernel.entry().variables.iter().map(ExactSizeIterator::len).sum();
    let (ptx_version, binary_version) =
        (linked.module.ptx.target as usize, card.architecture as usize);
    let (static_bytes, dynamic_bytes) =
        (linked.kernel.shared.static_bytes, linked.max_dynamic_shared_bytes());
    [
        linked.max_threads(),
        static_bytes,
        0,
        local_bytes,
        REGISTERS,
        ptx_version,
        binary_version,
        0,
        dynamic_bytes,
    ]
}

export!(cuFuncGetAttribute | cuKernelGetAttribute: (out: Out<'_, c_int>, number: c_int, handle: usize) {
    answer_with(out, |device, registry| {
        let all = attributes(&registry.kernel(handle, device)?, &device.card);
        Ok(all.get(number as usize).map_or(0, |&value| value as c_int))
    })
});

export!(cudaFuncGetAttributes: (out: Out<'_, KernelAttributes>, handle: usize) {
    answer_with(out, |device, registry| {
        let all = attributes(&registry.kernel(handle, device)?, &device.card);
        let sizes = [SHARED_BYTES, CONSTANT_BYTES, LOCAL_BYTES].map(|number| all[number]);
        Ok(KernelAttributes { sizes, others: [MAX_THREADS, 4, 5, 6, 7, 8].map(|number| all[number] as c_int) })
    })
});

fn set_attribute(handle: usize, number: c_int, value: c_int) -> Status {
    with_device(|device, registry| {
        let LinkedKernel { kernel, registered, .. } = registry.kernel(handle, device)?;
        // The other attributes concern caches and scheduling.
        if number as usize == MAX_DYNAMIC_SHARED_BYTES {
            let (name, most) =
                (registered.name(), device.card.shared_bytes - kernel.shared.static_bytes);
            let refused = format!(
                "a device refuses `{name}` {value} bytes of dynamic shared memory: the limit is {most}"
            );
            let bytes = usize::try_from(value).ok().filter(|&bytes| bytes <= most);
            registered.shared_limit = Some(bytes.ok_or(Fault::error(refused))?);
        }
        Ok(())
    })
}

export!(cudaFuncSetAttribute | cuFuncSetAttribute: (handle: usize, number: c_int, value: c_int) {
    set_attribute(handle, number, value)
});
export!(cuKernelSetAttribute: (number: c_int, value: c_int, handle: usize) { set_attribute(handle, number, value) });

// The emulator has no caches.
export!(cudaFuncSetCacheConfig | cuFuncSetCacheConfig | cudaDeviceSetCacheConfig | cuCtxSetCacheConfig: () { SUCCESS });

export!(
    cudaOccupancyMaxActiveBlocksPerMultiprocessor | cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags
        | cuOccupancyMaxActiveBlocksPerMultiprocessor | cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags:
    (out: Out<'_, c_int>, handle: usize, threads: c_int, shared_bytes: usize) {
        answer_with(out, |device, registry| {
            let static_bytes = registry.kernel(handle, device)?.kernel.shared.static_bytes;
            Ok(device.card.occupancy(threads as usize, shared_bytes.saturating_add(static_bytes)) as c_int)
        })
    }
);

type SharedBytes = Option<extern "C" fn(threads: c_int) -> usize>;

export!(cuOccupancyMaxPotentialBlockSize | cuOccupancyMaxPotentialBlockSizeWithFlags: (
    blocks: Out<'_, c_int>, threads: Out<'_, c_int>, handle: usize, of_size: SharedBytes, fixed: usize, limit: c_int
) {
    with_device(|device, registry| {
        let linked = registry.kernel(handle, device)?;
        let most = if limit > 0 { linked.max_threads().min(limit as usize) } else { linked.max_threads() };
        let resident = |size: usize| {
            let dynamic_bytes = of_size.map_or(fixed, |of_size| of_size(size as c_int));
            device.card.occupancy(size, dynamic_bytes.saturating_add(linked.kernel.shared.static_bytes))
        };
        let best = (WARP..=most).step_by(WARP).max_by_key(|&size| size * resident(size)).unwrap_or(most);
        answer(blocks, (resident(best) * device.card.multiprocessors) as c_int);
        answer(threads, best as c_int);
        Ok(())
    })
});
