//! The `cause` row of a report. It names a known fault only if the graph with that fault planted in
//! it reproduces the kernel's error.

use crate::{assert_says, case, spoiled};
use tensor_parity::half::f16;
use tensor_parity::prelude::*;

/// Asserts that a kernel which computes `faulty` is wrong for `graph`, and that the report names a
/// cause and contains `words`.
#[track_caller]
fn assert_cause(graph: impl Fn(&Graph) -> Expr, faulty: impl Fn(&Graph) -> Expr, words: &str) {
    let report = case(DType::F32, graph).judge(case(DType::F32, faulty).eager());
    assert_says(&report, Verdict::Wrong, &["cause it matches the graph with", words]);
}

#[track_caller]
fn assert_no_cause(report: &Report) {
    assert_eq!(report.verdict(), Verdict::Wrong, "{report}");
    let text = report.to_string();
    assert!(
        ["cause", "would pass", "holds the values"].iter().all(|words| !text.contains(words)),
        "{report}"
    );
}

fn x(g: &Graph) -> Expr {
    g.randn("x", [16, 50])
}

fn w(g: &Graph) -> Expr {
    g.randn("w", [50, 24])
}

/// Rows of different magnitudes, so that a wrong epsilon does not look like one wrong scale factor.
fn uneven(g: &Graph) -> Expr {
    x(g) * g.sample("sizes", [16, 1], Fill::uniform(0.02, 1.0))
}

fn attention(g: &Graph, scale: f64, diagonal: usize) -> Expr {
    let [q, k, v] = ["q", "k", "v"].map(|name| g.randn(name, [2, 12, 16]));
    let open: Vec<f64> = (0..144).map(|at| f64::from(at % 12 <= at / 12 + diagonal)).collect();
    let mask = g.sample("mask", [12, 12], Fill::values(open).dtype(DType::Bool));
    mask.where_cond(q.matmul(k.transpose(1, 2)) * scale, f64::NEG_INFINITY).softmax(-1).matmul(v)
}

#[test]
fn a_wrong_scale_is_found_inside_the_graph() {
    assert_cause(|g| attention(g, 0.25, 0), |g| attention(g, 0.2525, 0), "times 1.01");
    assert_cause(|g| attention(g, 0.25, 0), |g| attention(g, 1.0, 0), "times 4");
}

#[test]
fn a_mask_that_is_off_by_one_is_found() {
    assert_cause(|g| attention(g, 0.25, 0), |g| attention(g, 0.25, 1), "off by one");
    assert_cause(|g| attention(g, 0.25, 1), |g| attention(g, 0.25, 0), "off by one");
}

#[test]
fn a_wrong_or_misplaced_epsilon_is_found_in_a_norm_and_where_it_is_spelled_out() {
    let plus = |x: Expr, eps: f64| if eps > 0.0 { x + eps } else { x };
    let spelled = |g: &Graph, inside: f64, outside: f64| {
        let x = uneven(g);
        x / plus(plus(x.sqr().mean_keepdim(-1), inside).sqrt(), outside)
    };
    assert_cause(|g| spelled(g, 1e-5, 0.0), |g| spelled(g, 1e-3, 0.0), "an epsilon of 0.001");
    assert_cause(|g| spelled(g, 1e-4, 0.0), |g| spelled(g, 0.0, 1e-4), "epsilon outside the root");
    assert_cause(|g| spelled(g, 0.0, 1e-4), |g| spelled(g, 1e-4, 0.0), "epsilon under the root");
    let norm = |eps| move |g: &Graph| uneven(g).layer_norm(None, None, eps);
    assert_cause(norm(1e-5), norm(1e-3), "an epsilon of 0.001");
}

#[test]
fn a_function_in_place_of_its_neighbour_is_found() {
    assert_cause(
        |g| x(g).gelu().matmul(w(g)),
        |g| x(g).gelu_tanh().matmul(w(g)),
        "`gelu_tanh` in place",
    );
    assert_cause(|g| x(g).gelu_tanh(), |g| x(g).gelu(), "`gelu` in place");
    assert_cause(|g| x(g).rms_norm(None, 1e-5), |g| x(g).layer_norm(None, None, 1e-5), "exchanged");
    assert_cause(|g| x(g).var(-1, 1).sqrt(), |g| x(g).var(-1, 0).sqrt(), "n against n - 1");
}

