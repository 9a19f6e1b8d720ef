//! The real engines. The ignored tests need Python with torch and onnxruntime, and `.ci/run` runs them.

mod blame;
mod faults;
mod files;
mod formats;
mod founding;
mod gradients;
mod reference;
