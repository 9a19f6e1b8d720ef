//! Stand-ins for CUDA's runtime library and its driver library.
//!
//! They serve a host function that a job calls, or else a whole program that was started in a
//! session. Every call is complete when it returns, so streams and events have nothing to do. Host
//! code often ignores error codes, so each fault is also reported: it ends a job, and it is logged in
//! a session.
//!
//! The exported functions have the signatures of CUDA's headers. They trust their pointers to host
//! memory, as the real ones do. The two libraries number their errors and attributes alike.

mod annotations;
mod contexts;
mod copies;
mod device;
mod elf;
mod errors;
mod heap;
mod host_function;
mod images;
mod kernels;
mod lacking;
mod launch;
mod loader;
mod memory;
mod modules;
mod registry;
mod session;
mod static_runtime;
mod streams;
mod tensor_map;

pub use host_function::call;

use crate::job::Fault;
use crate::run::Device;
use errors::{SUCCESS, Status};
use registry::Registry;
use session::Session;
use std::ffi::{CStr, c_char};
use std::mem::MaybeUninit;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Exports a function under several names. The C calling convention lets it leave out their last
/// parameters, such as a stream.
macro_rules! export {
    ($($name:ident)|+: $parameters:tt $body:block) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name $parameters -> $crate::host::Status $body
    )+};
}

use export;

struct Runtime {
    /// In a job, it is here only while host code runs. In a session, the first call makes it.
    device: Option<Device>,
    registry: Registry,
}

fn runtime() -> MutexGuard<'static, Runtime> {
    static RUNTIME: Mutex<Runtime> =
        Mutex::new(Runtime { device: None, registry: Registry::new() });
    RUNTIME.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Does the work of one of the exported functions, and reports its fault.
fn with_device(work: impl FnOnce(&mut Device, &mut Registry) -> Result<(), Fault>) -> Status {
    let Runtime { device, registry } = &mut *runtime();
    let opened = match (device, Session::current()) {
        (Some(device), _) => Ok(device),
        (absent, Some(session)) => session.device().map(|device| absent.insert(device)),
        (None, None) => Err(Fault::error("host code called CUDA after its function had returned")),
    };
    opened.and_then(|device| work(device, registry)).map_or_else(errors::report, |()| SUCCESS)
}

/// Like [`with_device`], for a function that returns one value through `out`.
fn answer_with<T>(
    out: Out<'_, T>,
    work: impl FnOnce(&mut Device, &mut Registry) -> Result<T, Fault>,
) -> Status {
    with_device(|device, registry| work(device, registry).map(|value| _ = answer(out, value)))
}

/// Stores a result of one of the exported functions, unless its pointer is null.
fn answer<T>(out: Out<'_, T>, value: T) -> Status {
    out.map(|out| out.write(value));
    SUCCESS
}

/// A pointer through which a function returns a value.
type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

/// An argument that is a C string or null.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Text(*const c_char);

impl Text {
    fn bytes(&self) -> &[u8] {
        // SAFETY: values of this type come only from C functions that are declared to give a string.
        if self.0.is_null() { &[] } else { unsafe { CStr::from_ptr(self.0) }.to_bytes() }
    }

    fn read(self) -> String {
        String::from_utf8_lossy(self.bytes()).into()
    }
}
