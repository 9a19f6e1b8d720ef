//! Signs of life during one long piece of work.

use std::io::{Write, stderr};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::{Duration, Instant};

const INTERVAL: Duration = Duration::from_secs(5);

/// Does `work`, and now and then says `what` it is. That goes past libtest's capture, which would hold it back.
pub fn during<T>(what: impl Fn() -> String + Sync, work: impl FnOnce() -> T) -> T {
    let ((done, waiting), start, what) = (channel::<()>(), Instant::now(), &what);
    let test = std::thread::current().name().unwrap_or("tensor-parity").to_owned();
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
