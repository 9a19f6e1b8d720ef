//! The backend `Tract`.

use crate::assert_says;
use tensor_parity::prelude::*;
use tensor_parity_onnx::Tract;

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
