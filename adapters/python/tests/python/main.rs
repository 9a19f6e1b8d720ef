//! The real engines. The ignored tests need Python with torch and onnxruntime, and `.ci/run` runs them.

mod blame;
#[path = "../../../../tests/support/catalogue.rs"]
mod catalogue;
mod faults;
mod founding;
mod reference;
