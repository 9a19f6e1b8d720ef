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

/// Defines each status together with its names in the runtime and in the driver, so that none lacks them.
macro_rules! statuses {
    ($($constant:ident = $code:literal, $runtime:literal, $driver:literal;)*) => {
        $(pub const $constant: Status = $code;)*

        fn names(status: Status) -> [&'static CStr; 2] {
            match status {
                $($constant => [$runtime, $driver],)*
                _ => [c"an error code that the emulator never returns"; 2],
            }
        }
    };
}

statuses! {
    SUCCESS = 0, c"cudaSuccess", c"CUDA_SUCCESS";
    INVALID_VALUE = 1, c"cudaErrorInvalidValue", c"CUDA_ERROR_INVALID_VALUE";
    OUT_OF_MEMORY = 2, c"cudaErrorMemoryAllocation", c"CUDA_ERROR_OUT_OF_MEMORY";
    INVALID_DEVICE = 101, c"cudaErrorInvalidDevice", c"CUDA_ERROR_INVALID_DEVICE";
    FILE_NOT_FOUND = 301, c"cudaErrorFileNotFound", c"CUDA_ERROR_FILE_NOT_FOUND";
    NOT_FOUND = 500, c"cudaErrorSymbolNotFound", c"CUDA_ERROR_NOT_FOUND";
    ILLEGAL_ADDRESS = 700, c"cudaErrorIllegalAddress", c"CUDA_ERROR_ILLEGAL_ADDRESS";
    LAUNCH_FAILED = 719, c"cudaErrorLaunchFailure", c"CUDA_ERROR_LAUNCH_FAILED";
    NOT_SUPPORTED = 801, c"cudaErrorNotSupported", c"CUDA_ERROR_NOT_SUPPORTED";
}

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
    let [in_runtime, _] = names(status);
    in_runtime.as_ptr()
}

export!(cuGetErrorString: (status: Status, out: Out<'_, *const c_char>) { answer(out, cudaGetErrorString(status)) });

export!(cuGetErrorName: (status: Status, out: Out<'_, *const c_char>) {
    let [_, in_driver] = names(status);
    answer(out, in_driver.as_ptr())
});

#[cfg(test)]
mod tests {
    use super::*;
    use std::fs;
    use std::mem::MaybeUninit;

    #[test]
    fn a_missing_file_has_a_name_in_each_library() {
        let mut in_driver = MaybeUninit::uninit();
        // SAFETY: both functions give a static string.
        let names = unsafe {
            cuGetErrorName(301, Some(&mut in_driver));
            [cudaGetErrorName(301), in_driver.assume_init()].map(|name| CStr::from_ptr(name))
        };
        assert_eq!(names, [c"cudaErrorFileNotFound", c"CUDA_ERROR_FILE_NOT_FOUND"]);
    }

    #[test]
    fn no_other_file_defines_a_status() {
        for file in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/machine/host")).unwrap() {
            let path = file.unwrap().path();
            let defines_one = fs::read_to_string(&path).unwrap().contains(": Status = ");
            assert!(
                !defines_one || path.ends_with("errors.rs"),
                "{path:?} defines a status that has no name; add it to `statuses!`"
            );
        }
    }
}
