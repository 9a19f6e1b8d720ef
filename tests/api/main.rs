//! The library's behaviour, as far as it can be seen from inside a test process.

mod attention;
mod blame;
mod budget;
mod builder;
mod cache;
#[path = "../support/cases.rs"]
mod cases;
mod causes;
mod cuda_files;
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

use cases::*;
