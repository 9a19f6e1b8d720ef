//! The conformance suite. docs/results/findings.md explains the known failures.

use tensor_parity_onnx::Tract;

tensor_parity_conformance::suite! {
    tract(known_failures = "tests/conformance/tract.txt") = Tract::new(),
}
