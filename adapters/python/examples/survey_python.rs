//! Prints how the engine that is named as the argument fares on each operation.

#[path = "../../../tests/support/catalogue.rs"]
mod catalogue;

use std::process::ExitCode;
use tensor_parity_python::{OnnxRuntime, Torch};

fn main() -> ExitCode {
    match std::env::args().nth(1).as_deref() {
        Some("eager") => catalogue::survey(&Torch::eager()),
        Some("inductor") => catalogue::survey(&Torch::inductor()),
        Some("eager-cuda") => catalogue::survey(&Torch::eager().cuda()),
        Some("inductor-cuda") => catalogue::survey(&Torch::inductor().cuda()),
        Some("onnxruntime") => catalogue::survey(&OnnxRuntime::cpu()),
        _ => {
            eprintln!("Name an engine: eager, inductor, eager-cuda, inductor-cuda or onnxruntime.");
            return ExitCode::FAILURE;
        }
    }
    ExitCode::SUCCESS
}
