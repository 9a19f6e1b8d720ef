//! Tests against real engines in Python. The ignored tests need torch and onnxruntime, and
//! `.ci/run` runs them.

mod blame;
mod faults;
mod files;
mod formats;
mod founding;
mod function;
mod gradients;
mod reference;
