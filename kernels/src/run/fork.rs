//! Runs a function in a forked process, so that a crash or a hang fails only that run. This
//! implements the `isolate` option.
//!
//! The child inherits only the thread that forked. No other thread may be running at that moment,
//! since a lock that it held would stay locked in the child.

use crate::Result;
use crate::tensor::fenced::GuardedEnd;
use std::time::Duration;

/// Always fails, since forking needs Unix.
#[cfg(not(unix))]
pub fn run(_: &str, _: GuardedEnd, _: Duration, _: impl FnOnce() -> Vec<u8>) -> Result<Vec<u8>> {
    crate::bail!("`isolate` needs Unix; on Windows, use WSL")
}

#[cfg(unix)]
pub use unix::run;

#[cfg(unix)]
mod unix {
    use super::{Duration, GuardedEnd, Result};
    use crate::run::process::ProcessStatus;
    use crate::tensor::fenced;
    use crate::{Error, bail};
    use libc::{SIGABRT, SIGALRM, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTRAP, c_int};
    use std::fs::File;
    use std::io::{self, Read, Seek, Write};
    use std::os::unix::process::ExitStatusExt;
    use std::process::ExitStatus;
    use std::sync::{Mutex, OnceLock};

    /// The first byte of the child's reply: the work finished, it crashed, or it crashed on a
    /// memory error.
    const DONE: u8 = b'd';
    const CRASH: u8 = b'c';
    const MEMORY_FAULT: u8 = b'm';

    /// The temporary file that the child writes its reply to. The signal handler needs it too.
    static REPLY: OnceLock<File> = OnceLock::new();
    /// The child's latest panic message. A panic that cannot unwind aborts, and the signal handler
    /// then reports this.
    static PANIC: Mutex<String> = Mutex::new(String::new());

    /// Runs `work` in a forked process, and returns the bytes that it produces. `side` chooses
    /// whether the start or the end of each input and output buffer lies against a guard page.
    /// Error messages refer to the code as `who`.
    pub fn run(
        who: &str,
        side: GuardedEnd,
        timeout: Duration,
        work: impl FnOnce() -> Vec<u8>,
    ) -> Result<Vec<u8>> {
        let cannot =
            |error| Error::new(format_args!("cannot run {who} in a process of its own: {error}"));
        let (status, reply) = in_child(side, timeout, work).map_err(cannot)?;
        let message = || String::from_utf8_lossy(&reply[1..]);
        let is_timeout = status.signal() == Some(SIGALRM);
        match reply.first() {
            Some(&DONE) if status.success() => Ok(reply[1..].to_vec()),
            Some(&MEMORY_FAULT) => Err(Error::memory_fault(format_args!("{who} {}", message()))),
            Some(&CRASH) => bail!("{who} {}", message()),
            _ if is_timeout => bail!("{who} {}", ProcessStatus::TimedOut(timeout)),
            _ => bail!("{who} ended its process ({status})"),
        }
    }

    /// Forks, runs `work` in the child, and returns the child's exit status and reply.
    fn in_child(
        side: GuardedEnd,
        timeout: Duration,
        work: impl FnOnce() -> Vec<u8>,
    ) -> io::Result<(ExitStatus, Vec<u8>)> {
        let mut file = tempfile::tempfile()?;
        io::stdout().flush()?;
        // SAFETY: this module requires that no other thread is running, so none holds a lock. The
        // child never returns from this function.
        let child = unsafe { libc::fork() };
        if child == 0 {
            let mut file = REPLY.get_or_init(|| file);
            crate::host::pool::do_without_helpers();
            fenced::enable(side);
            catch_crashes(timeout);
            let reply = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
            let is_done = reply
                .is_ok_and(|reply| file.write_all(&[DONE]).and(file.write_all(&reply)).is_ok());
            _ = io::stdout().flush();
            // SAFETY: `_exit` takes no pointers.
            unsafe { libc::_exit((!is_done).into()) };
        }
        let (mut status, mut reply) = (0, vec![]);
        // SAFETY: the pointer to `status` is valid.
        while child < 0 || unsafe { libc::waitpid(child, &mut status, 0) } < 0 {
            let error = io::Error::last_os_error();
            if child < 0 || error.kind() != io::ErrorKind::Interrupted {
                return Err(error);
            }
        }
        file.rewind()?;
        file.read_to_end(&mut reply)?;
        Ok((ExitStatus::from_raw(status), reply))
    }

