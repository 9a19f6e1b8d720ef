//! Calls the host function of a job.

use super::errors::{SUCCESS, Status};
use super::{loader, runtime};
use crate::job::{Fault, Launch};
use crate::memory::little_endian;
use crate::run::Device;
use crate::serve;
use std::ffi::c_void;
use std::sync::Once;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

const TICK: Duration = Duration::from_millis(100);

/// The ticks that the present call has spent in host code.
static TICKS: AtomicU32 = AtomicU32::new(0);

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
    TICKS.store(0, Ordering::Relaxed);
    runtime().device = Some(device);

    let mut copies = Vec::from_iter(arguments.iter().map(|bytes| aligned(bytes)));
    let pointers =
        Vec::from_iter(copies.iter_mut().map(|words| words.as_mut_ptr().cast::<c_void>()));
    // SAFETY: the job promises that the library has a function of this type. Running the user's
    // code is the purpose of this process.
    let status = unsafe {
        let function: unsafe extern "C" fn(*const *mut c_void) -> Status =
            loader::function(path, &launch.symbol).map_err(|reason| {
                Fault::error(format!("cannot load `{}`: {reason}", launch.name))
            })?;
        function(pointers.as_ptr())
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
    loop {
        std::thread::sleep(TICK);
        if runtime().device.is_some() && TICK * TICKS.fetch_add(1, Ordering::Relaxed) >= limit {
            serve::fail(Fault::error(format!("the host code hangs: it has run for {limit:?}")));
        }
    }
}
