//! The timing loop of the benchmarks. benches/peers/timing.py times other libraries in the same
//! way.

use std::hint::black_box;
use std::time::{Duration, Instant};

/// The median time of `call` in milliseconds. It is called at least seven times and for at least
/// 1.5 seconds, and the first two calls are not counted.
pub fn median_ms<T>(mut call: impl FnMut() -> T) -> f64 {
    median_ms_on(|| (), |()| call())
}

/// Like [`median_ms`], but each call gets a new value from `make`, which is not timed.
pub fn median_ms_on<S, T>(make: impl Fn() -> S, mut call: impl FnMut(&S) -> T) -> f64 {
    let (mut times, deadline) = (vec![], Instant::now() + Duration::from_millis(1500));
    while times.len() < 7 || Instant::now() < deadline {
        let (subject, start) = (make(), Instant::now());
        black_box(call(&subject));
        times.push(start.elapsed());
    }
    times[2..].sort();
    1e3 * times[1 + times.len() / 2].as_secs_f64()
}
