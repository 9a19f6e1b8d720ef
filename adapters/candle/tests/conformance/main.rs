//! The conformance suite. docs/results/findings.md explains the known failures.

use tensor_parity_candle::Candle;

tensor_parity_conformance::suite! {
    candle(known_failures = "tests/conformance/candle.txt", isolate) = Candle::cpu(),
}
