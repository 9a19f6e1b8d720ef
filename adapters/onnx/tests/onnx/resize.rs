//! `Resize` against ONNX Runtime, which computes its coordinates in f32.

use crate::parsed;
use tensor_parity::prelude::*;
use tensor_parity_python::OnnxRuntime;

const MAPPINGS: [&str; 4] = ["half_pixel", "align_corners", "asymmetric", "half_pixel_symmetric"];
const MODES: [&str; 6] = [
    r#"mode = "linear""#,
    r#"mode = "cubic""#,
    r#"nearest_mode = "floor""#,
    r#"nearest_mode = "ceil""#,
    r#"nearest_mode = "round_prefer_floor""#,
    r#"nearest_mode = "round_prefer_ceil""#,
];

fn attributes(mode: &str, mapping: &str) -> String {
    format!(r#"{mode}, coordinate_transformation_mode = "{mapping}""#)
}

fn to_size(from: usize, to: usize, attributes: &str) -> String {
    format!(
        "(float[1, 2, {from}, {from}] x) => (float[1, 2, ?, ?] y) <int64[4] sizes = {{1, 2, {to}, {to}}}> \
         {{ y = Resize<{attributes}>(x, , , sizes) }}"
    )
}

fn by_scale(from: usize, scale: f32, attributes: &str) -> String {
    format!(
        "(float[1, 2, {from}, {from}] x) => (float[1, 2, ?, ?] y) <float[4] scales = {{1, 1, {scale}, {scale}}}> \
         {{ y = Resize<{attributes}>(x, , scales) }}"
    )
}

#[test]
#[ignore = "needs Python with onnx and onnxruntime"]
fn rounded_coordinates_pass() {
    let mut graphs = vec![];
    for attributes in
        MODES.iter().flat_map(|mode| MAPPINGS.map(|mapping| attributes(mode, mapping)))
    {
        let sizes = [
            (14, 16),
            (7, 8),
            (33, 129),
            (20, 6),
            (9, 21),
            (11, 33),
            (26, 22),
            (8, 16),
            (82, 2),
            (2, 82),
        ];
        graphs.extend(sizes.map(|(from, to)| to_size(from, to, &attributes)));
        let scales = [(10, 1.2), (30, 0.6), (20, 1.7), (12, 1.5), (150, 0.6), (25, 1.32)];
        // These scales put a coordinate within a millionth of the midpoint between two input
        // pixels.
        let near_ties = [(21, 0.6), (32, 0.3), (32, 1.2)];
        let scales = scales.into_iter().chain(near_ties);
        graphs.extend(scales.map(|(from, scale)| by_scale(from, scale, &attributes)));
    }
    let mut failures = vec![];
    for (model, graph) in parsed(19, &graphs).iter().zip(&graphs) {
        let case = Case::new(DType::F32, |g| model.import(g));
        for backend in [&OnnxRuntime::cpu() as &dyn Backend, &tensor_parity::Eager] {
            let report = case.judge(&case.outputs_of(backend).unwrap());
            failures.extend((!report.passed()).then(|| format!("{graph}\n{report}")));
        }
    }
    assert!(failures.is_empty(), "{} failures:\n{}", failures.len(), failures.join("\n\n"));
}

#[test]
#[ignore = "needs Python with onnx"]
fn aligned_corners_may_be_found_with_a_rounded_ratio_as_in_pytorch() {
    // Even where the ratio of the sizes is exact, the ratio of the last indices is rounded.
    let sizes = [(8, 16), (100, 200), (301, 1204), (512, 256), (333, 1000)];
    let graphs = sizes.map(|(from, to)| {
        format!(
            "(float[{from}] x) => (float[{to}] y) <int64[1] sizes = {{{to}}}> {{ y = Resize<{}>(x, , , sizes) }}",
            attributes(MODES[0], "align_corners")
        )
    });
    for (model, (from, to)) in parsed(19, graphs).iter().zip(sizes) {
        let case = Case::new(DType::F32, |g| model.import(g));
        let (x, ratio) = (case.inputs()["x"].to_f32_vec(), (from - 1) as f32 / (to - 1) as f32);
        let interpolated = |position: usize| {
            let place = ratio * position as f32;
            let (left, weight) = (place as usize, place.fract());
            (1.0 - weight) * x[left] + weight * x[(left + 1).min(from - 1)]
        };
        let report = case.judge(&[HostTensor::from_vec((0..to).map(interpolated).collect(), [to])]);
        assert!(report.passed(), "from {from} to {to}: {report}");
    }
}

#[test]
#[ignore = "needs Python with onnx"]
fn other_coordinates_are_wrong() {
    let [linear, cubic, floor, ceil, half_down, half_up] =
        MODES.map(|mode| attributes(mode, "asymmetric"));
    let pairs = [
        [by_scale(10, 1.2, &linear), by_scale(10, 1.20002, &linear)],
        [by_scale(10, 1.2, &cubic), by_scale(10, 1.20002, &cubic)],
        [by_scale(10, 1.2, &floor), by_scale(10, 1.2, &ceil)],
        [by_scale(150, 0.6, &floor), by_scale(150, 0.603, &floor)],
        [by_scale(10, 1.2, &floor), by_scale(10, 1.25, &floor)],
        // In these two pairs rounding cannot move a coordinate off the boundary between two pixels,
        // so only one of them is correct.
        [to_size(8, 16, &half_down), to_size(8, 16, &half_up)],
        [by_scale(4, 3.0, &floor), by_scale(4, 3.0001, &floor)],
    ];
    for (models, graphs) in parsed(19, pairs.as_flattened()).chunks(2).zip(&pairs) {
        let [case, other] = [0, 1].map(|at| Case::new(DType::F32, |g| models[at].import(g)));
        assert_ne!(case.eager(), other.eager(), "{graphs:?}");
        assert_eq!(case.judge(other.eager()).verdict(), Verdict::Wrong, "{graphs:?}");
    }
}

#[test]
#[ignore = "needs Python with onnx"]
fn an_infinity_reaches_only_the_outputs_that_interpolate_it() {
    let graph = r#"() => (float[7] y) <float[4] x = {0, 3, 6, 9}, float[4] d = {0, 1, 1, 1}, float[4] one = {1, 0, 0, 0}, int64[1] sizes = {7}> {
        n = Add(x, one) v = Div(n, d) y = Resize<mode = "linear", coordinate_transformation_mode = "align_corners">(v, , , sizes) }"#;
    let model = &parsed(19, [graph])[0];
    let case = Case::new(DType::F32, |g| model.import(g));
    assert_eq!(case.exact()[0].to_f64_vec()[1..], [f64::INFINITY, 3.0, 4.5, 6.0, 7.5, 9.0]);
}
