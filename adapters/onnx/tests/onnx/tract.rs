use crate::{assert_says, catalogue};
use tensor_parity::prelude::*;
use tensor_parity_onnx::Tract;

#[test]
fn every_operation_but_erf_is_accurate_in_f32() {
    // It has no fp8, no logic on the bits of its `int64`, and its integers panic on overflow when unoptimised.
    let lacking = "erf to_bf16 to_f8e4m3 to_f8e5m2 wrapping_bytes shl shr dequantize";
    catalogue::assert_accurate(&Tract::new(), DType::F32, lacking);
}

#[parity_test(layouts, variants(), backends(tract = Tract::new()))]
fn attention(g: &Graph) -> Expr {
    let [q, k, v] = ["q", "k", "v"].map(|name| g.randn(name, [2, 17, 16]));
    (q.matmul(k.transpose(1, 2)) * 0.25).softmax(-1).matmul(v)
}

#[test]
fn what_tract_lacks_is_an_error_with_its_own_words() {
    let error = |dtype| {
        Case::new(dtype, |g| g.randn("x", [9]).sigmoid()).outputs_of(&Tract::new()).unwrap_err()
    };
    assert_says(error(DType::BF16), &["tract has no bf16"]);
    assert_says(error(DType::F64), &["Sigmoid does not support F64"]);
}
