//! The quantising operators, on values worked out from ONNX's documents.

use crate::{assert_says, assert_values, parsed};
use tensor_parity::prelude::*;
use tensor_parity_python::OnnxRuntime;

// ONNX's text format gives a 16-bit float by its bit pattern. In f16, 11878 is 0.09997559, 5145 is
// 0.00100040, 18720 is 10.25 and 15360 is 1.

#[test]
#[ignore = "needs Python with onnx"]
fn quantising_divides_in_the_type_of_the_scale_or_of_the_precision() {
    // 10.25 / 0.09997559 is 102.525. In f16 that is 102.5, which rounds to the even 102. In f32 it
    // rounds to 103.
    let graph = |x: &str, precision: &str| {
        format!(
            "() => (uint8[2] y) <{x}, float16 s = {{11878}}> {{ y = QuantizeLinear{precision}(x, s) }}"
        )
    };
    let (half, single) = ("float16[2] x = {18720, 15360}", "float[2] x = {10.25, 1}");
    let graphs = [
        graph(half, ""),
        graph(single, ""),
        graph(half, "<precision = 1>"),
        "() => (uint8[2] y) <int32[2] x = {100000, 3000}, float s = {1000}> { y = QuantizeLinear(x, s) }".into(),
    ];
    let expected = [[102.0, 10.0], [102.0, 10.0], [103.0, 10.0], [100.0, 3.0]];
    for (model, expected) in parsed(23, &graphs).iter().zip(expected) {
        let case = Case::new(DType::F16, |g| model.import(g));
        assert_eq!(case.eager()[0].to_f64_vec(), expected);
        let judged =
            |first| case.judge(&[HostTensor::from_f64(vec![first, expected[1]], [2], DType::U8)]);
        assert_eq!([expected[0], 105.0].map(|first| judged(first).passed()), [true, false]);
    }
}

#[test]
#[ignore = "needs Python with onnx and onnxruntime"]
fn onnx_runtime_passes_with_an_f16_scale_and_with_4_bits() {
    let graphs = [
        "(float16[4096] x) => (int8[4096] y) <float16 s = {9800}, int8 z = {3}> { y = QuantizeLinear(x, s, z) }",
        "(float[64] x) => (float[64] y) <float s = {0.1}, int4 z = {1}> {
            q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z) }",
    ];
    for model in parsed(21, graphs) {
        let report = Case::new(DType::F32, |g| model.import(g)).run(&OnnxRuntime::cpu(), &rule!());
        assert!(report.passed(), "{report}");
    }
}

#[test]
#[ignore = "needs Python with onnx"]
fn codes_of_4_bits_saturate_wherever_their_type_comes_from() {
    let graph = |weights: &str, nodes: &str| {
        format!(
            "() => (float[2] y) <float[2] x = {{20, -20}}, float s = {{1}} {weights}> {{ {nodes} y = DequantizeLinear(q, s) }}"
        )
    };
    let quantise = "q = QuantizeLinear(x, s, z)";
    let signed = [
        graph("", &format!("z = Constant<value = int4 {{0}}>() {quantise}")),
        graph(", int4 z = {0}", quantise),
        graph(", int4 w = {0}", &format!("z = Identity(w) {quantise}")),
        graph(", int4[1] w = {0}", &format!("z = Squeeze(w) {quantise}")),
        graph("", "q = QuantizeLinear<output_dtype = 22>(x, s)"),
        graph(", float o = {0}", &format!("z = QuantizeLinear<output_dtype = 22>(o, s) {quantise}")),
        graph(
            ", bool c = {1}",
            &format!(
                "z = If(c) <then_branch = a () => (int4 u) <int4 w = {{0}}> {{ u = Identity(w) }},
                    else_branch = b () => (int4 v) {{ v = Constant<value = int4 {{1}}>() }}> {quantise}"
            ),
        ),
    ];
    let unsigned = graph("", &format!("z = Constant<value = uint4 {{3}}>() {quantise}"));
    let widened = graph(", int4 w = {0}", &format!("z = Cast<to = 3>(w) {quantise}"));
    let mut table = Vec::from_iter(signed.iter().map(|graph| (&**graph, &[7.0, -8.0][..])));
    table.extend([(&*unsigned, &[15.0, 0.0][..]), (&*widened, &[20.0, -20.0])]);
    assert_values(23, &table);

    let model = &parsed(23, [graph(", int4 w = {0}", "q = CastLike(x, w)")])[0];
    let _ = Case::new(DType::F32, |g| {
        assert_says(model.import(g).unwrap_err(), &["CastLike", "4 bits is not supported"]);
        g.arange(1)
    });
}

#[test]
#[ignore = "needs Python with onnx"]
fn codes_beyond_the_range_of_the_output_type_are_dequantised() {
    assert_values(
        23,
        &[
            (
                "() => (float16[2] y) <int32[2] x = {100000, -3000000}, float16 s = {5145}> { y = DequantizeLinear(x, s) }",
                &[100.0625, -3002.0],
            ),
            (
                "() => (float16[2] y) <int32[2] x = {131072, 4}, float s = {0.25}> {
                    y = DequantizeLinear<output_dtype = 10>(x, s) }",
                &[32768.0, 1.0],
            ),
        ],
    );
}

#[test]
#[ignore = "needs Python with onnx"]
fn products_of_codes_take_vectors_as_numpy_does() {
    let weights = "<uint8[2] v = {3, 4}, uint8[2, 2] m = {1, 2, 3, 4}, uint8[1] z = {1}, uint8[2] zs = {1, 2},
        float[1] s = {1}, float[2] ss = {1, 2}>";
    let table: [(&str, &str, &[f64]); 6] = [
        ("int32[2]", "MatMulInteger(v, m, z, z)", &[6.0, 11.0]),
        ("int32[2]", "MatMulInteger(m, v, z, z)", &[3.0, 13.0]),
        ("int32", "MatMulInteger(v, v, z, z)", &[13.0]),
        ("int32[2]", "MatMulInteger(m, v, zs, z)", &[3.0, 8.0]),
        ("uint8[2]", "QLinearMatMul(m, ss, zs, v, s, z, s, z)", &[4.0, 17.0]),
        ("uint8", "QLinearMatMul(v, s, z, v, s, z, s, z)", &[14.0]),
    ];
    let graphs =
        table.map(|(output, node, _)| format!("() => ({output} y) {weights} {{ y = {node} }}"));
    assert_values(
        21,
        &Vec::from_iter(graphs.iter().zip(table).map(|(graph, row)| (&**graph, row.2))),
    );
}
