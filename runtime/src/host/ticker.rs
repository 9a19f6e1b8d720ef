//! Progress messages during long computations.

use std::io::{Write, stderr};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::{Duration, Instant};

const INTERVAL: Duration = Duration::from_secs(5);

/// Runs `work`, and every 5 seconds prints a line with the text that `what` returns. The line
/// bypasses the test runner's capture of output, which would hold it back until the test ends.
pub fn with_progress<T>(what: impl Fn() -> String + Sync, work: impl FnOnce() -> T) -> T {
    let ((done, waiting), start, what) = (channel::<()>(), Instant::now(), &what);
    let thread = std::thread::current();
    let test = thread.name().filter(|&name| name != "main").unwrap_or("tensor-parity");
    std::thread::scope(|scope| {
        scope.spawn(move || {
            while waiting.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
                let line = format!("{test}: {}, for {} s\n", what(), start.elapsed().as_secs());
                _ = stderr().write_all(line.as_bytes());
            }
        });
        let _ends_the_ticks = done;
        work()
    })
}
