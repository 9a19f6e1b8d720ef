//! Parallel loops on top of the thread pool.

use super::pool::{on_threads, spin};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

/// How long a thread spins while it waits for the others to finish a parallel phase, before it
/// starts to yield. A thread that takes longer has probably been preempted. Yielding sooner would
/// give up a whole time slice for a wait of microseconds.
const MAX_SPIN: Duration = Duration::from_micros(300);

/// Hands out `0..count`, each number to whichever thread asks first.
struct WorkQueue {
    count: usize,
    taken: AtomicUsize,
}

impl WorkQueue {
    fn new(count: usize) -> Self {
        Self { count, taken: AtomicUsize::new(0) }
    }

    fn take(&self) -> Option<usize> {
        let next = self.taken.fetch_add(1, Ordering::Relaxed);
        (next < self.count).then_some(next)
    }
}

/// Runs phases one after another, and the pieces of each phase in parallel. `pieces` has the number
/// of pieces in each phase.
///
/// Each thread calls `worker` once, and then calls the returned function with each `(phase, piece)`
/// that it takes. That function must not panic. Threads stay awake between phases, since waking one
/// costs more than a small kernel does.
pub(crate) fn in_phases<F: FnMut(usize, usize)>(
    threads: usize,
    pieces: &[usize],
    worker: impl Fn() -> F + Sync,
) {
    let phases: Vec<_> =
        pieces.iter().map(|&count| (WorkQueue::new(count), AtomicUsize::new(0))).collect();
    let most_pieces = pieces.iter().copied().max().unwrap_or(0);
    on_threads(threads.min(most_pieces), &|| {
        let mut run = worker();
        for (phase, (queue, done)) in phases.iter().enumerate() {
            while let Some(piece) = queue.take() {
                run(phase, piece);
                done.fetch_add(1, Ordering::Release);
            }
            let is_over = || done.load(Ordering::Acquire) == queue.count;
            spin(MAX_SPIN, is_over);
            while !is_over() {
                std::thread::yield_now();
            }
        }
    });
}

/// Calls `work` in parallel for each of `0..count`, and returns the results in order.
pub(crate) fn map<T: Send + Sync>(
    threads: usize,
    count: usize,
    work: impl Fn(usize) -> T + Sync,
) -> Vec<T> {
    let results: Vec<OnceLock<T>> = (0..count).map(|_| OnceLock::new()).collect();
    let queue = WorkQueue::new(count);
    on_threads(threads.min(count), &|| {
        while let Some(at) = queue.take() {
            results[at].get_or_init(|| work(at));
        }
    });
    results.into_iter().map(|result| result.into_inner().expect("each was taken")).collect()
}

/// Calls `work` in parallel for each of `tasks`, and returns the results in order.
pub(crate) fn map_owned<T: Send, R: Send + Sync>(
    threads: usize,
    tasks: Vec<T>,
    work: impl Fn(T) -> R + Sync,
) -> Vec<R> {
    let tasks: Vec<_> = tasks.into_iter().map(|task| Mutex::new(Some(task))).collect();
    let take = |at: usize| tasks[at].lock().ok().and_then(|mut task| task.take());
    map(threads, tasks.len(), |at| work(take(at).expect("each is taken once")))
}
