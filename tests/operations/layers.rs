//! Softmax, norms, matrix products, convolutions and pooling.

use tensor_parity::prelude::*;

#[parity_test(dtypes(f16, bf16, f32, f64), stress, layouts)]
fn softmax(g: &Graph) -> Vec<Expr> {
    let x = g.sample("x", [4, 6, 50], Fill::normal(0.0, 3.0));
    vec![x.softmax(-1), x.log_softmax(-1), x.softmax(1), (x * 0.3).softmax(-1)]
}

#[parity_test(
    dtypes(f16, bf16, f32, f64),
    stress,
    layouts,
    batch_invariant(x),
    batch_size_invariant(x)
)]
fn norms(g: &Graph) -> Vec<Expr> {
    let (x, w, b) = (g.randn("x", [6, 96]), g.randn("w", [96]), g.randn("b", [96]));
    vec![x.layer_norm(w, b, 1e-5), x.layer_norm(None, None, 1e-5), x + x.rms_norm(w, 1e-6)]
}

#[parity_test(
    dtypes(f16, bf16, f32, f64),
    stress,
    layouts,
    batch_invariant(x),
    batch_size_invariant(x)
)]
fn linear(g: &Graph) -> (Expr, Expr) {
    let (x, w) = (g.randn("x", [2, 9, 40]), g.randn("w", [40, 24]));
    (
        (x.matmul(w) + g.randn("b", [24])).gelu(),
        x.matmul(g.randn("transposed", [19, 40]).transpose(0, 1)),
    )
}

#[parity_test(dtypes(f16, bf16, f32, f64))]
fn matmul_shapes(g: &Graph) -> Vec<Expr> {
    let (a, b, v) = (g.randn("a", [2, 1, 5, 70]), g.randn("b", [3, 70, 9]), g.randn("v", [70]));
    vec![
        a.matmul(b),
        a.matmul(v),
        v.matmul(b),
        b.transpose(1, 2).matmul(b),
        g.randn("c", [4, 0]).matmul(g.randn("d", [0, 70])) + v,
    ]
}

#[parity_test(dtypes(bf16, f32))]
fn matmul_sizes(
    g: &Graph,
    #[values([1, 1, 1], [7, 300, 65], [65, 17, 1], [130, 64, 129], [300, 520, 264])] mkn: [usize;
        3],
) -> Expr {
    let [m, k, n] = mkn;
    g.randn("a", [m, k]).matmul(g.randn("b", [k, n])) + g.randn("bias", [m, 1])
}

/// The product has enough tiles for the GPU code to choose its largest tile size.
#[parity_test(dtypes(f16, f32))]
fn wide_matmul(g: &Graph, #[values(false, true)] transposed: bool) -> Expr {
    let b = if transposed {
        g.randn("b", [2040, 72]).transpose(0, 1)
    } else {
        g.randn("b", [72, 2040])
    };
    g.randn("a", [1000, 72]).matmul(b)
}

#[parity_test(dtypes(f16, bf16, f32, f64), stress, layouts, batch_size_invariant(x))]
fn conv2d(g: &Graph) -> (Expr, Expr) {
    let x = g.randn("x", [2, 4, 9, 11]);
    let options = Conv::new().stride([2, 1]).padding([1, 2]).dilation([1, 2]).groups(2);
    (
        x.conv2d(g.randn("w", [5, 4, 3, 3]), g.randn("b", [5]), Conv::new().padding(1)).relu(),
        x.conv2d(g.randn("grouped", [6, 2, 2, 3]), None, options),
    )
}

#[parity_test(dtypes(f16, bf16, f32, f64), stress, layouts)]
fn pools(g: &Graph) -> Vec<Expr> {
    let (x, overlapping) = (g.randn("x", [2, 3, 10, 35]), Pool::new(3).stride(2).padding(1));
    vec![
        x.max_pool2d(2),
        x.avg_pool2d([2, 5]),
        x.max_pool2d(overlapping),
        x.avg_pool2d(overlapping),
        x.avg_pool2d([10, 35]),
    ]
}

#[parity_test(dtypes(f16, bf16, f32), stress)]
fn causal_attention(g: &Graph) -> Expr {
    let [q, k, v] = ["q", "k", "v"].map(|name| g.randn(name, [2, 17, 16]));
    let position = g.sample(
        "position",
        [17],
        Fill::values((0..17).map(f64::from).collect::<Vec<_>>()).dtype(DType::I64),
    );
    let scores = q.matmul(k.transpose(1, 2)) * 0.25;
    position.le(position.unsqueeze(1)).where_cond(scores, f64::NEG_INFINITY).softmax(-1).matmul(v)
}

#[parity_test(dtypes(bf16, f32))]
fn sizes(g: &Graph, #[dim(1..=65)] n: usize) -> Vec<Expr> {
    let (x, w) = (g.randn("x", [1, 1, 7, n]), g.randn("w", [n]));
    let conv = x.conv2d(g.randn("filter", [2, 1, 3, 3]), None, Conv::new().padding(1));
    let gram = x.transpose(2, 3).matmul(x);
    vec![
        x.softmax(-1),
        x.log_softmax(-1) + x.rms_norm(w, 1e-5),
        x.avg_pool2d(Pool::new(3).padding(1)),
        (x * 0.7).layer_norm(w, w, 1e-5),
        x.matmul(w),
        gram,
        conv,
        x.max_pool2d(Pool::new(2).padding(1)),
    ]
}

/// The log-softmax of the largest element is not 0, but minus the sum of the other elements' tiny
/// probabilities.
#[parity_test(dtypes(f32, f64), ulp = 8, reference = exact, variants(fused_cpu, fused_gpu, fused_gpu_emulated))]
fn log_softmax_of_a_peak(g: &Graph) -> Expr {
    g.sample("x", [3], Fill::values([-40.0, 0.0, -40.0])).log_softmax(0)
}

#[test]
fn both_references_keep_a_peaks_tiny_log_probability() {
    let case = Case::new(DType::F64, log_softmax_of_a_peak);
    for output in [&case.eager()[0], &case.exact()[0]] {
        assert_parity!([output.to_f64_vec()[1]], [-2.0 * (-40f64).exp()], ulp = 2);
    }
}
