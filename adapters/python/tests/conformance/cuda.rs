//! The conformance suite on Inductor's Triton kernels. With no GPU, put `cargo parity emulate` before `cargo test`.

use tensor_parity_python::Torch;

tensor_parity_conformance::suite! {
    inductor(known_failures = "tests/conformance/cuda.txt", nondeterministic) = Torch::inductor().cuda(),
}
