//! Attention as tiled kernels compute it, forward and backward.

use crate::algorithms::*;
use crate::*;
use tensor_parity::prelude::*;

const WIDTH: usize = 16;
const SCALE: f32 = 0.25;

fn weights(q: Expr, k: Expr) -> Expr {
    (q.matmul(k.transpose(0, 1)) * f64::from(SCALE)).softmax(-1)
}

fn add_scaled(to: &mut [f32], factor: f32, row: &[f32]) {
    to.iter_mut().zip(row).for_each(|(to, x)| *to += factor * x);
}

/// One query's output and log-sum-exp, by an online softmax whose weights are rounded to `dtype`.
fn attend(query: &[f32], k: &[f32], v: &[f32], dtype: DType) -> (Vec<f32>, f32) {
    const TILE: usize = 8 * WIDTH;
    let (mut max, mut total, mut out) = (f32::MIN, 0.0, vec![0.0; WIDTH]);
    for (keys, values) in k.chunks(TILE).zip(v.chunks(TILE)) {
        let logits = row_by_row(query, keys, WIDTH, |q, k| dot(q, k) * SCALE);
        let next = largest(&logits).max(max);
        let decay = exp_by_exp2(max - next);
        (max, total, out) = (next, total * decay, each(&out, |x| x * decay));
        for (logit, value) in logits.iter().zip(values.chunks(WIDTH)) {
            let weight = exp_by_exp2(logit - max);
            total += weight;
            add_scaled(&mut out, stored(weight, dtype), value);
        }
    }
    (each(&out, |x| x / total), max + total.ln())
}

fn gradients_of(g: &Graph, positions: usize, deviation: f64) -> [Expr; 3] {
    let [q, k, v, dy] = ["q", "k", "v", "dy"]
        .map(|name| g.sample(name, [positions, WIDTH], Fill::normal(0.0, deviation)));
    let (p, dp) = (weights(q, k), dy.matmul(v.transpose(0, 1)));
    let ds = p * (dp - (p * dp).sum_keepdim(-1)) * f64::from(SCALE);
    [ds.matmul(k), ds.transpose(0, 1).matmul(q), p.transpose(0, 1).matmul(dy)]
}

/// The gradients of `q`, `k` and `v`, computed from the forward pass's rounded output and from its
/// log-sum-exp, which is rounded to the type `saved`.
fn backward(inputs: &Inputs, saved: DType) -> Outputs {
    let [q, k, v, dy] = ["q", "k", "v", "dy"].map(|name| inputs[name].to_f32_vec());
    let (shape, dtype) = (inputs["q"].shape(), inputs["q"].dtype());
    let rows = || (0..q.len()).step_by(WIDTH).map(|start| start..start + WIDTH);
    let [mut dq, mut dk, mut dv] = [(); 3].map(|()| vec![0.0; q.len()]);
    for i in rows() {
        let (query, dy) = (&q[i.clone()], &dy[i.clone()]);
        let (out, log_sum_exp) = attend(query, &k, &v, dtype);
        let row_term = dot(dy, &each(&out, |x| stored(x, dtype)));
        for j in rows() {
            let (key, value) = (&k[j.clone()], &v[j.clone()]);
            let p = exp_by_exp2(dot(query, key) * SCALE - stored(log_sum_exp, saved));
            let ds = stored(p * (dot(dy, value) - row_term) * SCALE, dtype);
            add_scaled(&mut dq[i.clone()], ds, key);
            add_scaled(&mut dk[j.clone()], ds, query);
            add_scaled(&mut dv[j], stored(p, dtype), dy);
        }
    }
    [dq, dk, dv].map(|values| HostTensor::from_f32(values, shape, dtype)).into()
}

fn tiled(inputs: &Inputs) -> Outputs {
    backward(inputs, DType::F32)
}

fn backward_is_tight(dtypes: &[DType], deviation: f64) {
    for &dtype in dtypes {
        for seed in seeds() {
            let case = Case::with_seed(dtype, seed, |g| gradients_of(g, 40, deviation));
            assert_snug(&case, [tiled(case.inputs())]);
        }
    }
}

table! {
    the_backward_pass_is_tight_for_spread_weights: backward_is_tight(&DTYPES, 1.0);
    the_backward_pass_is_tight_for_peaked_weights: backward_is_tight(&DTYPES, 3.0);
}

#[parity_test(dtypes(f32, f16, bf16), stress(except(nonfinite)), variants(), kernels(tiled))]
fn the_backward_pass_survives_stress(g: &Graph) -> [Expr; 3] {
    gradients_of(g, 20, 1.0)
}

#[test]
fn a_log_sum_exp_that_is_saved_in_16_bits_is_wrong_in_f32() {
    let case = case(DType::F32, |g| gradients_of(g, 20, 3.0));
    assert_verdict(&case, &backward(case.inputs(), DType::F16), Verdict::Wrong);
}

const CACHED_KEYS: usize = 16_384;

fn decoding(dtype: DType, seed: u64, values: Fill) -> Case {
    Case::with_seed(dtype, seed, |g| {
        let p = weights(g.randn("q", [4, WIDTH]), g.randn("k", [CACHED_KEYS, WIDTH]));
        p.matmul(g.sample("v", [CACHED_KEYS, WIDTH], values))
    })
}

fn decode(case: &Case, keys: usize) -> Outputs {
    let [q, k, v] = ["q", "k", "v"].map(|name| input(case, name));
    let attend = |query| attend(query, &k[..keys * WIDTH], &v, case.dtype()).0;
    output(case, q.chunks(WIDTH).flat_map(attend))
}

fn decoding_is_tight(values: Fill) {
    for dtype in DTYPES {
        let case = decoding(dtype, 0, values.clone());
        assert_snug(&case, [decode(&case, CACHED_KEYS), fused(&case)]);
    }
}

table! {
    decoding_over_a_long_cache_is_tight: decoding_is_tight(Fill::normal(0.0, 1.0));
    decoding_values_with_a_mean_is_tight: decoding_is_tight(Fill::normal(1.0, 1.0));
}

#[test]
fn decoding_that_misses_the_end_of_a_long_cache_is_wrong() {
    for (dtype, missed) in [(DType::F32, 1), (DType::F16, 4), (DType::BF16, 32)] {
        let case = decoding(dtype, 0, Fill::normal(0.0, 1.0));
        assert_verdict(&case, &decode(&case, CACHED_KEYS - missed), Verdict::Wrong);
    }
}
