//! The conformance suite on CubeCL's CUDA kernels. With no GPU, put `cargo parity emulate` before `cargo test`.

use tensor_parity_burn::Burn;
use tensor_parity_burn::burn::tensor::Device;

tensor_parity_conformance::suite! {
    cuda(known_failures = "tests/conformance/cuda.txt", nondeterministic) = Burn::on(Device::cuda(0)),
}
