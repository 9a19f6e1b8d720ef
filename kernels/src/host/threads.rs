//! Sharing work out among threads.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{LazyLock, Mutex, OnceLock};

/// Helpers for the calling thread. The pool is our own, so that it never waits for a user's work.
static POOL: LazyLock<Option<rayon_core::ThreadPool>> = LazyLock::new(|| {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let helpers = (cores - 1).max(1);
    rayon_core::ThreadPoolBuilder::new()
        .num_threads(helpers)
        .thread_name(|i| format!("parity-{i}"))
        .build()
        .ok()
});

static HAS_HELPERS: AtomicBool = AtomicBool::new(true);

/// For a forked process, which has the pool but none of its threads.
#[cfg(unix)]
pub(crate) fn do_without_helpers() {
    HAS_HELPERS.store(false, Ordering::Relaxed);
}

fn pool(threads: usize) -> Option<&'static rayon_core::ThreadPool> {
    if threads > 1 && HAS_HELPERS.load(Ordering::Relaxed) { POOL.as_ref() } else { None }
}

/// Runs `work` on up to `threads` threads at once, the caller's among them.
fn on_threads(threads: usize, work: impl Fn() + Sync) {
    match pool(threads) {
        Some(pool) => pool.in_place_scope(|scope| {
            (1..threads).for_each(|_| scope.spawn(|_| work()));
            work();
        }),
        None => work(),
    }
}

/// Hands out `0..count`, each number to whichever thread asks first.
struct Queue {
    count: usize,
    taken: AtomicUsize,
}

impl Queue {
    fn new(count: usize) -> Self {
        Self { count, taken: AtomicUsize::new(0) }
    }

    fn take(&self) -> Option<usize> {
        let next = self.taken.fetch_add(1, Ordering::Relaxed);
        (next < self.count).then_some(next)
    }
}

/// Runs the pieces of each phase in any order, and a phase only after the one before it.
///
/// `worker` makes the function that a thread calls with each `(phase, piece)` that it takes; that
/// must not panic. Threads stay awake between phases, since waking one costs more than a small
/// kernel does.
pub(crate) fn in_phases<F: FnMut(usize, usize)>(
    threads: usize,
    pieces: &[usize],
    worker: impl Fn() -> F + Sync,
) {
    let phases: Vec<_> =
        pieces.iter().map(|&count| (Queue::new(count), AtomicUsize::new(0))).collect();
    let most_pieces = pieces.iter().copied().max().unwrap_or(0);
    on_threads(threads.min(most_pieces), || {
        let mut run = worker();
        for (phase, (queue, done)) in phases.iter().enumerate() {
            while let Some(piece) = queue.take() {
                run(phase, piece);
                done.fetch_add(1, Ordering::Release);
            }
            while done.load(Ordering::Acquire) < queue.count {
                std::thread::yield_now();
            }
        }
    });
}

/// The results of `work` for `0..count`, in order.
pub(crate) fn map<T: Send + Sync>(
    threads: usize,
    count: usize,
    work: impl Fn(usize) -> T + Sync,
) -> Vec<T> {
    let results: Vec<OnceLock<T>> = (0..count).map(|_| OnceLock::new()).collect();
    let queue = Queue::new(count);
    on_threads(threads.min(count), || {
        while let Some(at) = queue.take() {
            results[at].get_or_init(|| work(at));
        }
    });
    results.into_iter().map(|result| result.into_inner().expect("each was taken")).collect()
}

/// The results of `work` for each of `tasks`, in order.
pub(crate) fn map_owned<T: Send, R: Send + Sync>(
    threads: usize,
    tasks: Vec<T>,
    work: impl Fn(T) -> R + Sync,
) -> Vec<R> {
    let tasks: Vec<_> = tasks.into_iter().map(|task| Mutex::new(Some(task))).collect();
    let take = |at: usize| tasks[at].lock().ok().and_then(|mut task| task.take());
    map(threads, tasks.len(), |at| work(take(at).expect("each is taken once")))
}