#[test]
fn dropped_terms_and_tiles_are_found() {
    let kept = |start, len| {
        move |g: &Graph| x(g).narrow(1, start, len).matmul(w(g).narrow(0, start, len)).tanh()
    };
    let graph = |g: &Graph| x(g).matmul(w(g)).tanh();
    assert_cause(graph, kept(1, 49), "the first term of each sum");
    assert_cause(graph, kept(0, 49), "the last term of each sum");
    assert_cause(graph, kept(8, 42), "the first 8 terms");
    assert_cause(graph, kept(0, 32), "a multiple of 32");
}

/// In a large output, each candidate fault is first tried on the rows with the worst errors only.
#[test]
fn causes_are_found_in_a_large_output() {
    let x = |g: &Graph| g.randn("x", [4, 2048, 50]);
    let w = |g: &Graph| g.randn("w", [50, 40]);
    let graph = |g: &Graph| (x(g).matmul(w(g)) + g.randn("b", [40])).tanh();
    let short = |g: &Graph| x(g).narrow(2, 0, 49).matmul(w(g).narrow(0, 0, 49));
    assert_cause(graph, |g| (short(g) + g.randn("b", [40])).tanh(), "the last term");
    for axis in [1, 2] {
        assert_cause(
            |g| x(g).gelu().softmax(axis),
            |g| x(g).gelu_tanh().softmax(axis),
            "`gelu_tanh` in",
        );
    }
    assert_cause(|g| x(g).rms_norm(None, 1e-5), |g| x(g).layer_norm(None, None, 1e-5), "exchanged");
    assert_no_cause(
        &case(DType::F32, |g| x(g).gelu()).judge(case(DType::F32, |g| x(g).silu()).eager()),
    );
}

#[test]
fn swapped_halves_are_found() {
    let gated = |gate| {
        move |g: &Graph| {
            let x = x(g);
            x.narrow(1, gate, 25).silu() * x.narrow(1, 25 - gate, 25)
        }
    };
    assert_cause(gated(0), gated(25), "the halves swapped");

    let joined = |order: [usize; 4]| {
        move |g: &Graph| {
            let x = g.randn("x", [16, 7]).exp();
            Expr::cat(&order.map(|part| x.narrow(0, 4 * part, 4)), 0)
        }
    };
    assert_cause(joined([0, 1, 2, 3]), joined([2, 3, 0, 1]), "the halves swapped");
}

#[test]
fn a_one_pass_variance_is_found() {
    let case = case(DType::F32, |g| {
        g.sample("x", [16, 64], Fill::normal(100.0, 1.0)).layer_norm(None, None, 1e-5)
    });
    let normalize = |row: &[f32]| {
        let mean = row.iter().sum::<f32>() / 64.0;
        let variance = row.iter().map(|x| x * x).sum::<f32>() / 64.0 - mean * mean;
        Vec::from_iter(row.iter().map(|x| (x - mean) / (variance + 1e-5).sqrt()))
    };
    let y = case.inputs().slice::<f32>("x").chunks(64).flat_map(normalize).collect();
    assert_says(
        &case.judge(&[HostTensor::from_vec::<f32>(y, [16, 64])]),
        Verdict::Wrong,
        &["a one-pass variance"],
    );
}

#[test]
fn a_skipped_term_of_a_long_sum_is_not_put_down_to_its_accumulator() {
    const DEPTH: usize = 16_384;
    let operands = |g: &Graph| (g.randn("a", [8, DEPTH]), g.randn("b", [DEPTH, 8]));
    let correct = case(DType::F16, |g| {
        let (a, b) = operands(g);
        a.matmul(b)
    });
    let skipping = case(DType::F16, |g| {
        let (a, b) = operands(g);
        a.narrow(1, 1, DEPTH - 1).matmul(b.narrow(0, 1, DEPTH - 1))
    });
    let report = correct.judge(skipping.eager());
    assert_says(&report, Verdict::Wrong, &["the first term of each sum left out"]);
    assert!(!report.to_string().contains("accumulat"), "{report}");
}

