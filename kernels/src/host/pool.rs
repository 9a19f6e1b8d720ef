//! A thread pool whose callers never wait for a helper thread that has not started on their work.
//!
//! Tests run side by side, so the machine is usually busy and a helper may not get a core for
//! milliseconds. Work is therefore only offered: the caller starts on it at once, and afterwards
//! withdraws the offers that no helper has taken.
//!
//! rayon's scopes cannot do that, since they wait until every spawned job has run. With
//! `rayon_core::ThreadPool::in_place_scope` in place of this pool, the six standard workloads of
//! `cargo bench --bench workloads` took 1.9 times as long beside a busy process on each of two
//! cores (the median of seven pairs of runs, from 1.2 to 3.1). On an idle machine the two were
//! equally fast.

use std::any::Any;
use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, Once, PoisonError, RwLock};
use std::time::{Duration, Instant};

/// How long an idle helper polls for work before it sleeps. Waking a thread takes about as long.
const IDLE_SPIN: Duration = Duration::from_micros(50);

type Work<'a> = dyn Fn() + Sync + 'a;

/// One call of [`on_threads`], shared between its caller and the pool's helper threads.
struct Job {
    /// The closure to run. A thread holds the read lock while it runs it. The caller of
    /// [`on_threads`] sets this to `None` before it returns, and so waits only for helper threads
    /// that have already started.
    work: RwLock<Option<&'static Work<'static>>>,
    /// The first panic on any of the threads, which the caller resumes.
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

/// The jobs that idle helper threads may join. A job has one entry for each helper that it can use.
static OFFERS: Mutex<VecDeque<Arc<Job>>> = Mutex::new(VecDeque::new());
static OFFERED: Condvar = Condvar::new();
/// True if `OFFERS` is not empty. Idle helpers poll this flag instead of taking the lock.
static HAS_OFFERS: AtomicBool = AtomicBool::new(false);
static HAS_HELPERS: AtomicBool = AtomicBool::new(true);

/// Makes callers do all work on their own thread. A forked process must call this, since it does
/// not inherit the helper threads.
#[cfg(unix)]
pub(crate) fn do_without_helpers() {
    HAS_HELPERS.store(false, Relaxed);
}

/// Calls `work` on the caller's thread, and on up to `threads - 1` helpers that become free before
/// that call returns. Any number of calls may happen, so `work` must take its tasks from a queue.
pub(super) fn on_threads(threads: usize, work: &Work<'_>) {
    if threads <= 1 || !HAS_HELPERS.load(Relaxed) {
        return work();
    }
    start_helpers();
    // SAFETY: helpers use the reference only under the read lock, and it is removed under the write
    // lock below, before `work` goes out of scope. Nothing in between unwinds.
    let erased = unsafe { std::mem::transmute::<&Work<'_>, &'static Work<'static>>(work) };
    let job = Arc::new(Job { work: RwLock::new(Some(erased)), panic: Mutex::new(None) });
    change_offers(|offers| offers.extend((1..threads).map(|_| Arc::clone(&job))));
    (1..threads).for_each(|_| OFFERED.notify_one());
    job.join_in();
    change_offers(|offers| offers.retain(|offer| !Arc::ptr_eq(offer, &job)));
    *job.work.write().unwrap_or_else(PoisonError::into_inner) = None;
    if let Some(panic) = lock(&job.panic).take() {
        resume_unwind(panic);
    }
}

/// Spins until `is_ready`, or for at most `limit`.
pub(super) fn spin(limit: Duration, is_ready: impl Fn() -> bool) {
    let start = Instant::now();
    while !is_ready() && start.elapsed() < limit {
        std::hint::spin_loop();
    }
}

impl Job {
    /// Runs the job's closure on this thread, unless the thread that created the job has already
    /// finished and removed it.
    fn join_in(&self) {
        if let Ok(work) = self.work.try_read()
            && let Some(work) = *work
            && let Err(panic) = catch_unwind(AssertUnwindSafe(work))
        {
            lock(&self.panic).get_or_insert(panic);
        }
    }
}

fn start_helpers() {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        for helper in 1..cores.max(2) {
            // A failure to spawn is harmless, since callers then do the work themselves.
            _ = std::thread::Builder::new().name(format!("parity-{helper}")).spawn(help);
        }
    });
}

/// The main loop of a helper thread.
fn help() {
    loop {
        spin(IDLE_SPIN, || HAS_OFFERS.load(Relaxed));
        drop(OFFERED.wait_while(lock(&OFFERS), |offers| offers.is_empty()));
        if let Some(job) = change_offers(VecDeque::pop_front) {
            job.join_in();
        }
    }
}

/// Modifies `OFFERS`, the queue of jobs for helper threads, and keeps `HAS_OFFERS` up to date.
fn change_offers<T>(change: impl FnOnce(&mut VecDeque<Arc<Job>>) -> T) -> T {
    let mut offers = lock(&OFFERS);
    let result = change(&mut offers);
    HAS_OFFERS.store(!offers.is_empty(), Relaxed);
    result
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::Barrier;
    use std::sync::atomic::AtomicUsize;
    use std::thread;

    #[test]
    fn a_caller_does_not_wait_for_helpers_that_have_other_work() {
        let (everyone, inside) =
            (thread::available_parallelism().unwrap().get().max(2), AtomicUsize::new(0));
        let hold = RwLock::new(());
        let held = hold.write().unwrap();
        thread::scope(|scope| {
            scope.spawn(|| {
                on_threads(everyone, &|| {
                    inside.fetch_add(1, Relaxed);
                    drop(hold.read());
                })
            });
            while inside.load(Relaxed) < everyone {
                thread::yield_now();
            }
            let calls = AtomicUsize::new(0);
            on_threads(4, &|| _ = calls.fetch_add(1, Relaxed));
            drop(held);
            assert_eq!(calls.into_inner(), 1);
        });
    }

    #[test]
    fn a_helpers_panic_reaches_the_caller() {
        let (caller, both) = (thread::current().id(), Barrier::new(2));
        let work = || {
            both.wait();
            assert!(thread::current().id() == caller, "in the helper");
        };
        let panic = catch_unwind(AssertUnwindSafe(|| on_threads(2, &work))).unwrap_err();
        assert_eq!(panic.downcast_ref::<&str>(), Some(&"in the helper"));
    }
}
