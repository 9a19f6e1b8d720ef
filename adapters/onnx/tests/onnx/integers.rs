//! `int32`, which wraps around at 32 bits in every operator.

use crate::{assert_values, parsed};
use tensor_parity::prelude::*;

const MIN: f64 = i32::MIN as f64;
const MAX: f64 = i32::MAX as f64;

#[test]
#[ignore = "needs Python with onnx"]
fn int32_wraps_in_every_operator() {
    let weights = "<int32[2] x = {2147483647, 1}, int32[2] big = {2147483647, 2147483645}, int32[1] min = {-2147483648},
        int32[2] pair = {65536, 65537}, int64[2] wide = {4294967297, 2147483648}, int64 zero = {0}, int32[0] none = {},
        int32[1, 2] row = {2147483647, 2147483645}, int32[1] start = {1}, int32[1] end = {2147483647}>";
    let table: [(&str, &str, &[f64]); 17] = [
        ("[1]", "y = ReduceSum(x)", &[MIN]),
        ("[1]", "y = ReduceL1(x)", &[MIN]),
        ("[1]", "y = ReduceProd(pair)", &[65536.0]),
        ("[1]", "y = ReduceSumSquare(pair)", &[131073.0]),
        ("[1]", "y = ReduceMax(none)", &[MIN]),
        ("[1]", "y = ReduceMin(none)", &[MAX]),
        ("[2]", "y = CumSum(x, zero)", &[MAX, MIN]),
        // (2^31 - 1)^2 + (2^31 - 3)^2 is beyond 2^53, and its low 32 bits are 1 + 9.
        ("", "y = MatMul(big, big)", &[10.0]),
        ("[1, 1]", "y = Gemm<transB = 1>(row, row, start)", &[11.0]),
        ("", r#"y = Einsum<equation = "i,i->">(big, big)"#, &[10.0]),
        ("", r#"y = Einsum<equation = "i->">(x)"#, &[MIN]),
        ("[2]", "y = CastLike(wide, x)", &[1.0, MIN]),
        ("[2]", "y = Cast<to = 6>(wide)", &[1.0, MIN]),
        ("[1]", "y = Neg(min)", &[MIN]),
        ("[1]", "y = Abs(min)", &[MIN]),
        ("[1]", "a, b = Split<num_outputs = 2>(big) y = Add(b, a)", &[-4.0]),
        ("[1]", "y = Slice(x, start, end)", &[1.0]),
    ];
    let graphs =
        table.map(|(shape, nodes, _)| format!("() => (int32{shape} y) {weights} {{ {nodes} }}"));
    assert_values(
        21,
        &Vec::from_iter(graphs.iter().zip(table).map(|(graph, row)| (&**graph, row.2))),
    );
}

#[test]
#[ignore = "needs Python with onnx"]
fn an_int32_input_may_be_i32_or_i64_and_weights_and_outputs_are_i32() {
    let graph = "(int32[2] x) => (int32[2] y) <int32[2] w = {1, 1}> { y = Add(x, w) }";
    let model = &parsed(21, [graph])[0];
    for dtype in [DType::I32, DType::I64] {
        let x = HostTensor::from_f64(vec![MAX, 1.0], [2], dtype);
        let traced =
            Case::new(DType::F32, |g| model.import_with(g, &[("x", g.input("x", x.clone()))]));
        let given = Case::new(DType::F32, |g| model.clone().with_input("x", x.clone()).import(g));
        for case in [traced, given] {
            assert_eq!(case.eager(), [HostTensor::from_f64(vec![MIN, 2.0], [2], DType::I32)]);
            assert_eq!(case.inputs()["w"].dtype(), DType::I32);
        }
    }
}
