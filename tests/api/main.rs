//! Tests of the library's behaviour that can be observed from inside a test process. Those that
//! need a real `cargo test` of a user's crate are in `tests/outside`.

mod adapter;
mod attention;
mod blame;
mod budget;
mod builder;
mod cache;
#[path = "../support/cases.rs"]
mod cases;
mod causes;
mod cuda_files;
mod cuda_programs;
mod data;
mod emulator;
mod files;
mod fusion;
mod gradients;
mod graph;
mod inputs;
mod large;
mod layers;
mod manual;
mod memory;
mod orders;
mod padding;
mod quantised;
mod reports;
mod tiles;

use cases::*;
