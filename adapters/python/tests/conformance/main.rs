//! The conformance suite. docs/results/findings.md explains the known failures.

use tensor_parity_python::{OnnxRuntime, Torch};

tensor_parity_conformance::suite! {
    ort(known_failures = "tests/conformance/ort.txt") = OnnxRuntime::cpu(),
    torch(known_failures = "tests/conformance/torch.txt") = Torch::eager(),
    inductor(known_failures = "tests/conformance/inductor.txt") = Torch::inductor(),
}
