//! Running compiled code: on the CPU, on a device and in the emulator, with the compilers, the cache and the
//! child processes that this takes.

mod cache;
pub mod cpu;
pub mod cuda;
pub mod fork;
pub mod process;
mod toolchain;

pub use toolchain::{InstructionSet, Toolchain};
