//! Sharing work out among threads.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{LazyLock, Mutex, OnceLock};

/// Helpers for the calling thread. The pool is our own, so that it never waits for a user's work.
static POOL: LazyLock<Option<rayon_core::ThreadPool>> = LazyLock::new(|| {
    let helpers = std::thread::available_parallelism().map_or(1, |cores| cores.get() - 1).max(1);
    rayon_core::ThreadPoolBuilder::new()
        .num_threads(helpers)
        .thread_name(|i| format!("parity-{i}"))
        .build()
        .ok()
});

fn pool(threads: usize) -> Option<&'static rayon_core::ThreadPool> {
    if threads > 1 { POOL.as_ref() } else { None }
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

/// The results of two functions, which run side by side if there are two threads.
pub(crate) fn join<A: Send, B>(
    threads: usize,
    a: impl FnOnce() -> A + Send,
    b: impl FnOnce() -> B,
) -> (A, B) {
    let Some(pool) = pool(threads) else { return (a(), b()) };
    let mut first = None;
    let second = pool.in_place_scope(|scope| {
        scope.spawn(|_| first = Some(a()));
        b()
    });
    (first.expect("the scope waits for it"), second)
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
    let counters: Vec<[AtomicUsize; 2]> = pieces.iter().map(|_| Default::default()).collect();
    on_threads(threads.min(pieces.iter().copied().max().unwrap_or(0)), || {
        let mut run = worker();
        for (phase, ([taken, done], &count)) in counters.iter().zip(pieces).enumerate() {
            while let Some(piece) =
                Some(taken.fetch_add(1, Ordering::Relaxed)).filter(|&piece| piece < count)
            {
                run(phase, piece);
                done.fetch_add(1, Ordering::Release);
            }
            while done.load(Ordering::Acquire) < count {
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
    let (results, taken): (Vec<OnceLock<T>>, _) =
        ((0..count).map(|_| OnceLock::new()).collect(), AtomicUsize::new(0));
    on_threads(threads.min(count), || {
        while let Some(at) = Some(taken.fetch_add(1, Ordering::Relaxed)).filter(|&at| at < count) {
            results[at].get_or_init(|| work(at));
        }
    });
    results.into_iter().map(|result| result.into_inner().expect("each was taken")).collect()
}

/// Cuts arrays of one length into pieces of `len` elements, and returns what `work` gives for each
/// start and its pieces, in order. An array may also be empty, and then so are its pieces.
pub(crate) fn in_pieces<const N: usize, T: Send + Sync>(
    threads: usize,
    arrays: &mut [Vec<f64>; N],
    len: usize,
    work: impl Fn(usize, [&mut [f64]; N]) -> T + Sync,
) -> Vec<T> {
    let count = arrays.iter().map(|array| array.len().div_ceil(len)).max().unwrap_or(0);
    let mut chunks = arrays.each_mut().map(|array| array.chunks_mut(len));
    let next = |_| Mutex::new(chunks.each_mut().map(|chunks| chunks.next().unwrap_or_default()));
    let pieces: Vec<_> = (0..count).map(next).collect();
    map(threads, count, |at| {
        let mut piece = pieces[at].lock().expect("each is taken once");
        work(at * len, piece.each_mut().map(|array| &mut **array))
    })
}
