//! A stand-in for CUDA's runtime library, for host code that launches its own kernels.
//!
//! Every call is complete when it returns, so streams and events have nothing to do. A call that a
//! device would refuse ends the job with the reason, since host code often ignores error codes. A
//! function that is not here is missing from the library, and the loader names it if it is called.
//!
//! The exported functions have the signatures of CUDA's headers. They trust their pointers to host
//! memory, as the real ones do.

mod device;
mod launch;
mod memory;
mod registry;

use crate::job::{Fault, Launch};
use crate::memory::little_endian;
use crate::run::Device;
use crate::serve;
use registry::Registry;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};
use std::time::Duration;

unsafe extern "C" {
    fn dlopen(path: *const c_char, flags: c_int) -> *mut c_void;
    fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
    fn dlerror() -> *const c_char;
}

const RTLD_LAZY: c_int = 1;
const RTLD_GLOBAL: c_int = 0x100;

/// A `cudaError_t` or a `CUresult`.
type Status = c_int;
const SUCCESS: Status = 0;

struct Runtime {
    /// It is here only while host code runs.
    device: Option<Device>,
    registry: Registry,
    /// How long the present call has spent in host code.
    host_time: Duration,
}

static RUNTIME: Mutex<Runtime> =
    Mutex::new(Runtime { device: None, registry: Registry::new(), host_time: Duration::ZERO });

fn runtime() -> MutexGuard<'static, Runtime> {
    RUNTIME.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Does the work of one of the runtime's functions. A fault ends the job.
fn with_device(work: impl FnOnce(&mut Device, &mut Registry) -> Result<(), Fault>) -> Status {
    let Runtime { device, registry, .. } = &mut *runtime();
    let late = || Fault::error("host code called CUDA after its function had returned");
    match device.as_mut().ok_or_else(late).and_then(|device| work(device, registry)) {
        Ok(()) => SUCCESS,
        Err(fault) => serve::fail(fault),
    }
}

/// Stores a result of one of the runtime's functions, unless its pointer is null.
fn answer<T>(out: Out<'_, T>, value: T) -> Status {
    out.map(|out| out.write(value));
    SUCCESS
}

/// A pointer through which the runtime returns a value.
type Out<'a, T> = Option<&'a mut std::mem::MaybeUninit<T>>;

/// Calls a host function in the library at `path`.
pub fn call(
    device: Device,
    path: &str,
    launch: &Launch,
    arguments: &[Vec<u8>],
) -> Result<Device, Fault> {
    static WATCHDOG: Once = Once::new();
    let limit = Duration::from_millis(device.settings.timeout_ms);
    WATCHDOG.call_once(|| drop(std::thread::spawn(move || watch(limit))));
    let mut state = runtime();
    (state.device, state.host_time) = (Some(device), Duration::ZERO);
    drop(state);

    let mut copies = Vec::from_iter(arguments.iter().map(|bytes| aligned(bytes)));
    let pointers =
        Vec::from_iter(copies.iter_mut().map(|words| words.as_mut_ptr().cast::<c_void>()));
    let [path, symbol] = [path, &launch.symbol].map(|text| CString::new(text).unwrap_or_default());
    // SAFETY: the job promises that the library has a function of this type. Running the user's
    // code is the purpose of this process.
    let status = unsafe {
        let library = dlopen(path.as_ptr(), RTLD_LAZY | RTLD_GLOBAL);
        let function = if library.is_null() { library } else { dlsym(library, symbol.as_ptr()) };
        if function.is_null() {
            return Err(Fault::error(format!(
                "cannot load `{}`: {}",
                launch.name,
                text(dlerror())
            )));
        }
        std::mem::transmute::<*mut c_void, unsafe extern "C" fn(*const *mut c_void) -> Status>(
            function,
        )(pointers.as_ptr())
    };
    match runtime().device.take() {
        Some(device) if status == SUCCESS => Ok(device),
        _ => Err(Fault::error(format!("`{}` returned the CUDA error {status}", launch.name))),
    }
}

/// Copies an argument to memory that is aligned for any C type.
fn aligned(bytes: &[u8]) -> Vec<u128> {
    bytes.chunks(16).map(little_endian).collect()
}

/// Ends the job if host code runs for longer than `limit`. A launch holds the lock, and is not counted.
fn watch(limit: Duration) {
    const STEP: Duration = Duration::from_millis(100);
    loop {
        std::thread::sleep(STEP);
        let mut state = runtime();
        if state.device.is_some() {
            state.host_time += STEP;
        }
        if state.host_time > limit {
            serve::fail(Fault::error(format!("the host code hangs: it has run for {limit:?}")));
        }
    }
}

/// # Safety
/// `pointer` must be null or a C string.
unsafe fn text(pointer: *const c_char) -> String {
    if pointer.is_null() {
        return String::new();
    }
    // SAFETY: the caller promises it.
    unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into()
}
