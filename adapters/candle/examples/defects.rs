//! Numerical defects of candle 0.11.1 on the CPU. Each test passes for as long as candle gets the
//! verdict that `should_fail` names.

use tensor_parity::prelude::*;
use tensor_parity_candle::Candle;

/// A sum is accumulated in the tensor's dtype, so it stops growing at 256 in bf16 and 2048 in f16.
#[parity_test(dtypes(bf16, f16), backends(candle(should_fail = wrong) = Candle::cpu()))]
fn sum_of_ones(g: &Graph) -> Expr {
    g.sample("x", [4096], Fill::constant(1.0)).sum(0)
}

/// Softmax accumulates its denominator in bf16 too, so a row adds up to more than 2.
#[parity_test(dtypes(bf16), backends(candle(should_fail = wrong) = Candle::cpu()))]
fn long_softmax(g: &Graph) -> Expr {
    g.randn("x", [1, 4096]).softmax(-1)
}

/// Layer norm computes the variance as `mean(x^2) - mean(x)^2`, which cancels to 0 here. An output
/// is then 474.3 instead of 1.342.
#[parity_test(backends(candle(should_fail = wrong) = Candle::cpu()))]
fn layer_norm_of_a_large_mean(g: &Graph) -> Expr {
    g.sample("x", [1, 4], Fill::values([1e4, 10001.0, 10002.0, 10003.0]))
        .layer_norm(None, None, 1e-5)
}

/// Layer norm's variance cancels to a negative number here, whose square root is NaN.
#[parity_test(backends(candle(should_fail = nonfinite) = Candle::cpu()))]
fn layer_norm_of_a_constant(g: &Graph) -> Expr {
    g.sample("x", [1, 4096], Fill::constant(300.0)).layer_norm(None, None, 1e-5)
}

/// A matmul with one row accumulates in f16, and gives 2048 instead of 4096.
#[parity_test(dtypes(f16), backends(candle(should_fail = wrong) = Candle::cpu()))]
fn matmul_of_ones(g: &Graph) -> Expr {
    let ones = |name, shape: [usize; 2]| g.sample(name, shape, Fill::constant(1.0));
    ones("a", [1, 4096]).matmul(ones("b", [4096, 64]))
}

/// `max` ignores a NaN instead of returning it.
#[parity_test(backends(candle(should_fail = nonfinite) = Candle::cpu()))]
fn max_with_a_nan(g: &Graph) -> Expr {
    g.sample("x", [2, 3], Fill::values([1.0, f64::NAN, 2.0, 3.0, 5.0, 4.0])).max(-1)
}

fn main() {
    println!("Run this example's tests: cargo test -p tensor-parity-candle --example defects");
}