    /// Installs the child's signal handlers, and sets an alarm that kills it after `timeout`.
    fn catch_crashes(timeout: Duration) {
        /// Symbolising a backtrace needs far more stack than signal handlers usually have.
        const STACK_BYTES: usize = 1 << 20;
        let previous = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |info| {
            _ = PANIC.lock().map(|mut latest| *latest = info.to_string());
            previous(info);
        }));
        // SAFETY: all zeros are a valid value of both structs, the stack is never freed, and the
        // handler has the signature that `SA_SIGINFO` requires.
        unsafe {
            let mut stack: libc::stack_t = std::mem::zeroed();
            stack.ss_sp = vec![0u8; STACK_BYTES].leak().as_mut_ptr().cast();
            stack.ss_size = STACK_BYTES;
            libc::sigaltstack(&stack, std::ptr::null_mut());
            let mut action: libc::sigaction = std::mem::zeroed();
            action.sa_sigaction = on_crash as *const () as usize;
            action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK | libc::SA_RESETHAND;
            for signal in [SIGSEGV, SIGBUS, SIGABRT, SIGILL, SIGFPE, SIGTRAP] {
                libc::sigaction(signal, &action, std::ptr::null_mut());
            }
            libc::alarm(timeout.as_secs_f64().ceil() as u32);
        }
    }

    /// The forked child's signal handler. It describes the crash in the file that the parent reads,
    /// and exits.
    ///
    /// Much of this is not async-signal-safe. But the process is lost anyway, and each part of the
    /// description is written before the next is attempted.
    extern "C" fn on_crash(signal: c_int, info: *mut libc::siginfo_t, _: *mut libc::c_void) {
        /// The time limit for this handler, in case it waits for a lock that the crash left held.
        const SECONDS: u32 = 10;
        let Some(mut file) = REPLY.get() else { return };
        // SAFETY: the system passes a valid pointer.
        let address = unsafe { (libc::alarm(SECONDS), (*info).si_addr() as usize).1 };
        let panic = PANIC.try_lock().ok();
        let panic = panic.as_deref().map_or("", String::as_str);
        // With debug assertions, `get_unchecked` and similar functions abort on misuse.
        let is_unsafe_misuse = panic.contains("unsafe precondition");
        let (kind, what) = match signal {
            SIGSEGV | SIGBUS => (MEMORY_FAULT, "crashed with a segmentation fault"),
            SIGABRT if is_unsafe_misuse => (MEMORY_FAULT, "broke a rule of unsafe code"),
            SIGABRT => (CRASH, "aborted"),
            SIGFPE => (CRASH, "crashed with an arithmetic fault"),
            _ => (CRASH, "crashed with an illegal instruction"),
        };
        _ = file.write_all(&[kind]).and(file.write_all(what.as_bytes()));
        if let Some(access) = fenced::explain(address).filter(|_| signal != SIGABRT) {
            _ = write!(file, " from {access}");
        }
        let backtrace = std::backtrace::Backtrace::force_capture().to_string();
        if let Some(place) = user_location(&backtrace) {
            _ = write!(file, ", at {place}");
        }
        if signal == SIGABRT && !panic.is_empty() {
            _ = write!(file, "\n{panic}");
        }
        // SAFETY: `_exit` takes no pointers.
        unsafe { libc::_exit(1) }
    }

    /// The innermost source location in a backtrace that is neither in the standard library nor in
    /// this file.
    fn user_location(backtrace: &str) -> Option<&str> {
        let is_users = |place: &&str| {
            place.contains(".rs:")
                && !["/rustc/", "/rustlib/", "run/fork.rs"].iter().any(|part| place.contains(part))
        };
        let mut places = backtrace.lines().filter_map(|line| line.trim().strip_prefix("at "));
        places.find(is_users).map(|place| place.trim_start_matches("./"))
    }
}
