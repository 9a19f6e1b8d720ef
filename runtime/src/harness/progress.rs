//! Progress messages for slow tests, and a hint if the references were built unoptimised.

use std::io::{IsTerminal, Write, stderr};
use std::sync::Once;
use std::time::{Duration, Instant};

/// A test prints no progress message until it has run this long, and then at most one in each such
/// interval.
const SLOW_AFTER: Duration = Duration::from_secs(3);

const HINT: &str = "
tensor-parity: this test is slow because its references are built without optimisation.
Add this to the Cargo.toml at the root of your workspace:

[profile.dev.package]
tensor-parity-kernels = { opt-level = 3, debug = false, debug-assertions = false, overflow-checks = false, incremental = false }

";

pub(super) struct Progress {
    last_printed: Instant,
}

impl Progress {
    pub fn new() -> Self {
        Self { last_printed: Instant::now() }
    }

    /// Reports that test `name` has finished `done` runs, of which `what` describes the latest. It
    /// writes directly to stderr, because libtest would capture `eprintln!` until the test ends.
    pub fn step(&mut self, name: &str, done: usize, what: &str) {
        if self.last_printed.elapsed() < SLOW_AFTER {
            return;
        }
        self.last_printed = Instant::now();
        static HINTED: Once = Once::new();
        if !tensor_parity_kernels::IS_OPTIMISED {
            HINTED.call_once(|| _ = stderr().write_all(HINT.as_bytes()));
        }
        if done > 1 && stderr().is_terminal() {
            _ = stderr().write_all(format!("{name}: {done} runs done, at {what}\n").as_bytes());
        }
    }
}
