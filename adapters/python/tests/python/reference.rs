//! Our references against engines that share no code with them.

use tensor_parity::prelude::*;
use tensor_parity_conformance::__graphs::catalogue::{self, FLOATS, OPERATIONS};
use tensor_parity_python::{OnnxRuntime, Torch};

/// The operations that have exactly one correct result, including the sign of a zero.
const EXACT: &str = "neg abs sqr recip floor ceil round add sub mul div scalar_mul scalar_sub eq ne lt le gt ge \
    where_cond to_f16 to_bf16 to_f32 to_f64 to_bool to_i64 index_select max min argmax max_pool2d permute \
    broadcast_as narrow pad cat integer_arithmetic integer_sums integer_to_float mask_logic to_i8 to_f8e4m3 \
    to_f8e5m2 gather scatter topk dequantize quantize fake_quant quantized";

/// Replaces PyTorch's NaN by +Inf where our result is +Inf. On the CPU, PyTorch's GELU of +Inf is
/// NaN in f32 and bf16, but +Inf in f16 and f64.
fn mend_gelu(theirs: &HostTensor, ours: &HostTensor) -> HostTensor {
    let pairs = theirs.to_f64_vec().into_iter().zip(ours.to_f64_vec());
    let values = pairs.map(|(a, b)| if a.is_nan() && b == f64::INFINITY { b } else { a });
    HostTensor::from_f64(values.collect(), theirs.shape(), theirs.dtype())
}

#[test]
#[ignore = "needs Python with torch"]
fn our_eager_agrees_with_pytorchs_on_every_operation_and_dtype() {
    let mut failures = vec![];
    for (operation @ &(name, _), dtype) in
        OPERATIONS.iter().flat_map(|op| FLOATS.map(|dtype| (op, dtype)))
    {
        let case = catalogue::case(operation, dtype, true);
        let mut theirs = case.outputs_of(&Torch::eager()).unwrap();
        if name == "gelu" {
            theirs[0] = mend_gelu(&theirs[0], &case.eager()[0]);
        }
        // The tolerance for the operations that are not in `EXACT`. Their intermediate values may
        // round differently in the two implementations.
        let noise = match (dtype, name) {
            (DType::F64, _) => 2e-14,
            // PyTorch keeps the sum of `log_softmax` in the test's dtype.
            (DType::F16, "log_softmax") => 2f64.powi(-11),
            (DType::BF16, "log_softmax") => 2f64.powi(-8),
            // PyTorch rounds the attention weights to the test's dtype.
            (DType::F16, _) if name.ends_with("attention") => 2f64.powi(-10),
            (DType::BF16, _) if name.ends_with("attention") => 2f64.powi(-7),
            _ => 1e-5,
        };
        let against_eager = match EXACT.split_whitespace().any(|exact| exact == name) {
            true => rule!(ulp = 0, signed_zero),
            false => rule!(ulp = 2, rtol = noise, atol = noise),
        };
        let reports = [against_eager, rule!()].map(|rule| case.judge_by(&theirs, &rule));
        failures.extend(
            reports
                .iter()
                .filter(|report| !report.passed())
                .map(|report| format!("{name}, {dtype}: {report}")),
        );
    }
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
}

#[ignore = "needs Python with torch and onnxruntime"]
#[parity_test(layouts, variants(), backends(torch = Torch::eager(), ort = OnnxRuntime::cpu()))]
fn strided_empty_and_oddly_named_inputs(g: &Graph) -> Vec<Expr> {
    let x = g.randn("x\"); raise SystemExit #\n\\ é {0}", [3, 4, 5]);
    let (mask, scale) = (g.sample("", [4, 5], Fill::mask(0.5)), g.randn("graph", []));
    vec![mask.where_cond(x, 0.0) * scale, g.randn("empty", [0, 2]), x]
}

#[ignore = "needs Python with torch and onnxruntime"]
#[parity_test(dtypes(f16), variants(), backends(torch = Torch::eager(), ort = OnnxRuntime::cpu()))]
fn promoted_operands(g: &Graph) -> Vec<Expr> {
    let x = g.sample("x", [2], Fill::constant(40000.0));
    let [base, exponent] =
        ["base", "exponent"].map(|name| g.sample(name, [64], Fill::indices(9)) - 3.0);
    vec![
        x / x.to_dtype(DType::F32).sum(0),
        base * 0.5,
        base / 2.0,
        base.powf(exponent),
        base.powf(3.0),
    ]
}
