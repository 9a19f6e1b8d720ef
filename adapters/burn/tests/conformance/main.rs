//! The conformance suite. docs/results/findings.md explains the known failures.

use tensor_parity_burn::Burn;

tensor_parity_conformance::suite! {
    flex(known_failures = "tests/conformance/flex.txt", isolate) = Burn::cpu(),
    wgpu(known_failures = "tests/conformance/wgpu.txt", nondeterministic) = Burn::wgpu(),
}
