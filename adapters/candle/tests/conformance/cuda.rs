//! The conformance suite on candle's CUDA kernels. With no GPU, put `cargo parity emulate` before `cargo test`.

use tensor_parity_candle::Candle;

tensor_parity_conformance::suite! {
    cuda(known_failures = "tests/conformance/cuda.txt", nondeterministic) = Candle::cuda(),
}