#[test]
fn junk_has_no_cause() {
    for (dtype, size) in [(DType::F32, 1.0), (DType::F16, 1e-3), (DType::BF16, 30.0)] {
        let case = case(dtype, |g| x(g).layer_norm(None, None, 1e-5).matmul(w(g)).softmax(-1));
        let junk = |y: &mut [f64]| {
            y.iter_mut().enumerate().for_each(|(at, y)| *y = size * (at as f64).sin())
        };
        assert_no_cause(&case.judge(&spoiled(&case, junk)));
    }
}

#[test]
fn junk_is_not_put_down_to_an_overflow_of_eagers() {
    let case = case(DType::F16, |g| {
        let x = x(g) * 300.0;
        x / x.sqr().mean_keepdim(-1).sqrt()
    });
    assert_no_cause(&case.judge(&[HostTensor::from_vec(vec![f16::from_f32(7.0); 800], [16, 50])]));
}

#[test]
fn a_wrong_row_is_not_said_to_hold_one_that_it_only_fits_by_default() {
    let zeroed = case(DType::F32, |g| x(g).tanh().pad(0, 0, 1, 0.0));
    assert_no_cause(&zeroed.judge(&spoiled(&zeroed, |y| y[..50].fill(0.0))));
    let unjudged = case(DType::F16, |g| {
        let near_pole = (g.sample("ones", [1, 50], Fill::constant(1.0)) * 0.1 - 0.1).recip();
        Expr::cat(&[x(g).tanh(), near_pole], 0)
    });
    assert_no_cause(&unjudged.judge(&spoiled(&unjudged, |y| y[..50].reverse())));
}

#[test]
fn faults_that_the_inputs_cannot_tell_apart_are_no_cause() {
    let norm =
        |eps| move |g: &Graph| g.sample("x", [1, 256], Fill::normal(0.0, 1.0)).rms_norm(None, eps);
    let report = case(DType::F32, norm(1e-6)).judge(case(DType::F32, norm(1e-3)).eager());
    assert_says(&report, Verdict::Wrong, &["cannot tell", "an epsilon of 0.001", "a wrong scale"]);
    assert!(!report.to_string().contains("  cause "), "{report}");
}

#[test]
fn fast_math_is_suggested_for_errors_like_its_own_and_not_for_one_stray_element() {
    let case = case(DType::F32, |g| x(g).tanh());
    let rough = |y: &mut [f64]| y.iter_mut().for_each(|y| *y *= 1.0 + (*y * 40.0).sin() / 2048.0);
    assert_says(
        &case.judge(&spoiled(&case, rough)),
        Verdict::Wrong,
        &["would pass with `fast_math`"],
    );
    assert_no_cause(&case.judge(&spoiled(&case, |y| y[7] *= 1.0004)));
}

#[test]
fn the_time_for_many_failing_outputs_grows_in_proportion() {
    let seconds = |outputs: usize| {
        let case = case(DType::F32, |g| {
            let x = g.randn("x", [2]);
            Vec::from_iter((0..outputs).map(|at| x + at as f64))
        });
        let (wrong, start) =
            (vec![HostTensor::from_vec(vec![-9f32; 2], [2]); outputs], std::time::Instant::now());
        assert_eq!(case.judge(&wrong).verdict(), Verdict::Wrong);
        start.elapsed().as_secs_f64()
    };
    let (few, many) = (seconds(1000), seconds(30_000));
    assert!(many < 200.0 * few, "{few} s and {many} s");
}

#[test]
fn a_cast_that_does_not_overflow_is_not_taken_for_another_fault() {
    let x = |g: &Graph| g.sample("x", [4, 64], Fill::normal(0.0, 1.0).set([1, 5], 70000.0));
    let norm = |x: Expr| x.layer_norm(None, None, 1e-5).to_dtype(DType::F16);
    let with_cast = crate::case(DType::F32, |g| norm(x(g).to_dtype(DType::F16)));
    let report = with_cast.judge(crate::case(DType::F32, |g| norm(x(g))).eager());
    assert_eq!((report.verdict(), report.causes().count()), (Verdict::NonFinite, 0), "{report}");
}
