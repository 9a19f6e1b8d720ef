//! A machine that executes PTX, and checks every access that it makes.
//!
//! `ptx` parses a module, and `link` turns one kernel into a list of steps, which `isa` decodes.
//! `run` executes them a warp at a time. Accesses go through `memory`, and `races` checks their
//! order. `host` stands in for CUDA's runtime and driver, for code that launches its own kernels.

#[path = "../src/events.rs"]
mod events;
mod host;
mod isa;
#[path = "../src/job.rs"]
mod job;
mod lanes;
mod link;
mod memory;
mod numbers;
mod ptx;
mod races;
mod registers;
mod run;
mod serve;
#[cfg(test)]
mod testing;
#[path = "../src/undefined.rs"]
mod undefined;
#[path = "../src/wire.rs"]
mod wire;
