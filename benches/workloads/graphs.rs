//! The graphs that are timed. benches/peers/graphs.py has the same ones in PyTorch.

use std::f64::consts::FRAC_1_SQRT_2;
use tensor_parity::prelude::*;

pub struct Workload {
    pub name: &'static str,
    pub dtype: DType,
    pub graph: fn(&Graph) -> Vec<Expr>,
    /// The number of floating-point operations, if the workload is a single matrix product.
    pub flops: Option<f64>,
}

const fn workload(name: &'static str, dtype: DType, graph: fn(&Graph) -> Vec<Expr>) -> Workload {
    Workload { name, dtype, graph, flops: None }
}

const fn product<const M: usize, const K: usize, const N: usize>(
    name: &'static str,
    dtype: DType,
) -> Workload {
    let graph = |g: &Graph| vec![small(g, "a", [M, K]).matmul(small(g, "b", [K, N]))];
    Workload { name, dtype, graph, flops: Some(2.0 * (M * K * N) as f64) }
}

pub const STANDARD: &[Workload] = &[
    workload("rope", DType::BF16, rope::<2, 512>),
    workload("layer_norm", DType::F16, layer_norm::<4096>),
    workload("softmax", DType::F32, softmax::<2048>),
    workload("bias_gelu", DType::F32, bias_gelu::<2048>),
    workload("addmm_cnn", DType::F32, addmm_cnn),
    workload("kv_attention", DType::F16, kv_attention),
];

/// Further workloads, which do not count toward the geometric mean of the speed-ups.
pub const LAYERS: &[Workload] = &[
    workload("attention", DType::F32, attention),
    workload("mlp_backward", DType::F32, mlp_backward),
];

/// The memory-bound workloads at 1/32 of their standard size, which fits in one core's L2 cache.
pub const SMALL: &[Workload] = &[
    workload("rope_small", DType::BF16, rope::<2, 16>),
    workload("layer_norm_small", DType::F16, layer_norm::<128>),
    workload("softmax_small", DType::F32, softmax::<64>),
    workload("bias_gelu_small", DType::F32, bias_gelu::<64>),
];

pub const CPU_MATMULS: &[Workload] = &[
    product::<1024, 1024, 1024>("matmul_1024", DType::F32),
    product::<1000, 777, 901>("matmul_ragged", DType::F32),
];

/// Tensors too large for a GPU's L2 cache, and products large enough to saturate its tensor cores.
pub const LARGE: &[Workload] = &[
    workload("rope_large", DType::BF16, rope::<32, 512>),
    workload("layer_norm_large", DType::F16, layer_norm::<65536>),
    workload("softmax_large", DType::F32, softmax::<32768>),
    workload("bias_gelu_large", DType::F32, bias_gelu::<32768>),
    product::<4096, 4096, 4096>("matmul_f16", DType::F16),
    product::<4096, 4096, 4096>("matmul_bf16", DType::BF16),
];

fn small(g: &Graph, name: &str, shape: impl AsRef<[usize]>) -> Expr {
    g.sample(name, shape, Fill::normal(0.0, 0.1))
}

fn gelu(x: Expr) -> Expr {
    0.5 * x * (1.0 + (x * FRAC_1_SQRT_2).erf())
}

fn rope<const BATCH: usize, const LEN: usize>(g: &Graph) -> Vec<Expr> {
    let q = small(g, "q", [BATCH, 32, LEN, 128]);
    let [cos, sin] = ["cos", "sin"].map(|name| small(g, name, [BATCH, LEN, 128]).unsqueeze(1));
    vec![q * cos + Expr::cat(&[-q.narrow(-1, 64, 64), q.narrow(-1, 0, 64)], -1) * sin]
}

fn layer_norm<const ROWS: usize>(g: &Graph) -> Vec<Expr> {
    vec![small(g, "x", [ROWS, 768]).layer_norm(small(g, "w", [768]), small(g, "b", [768]), 1e-5)]
}

fn softmax<const ROWS: usize>(g: &Graph) -> Vec<Expr> {
    vec![small(g, "x", [ROWS, 1024]).softmax(-1)]
}

fn bias_gelu<const ROWS: usize>(g: &Graph) -> Vec<Expr> {
    vec![gelu(small(g, "x", [ROWS, 1024]) + small(g, "b", [1024]))]
}

fn addmm_cnn(g: &Graph) -> Vec<Expr> {
    let mut x = small(g, "x", [4, 3, 32, 32]);
    for (channels, size) in [(32, 3), (64, 1), (128, 1)] {
        let weight = small(g, &format!("c{channels}"), [channels, x.dim(1), size, size]);
        let bias = small(g, &format!("cb{channels}"), [channels]);
        x = gelu(x.conv2d(weight, bias, Conv::new().padding(size / 2))).max_pool2d(2);
    }
    let x = (x.flatten(1).matmul(small(g, "w4", [2048, 512])) + small(g, "b4", [512])).relu();
    let x = (small(g, "b5", [256]) + x.matmul(small(g, "w5", [512, 256]))).relu();
    vec![x.matmul(small(g, "w6", [256, 10])) + small(g, "b6", [10])]
}

fn kv_attention(g: &Graph) -> Vec<Expr> {
    let x = small(g, "x", [2, 128, 1024]);
    let [k, v] = [["kw", "kb"], ["vw", "vb"]].map(|[weight, bias]| {
        (x.matmul(small(g, weight, [1024, 1024]).transpose(0, 1)) + small(g, bias, [1024]))
            .reshape([2, 128, 16, 64])
    });
    let weights = (small(g, "q", [2, 1, 16, 64]).transpose(1, 2).matmul(k.permute([0, 2, 3, 1]))
        * 0.125)
        .softmax(-1);
    vec![v, weights.matmul(v.transpose(1, 2)).transpose(1, 2).reshape([2, 1024])]
}

fn attention(g: &Graph) -> Vec<Expr> {
    let [q, k, v] = ["q", "k", "v"].map(|name| small(g, name, [1, 12, 1024, 64]));
    vec![q.attention(k, v, Attention::new().causal())]
}

/// An MLP block's forward and backward passes, which are timed together.
fn mlp_backward(g: &Graph) -> Vec<Expr> {
    let (x, w, b) = (small(g, "x", [256, 512]), small(g, "w", [512]), small(g, "b", [512]));
    let (up, down) = (small(g, "up", [512, 2048]), small(g, "down", [2048, 512]));
    let y = x + x.layer_norm(w, b, 1e-5).matmul(up).gelu().matmul(down);
    [vec![y], y.grads(&[x, w, b, up, down], small(g, "dy", [256, 512]))].concat()
}
