//! Turns a panic or a hang in the user's code into an error, so that it becomes part of a report.

use std::cell::{Cell, RefCell};
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Once, mpsc};
use std::time::Duration;
use tensor_parity_kernels::{Error, Result, bail};

thread_local! {
    static IS_CATCHING: Cell<bool> = const { Cell::new(false) };
    static LOCATION: RefCell<Option<String>> = const { RefCell::new(None) };
}

/// Runs `work`, and turns a panic into an error with its location and message. The error refers to
/// the code as `what`.
pub(crate) fn caught<T>(what: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
    // Only a panic hook can see a panic's location. This hook passes all other panics on to the
    // previous one.
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let previous = panic::take_hook();
        let wants_backtrace = std::env::var_os("RUST_BACKTRACE").is_some_and(|value| value != "0");
        panic::set_hook(Box::new(move |info| {
            if IS_CATCHING.get() {
                LOCATION.set(info.location().map(ToString::to_string));
            }
            if !IS_CATCHING.get() || wants_backtrace {
                previous(info);
            }
        }));
    });
    let was_catching = IS_CATCHING.replace(true);
    LOCATION.take();
    let result = panic::catch_unwind(AssertUnwindSafe(work));
    IS_CATCHING.set(was_catching);
    result.unwrap_or_else(|payload| {
        let formatted = payload.downcast_ref::<String>().map(String::as_str);
        let message = formatted.or(payload.downcast_ref::<&str>().copied());
        let place = LOCATION.take().map(|location| format!(" at {location}")).unwrap_or_default();
        bail!("{what} panicked{place}:\n{}", message.unwrap_or("(no message)"))
    })
}

/// Works like [`caught`], but on a new thread, which is abandoned if it exceeds `timeout`.
pub(crate) fn watched<T: Send + 'static>(
    what: &str,
    timeout: Duration,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    /// The usual stack size of a main thread. Inference engines expect that much, and could
    /// overflow the smaller default of a new thread.
    const STACK_BYTES: usize = 8 << 20;
    let ((sender, receiver), name) = (mpsc::channel(), what.to_owned());
    std::thread::Builder::new()
        .stack_size(STACK_BYTES)
        .spawn(move || _ = sender.send(caught(&name, work)))
        .map_err(|error| Error::new(format_args!("cannot start a thread for {what}: {error}")))?;
    receiver.recv_timeout(timeout).unwrap_or_else(|_| {
        let seconds = timeout.as_secs_f64();
        bail!("{what} did not finish in {seconds} s (PARITY_TIMEOUT sets that limit)")
    })
}

/// Unwraps `result`. An error becomes a panic with just its message, at the caller's line.
#[track_caller]
pub(crate) fn or_panic<T>(result: Result<T>) -> T {
    match result {
        Ok(value) => value,
        Err(error) => panic!("{error}"),
    }
}
