//! The choice of a device and a context. There is one of each.

use super::errors::{INVALID_DEVICE, SUCCESS, Status, fail};
use super::{Out, answer, export};
use std::ffi::{c_int, c_uint};

/// The version of CUDA whose behaviour the functions follow.
const VERSION: c_int = 13_000;

const CONTEXT: usize = 16;

export!(cudaDriverGetVersion | cudaRuntimeGetVersion | cuDriverGetVersion: (out: Out<'_, c_int>) { answer(out, VERSION) });
export!(cudaGetDeviceCount | cuDeviceGetCount: (out: Out<'_, c_int>) { answer(out, 1) });
export!(cudaGetDevice | cuCtxGetDevice | cuCtxGetDevice_v2: (out: Out<'_, c_int>) { answer(out, 0) });
export!(cudaDeviceCanAccessPeer | cuDeviceCanAccessPeer: (out: Out<'_, c_int>) { answer(out, 0) });

fn exists(device: c_int) -> Status {
    if device == 0 { SUCCESS } else { fail(INVALID_DEVICE) }
}

export!(cudaSetDevice | cudaInitDevice: (device: c_int) { exists(device) });
export!(cuDeviceGet: (out: Out<'_, c_int>, device: c_int) { answer(out, device) | exists(device) });

export!(
    cuDevicePrimaryCtxRetain | cuCtxCreate_v2 | cuCtxCreate_v3 | cuCtxCreate_v4 | cuCtxGetCurrent | cuCtxPopCurrent_v2:
    (out: Out<'_, usize>) { answer(out, CONTEXT) }
);
export!(cuStreamGetCtx: (_stream: usize, out: Out<'_, usize>) { answer(out, CONTEXT) });

export!(cuDevicePrimaryCtxGetState: (_device: c_int, flags: Out<'_, c_uint>, is_active: Out<'_, c_int>) {
    answer(flags, 0) | answer(is_active, 1)
});

// The context is always current, and lasts as long as the process. Flags only say how a thread waits.
export!(
    cuInit | cuCtxSetCurrent | cuCtxPushCurrent_v2 | cuCtxDestroy_v2 | cuDevicePrimaryCtxRelease_v2
        | cudaSetDeviceFlags | cuCtxSetFlags | cuDevicePrimaryCtxSetFlags_v2: () { SUCCESS }
);
export!(cudaGetDeviceFlags | cuCtxGetFlags: (out: Out<'_, c_uint>) { answer(out, 0) });

// Stacks and the buffer for `printf` grow as they are needed.
export!(cudaDeviceSetLimit | cuCtxSetLimit: () { SUCCESS });
export!(cudaDeviceGetLimit | cuCtxGetLimit: (out: Out<'_, usize>) { answer(out, crate::memory::MAX_STACK_BYTES) });
