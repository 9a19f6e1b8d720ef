//! Error codes, and the reporting of faults.

use super::session::Session;
use super::{Out, answer, export};
use crate::events::Event;
use crate::job::{Fault, FaultKind};
use crate::serve;
use std::cell::Cell;
use std::ffi::{CStr, CString, c_char, c_int};

/// A `cudaError_t` or a `CUresult`.
pub type Status = c_int;

pub const SUCCESS: Status = 0;
pub const INVALID_VALUE: Status = 1;
pub const OUT_OF_MEMORY: Status = 2;
pub const INVALID_DEVICE: Status = 101;
pub const NOT_FOUND: Status = 500;
const ILLEGAL_ADDRESS: Status = 700;
const LAUNCH_FAILED: Status = 719;
pub const NOT_SUPPORTED: Status = 801;

/// Triton copies the text of an error into a buffer of 1,024 bytes.
const MAX_TEXT: usize = 900;

thread_local! {
    /// What `cudaGetLastError` returns.
    static LAST: Cell<Status> = const { Cell::new(SUCCESS) };
    /// The latest fault. Its text is never freed, as callers expect.
    static FAULT: Cell<(Status, &'static CStr)> = const { Cell::new((SUCCESS, c"no error")) };
}

/// Ends a job. In a session, logs the fault and returns its error. Unlike a device's errors, it does
/// not stick, so that the program's later tests still run.
pub fn report(fault: Fault) -> Status {
    let Some(session) = Session::current() else { serve::fail(fault) };
    let status = match fault.kind {
        FaultKind::Memory => ILLEGAL_ADDRESS,
        FaultKind::Error => LAUNCH_FAILED,
        FaultKind::Lacking => NOT_SUPPORTED,
    };
    let text = &fault.message[..fault.message.floor_char_boundary(MAX_TEXT)];
    FAULT.set((status, Box::leak(CString::new(text).unwrap_or_default().into())));
    session.log(&Event::Fault(fault));
    fail(status)
}

/// Returns an error that a correct program may expect, such as the answer to a query.
pub fn fail(status: Status) -> Status {
    LAST.set(status);
    status
}

/// A `<<<...>>>` has no result, so the runtime's functions that wait return the error of its kernel.
pub fn of_last_kernel() -> Status {
    if [ILLEGAL_ADDRESS, LAUNCH_FAILED, NOT_SUPPORTED].contains(&LAST.get()) {
        LAST.replace(SUCCESS)
    } else {
        SUCCESS
    }
}

/// The error of a launch through the driver is not the runtime's.
pub fn only_returned(status: Status) -> Status {
    LAST.set(SUCCESS);
    status
}

export!(cudaGetLastError: () { LAST.replace(SUCCESS) });
export!(cudaPeekAtLastError: () { LAST.get() });

#[unsafe(no_mangle)]
extern "C" fn cudaGetErrorString(status: Status) -> *const c_char {
    let (latest, text) = FAULT.get();
    if status == latest { text.as_ptr() } else { cudaGetErrorName(status) }
}

#[unsafe(no_mangle)]
extern "C" fn cudaGetErrorName(status: Status) -> *const c_char {
    match status {
        SUCCESS => c"cudaSuccess",
        INVALID_VALUE => c"cudaErrorInvalidValue",
        OUT_OF_MEMORY => c"cudaErrorMemoryAllocation",
        INVALID_DEVICE => c"cudaErrorInvalidDevice",
        NOT_FOUND => c"cudaErrorSymbolNotFound",
        ILLEGAL_ADDRESS => c"cudaErrorIllegalAddress",
        LAUNCH_FAILED => c"cudaErrorLaunchFailure",
        NOT_SUPPORTED => c"cudaErrorNotSupported",
        _ => c"an error code that the emulator never returns",
    }
    .as_ptr()
}

export!(cuGetErrorString: (status: Status, out: Out<'_, *const c_char>) { answer(out, cudaGetErrorString(status)) });
export!(cuGetErrorName: (status: Status, out: Out<'_, *const c_char>) { answer(out, cudaGetErrorName(status)) });
