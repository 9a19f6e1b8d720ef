//! The real engines. The ignored tests need Python with torch and onnxruntime, and `.ci/run` runs them.

mod blame;
mod faults;
mod formats;
mod founding;
#[path = "../../../../tests/random_graphs/generator/mod.rs"]
#[allow(dead_code, reason = "only its chains are used")]
mod generator;
mod gradients;
mod reference;
