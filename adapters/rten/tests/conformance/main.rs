//! The conformance suite. docs/results/findings.md explains the known failures.

use tensor_parity_rten::Rten;

tensor_parity_conformance::suite! {
    rten(known_failures = "tests/conformance/rten.txt") = Rten::new(),
}
