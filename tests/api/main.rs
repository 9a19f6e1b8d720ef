//! The library's behaviour, as far as it can be seen from inside a test process.

mod budget;
mod cache;
#[path = "../support/cases.rs"]
mod cases;
mod causes;
mod emulator;
mod files;
mod fusion;
mod graph;
mod inputs;
mod large;
mod reports;

use cases::*;
