//! Mixture-of-experts routers, token permutations, histograms and scatters.

use crate::buffers::{load, load_indices, map_rows, round, row, store, store_indices};
use crate::lanes::{add_scaled, arrival_order, mma_dot, scaled};
use crate::sorting::probabilities;
use tensor_parity::prelude::*;

const TOKENS: usize = 64;
const EXPERTS: usize = 32;
const CHOSEN: usize = 4;
const WIDTH: usize = 32;
const GROUP: usize = 8;
const BINS: usize = 64;

/// The positions of the `k` largest scores, by repeated argmax. The first of equal scores wins.
fn repeated_argmax(scores: &[f32], k: usize) -> Vec<usize> {
    let mut scores = scores.to_vec();
    let take_best = |_| {
        let best =
            (0..scores.len()).fold(0, |best, i| if scores[i] > scores[best] { i } else { best });
        scores[best] = f32::NEG_INFINITY;
        best
    };
    (0..k).map(take_best).collect()
}

/// The chosen experts' scores, scaled to sum to one.
fn renormalised(scores: &[f32], chosen: &[usize]) -> Vec<f32> {
    let gates: Vec<f32> = chosen.iter().map(|&expert| scores[expert]).collect();
    scaled(&gates, gates.iter().sum::<f32>().recip())
}

/// Stores the gates and the experts that `route` gives for each token's logits.
fn map_tokens(
    inputs: &Inputs,
    route: impl Fn(&[f32]) -> (Vec<f32>, Vec<usize>),
) -> (Output<f32>, Output<i64>) {
    let (gates, experts): (Vec<_>, Vec<_>) =
        inputs["x"].to_f32_vec().chunks(EXPERTS).map(route).unzip();
    (store(inputs, 0, gates.concat()), store_indices(inputs, 1, &experts.concat()))
}

#[parity_test(dtypes(f32, bf16), variants(), kernels(vllm_top_k_softmax))]
fn softmax_router(g: &Graph) -> (Expr, Expr) {
    let scores = g.randn("x", [TOKENS, EXPERTS]).to_dtype(DType::F32).softmax(-1);
    let (gates, experts) = scores.topk(CHOSEN, -1);
    (gates / gates.sum_keepdim(-1), experts)
}

/// vLLM's and TensorRT-LLM's gate: a warp's softmax, and one argmax for each expert to choose.
fn vllm_top_k_softmax(inputs: &Inputs) -> (Output<f32>, Output<i64>) {
    map_tokens(inputs, |x| {
        let scores = probabilities(x);
        let chosen = repeated_argmax(&scores, CHOSEN);
        (renormalised(&scores, &chosen), chosen)
    })
}

#[parity_test(dtypes(f32, bf16), variants(), kernels(deepseek_grouped_gate))]
fn grouped_router(g: &Graph) -> (Expr, Expr) {
    let scores = g.randn("x", [TOKENS, EXPERTS]).to_dtype(DType::F32).sigmoid();
    let biased = scores + g.sample("bias", [EXPERTS], Fill::normal(0.0, 0.05).dtype(DType::F32));
    let groups = biased.reshape([TOKENS, EXPERTS / GROUP, GROUP]);
    let strengths = groups.topk(2, -1).0.sum(-1);
    let is_open = (strengths * 0.0).scatter(strengths.topk(2, -1).1, 1.0, -1).gt(0.0);
    let candidates = is_open.unsqueeze(-1).where_cond(groups, f64::NEG_INFINITY).flatten(1);
    let experts = candidates.topk(CHOSEN, -1).1;
    let gates = scores.gather(experts, -1);
    (gates / gates.sum_keepdim(-1), experts)
}

/// TensorRT-LLM's DeepSeek-V3 gate: a sigmoid through tanh, the best two groups, and their best
/// experts.
fn deepseek_grouped_gate(inputs: &Inputs) -> (Output<f32>, Output<i64>) {
    let [bias] = load(inputs, ["bias"]);
    map_tokens(inputs, |x| {
        let scores: Vec<f32> = x.iter().map(|x| (0.5 * x).tanh().mul_add(0.5, 0.5)).collect();
        let mut biased: Vec<f32> = scores.iter().zip(&bias).map(|(s, bias)| s + bias).collect();
        let strength = |group: &[f32]| repeated_argmax(group, 2).iter().map(|&i| group[i]).sum();
        let open = repeated_argmax(&biased.chunks(GROUP).map(strength).collect::<Vec<f32>>(), 2);
        for expert in (0..EXPERTS).filter(|expert| !open.contains(&(expert / GROUP))) {
            biased[expert] = f32::NEG_INFINITY;
        }
        let chosen = repeated_argmax(&biased, CHOSEN);
        (renormalised(&scores, &chosen), chosen)
    })
}

#[parity_test(dtypes(bf16, f16), variants(), kernels(vllm_fused_experts<T>))]
fn mixture_of_experts(g: &Graph) -> Expr {
    let x = g.randn("x", [TOKENS, WIDTH]);
    let router = g.sample("router", [EXPERTS, WIDTH], Fill::normal(0.0, 0.2));
    let (gates, experts) = x.matmul(router.transpose(0, 1)).softmax(-1).topk(CHOSEN, -1);
    let w = g.sample("w", [EXPERTS, WIDTH, WIDTH], Fill::normal(0.0, 0.2)).index_select(experts, 0);
    let outputs = w.matmul(x.reshape([TOKENS, 1, WIDTH, 1])).squeeze(-1);
    (outputs * (gates / gates.sum_keepdim(-1)).unsqueeze(-1)).sum(1)
}

/// vLLM's fused experts: the router's logits are rounded to the dtype, the gate is applied to each
/// accumulator, and the experts' rounded results are summed.
fn vllm_fused_experts<T: Float>(inputs: &Inputs) -> Output<T> {
    let [router, w] = load(inputs, ["router", "w"]);
    map_rows(inputs, |x| {
        let project = |w: &[f32], factor: f32| -> Vec<f32> {
            w.chunks(WIDTH).map(|w| round::<T>(mma_dot(16, 0.0, x, w) * factor)).collect()
        };
        let scores = probabilities(&project(&router, 1.0));
        let (chosen, mut y) = (repeated_argmax(&scores, CHOSEN), vec![0.0; WIDTH]);
        for (&expert, gate) in chosen.iter().zip(renormalised(&scores, &chosen)) {
            add_scaled(&mut y, 1.0, &project(row(&w, expert, WIDTH * WIDTH), gate));
        }
        y
    })
}

#[parity_test(dtypes(bf16), variants(), kernels(atomic_counting_sort_permutation<T>))]
fn token_permutation(g: &Graph) -> (Expr, Expr) {
    let order = g.sample("experts", [TOKENS * CHOSEN], Fill::indices(EXPERTS)).sort(0).1;
    (g.randn("x", [TOKENS * CHOSEN, WIDTH]).index_select(order, 0), order)
}

/// vLLM's alignment of tokens: a counting sort by expert, in which tokens claim their slots
/// atomically.
fn atomic_counting_sort_permutation<T: Float>(inputs: &Inputs) -> (Output<T>, Output<i64>) {
    let ([x], experts) = (load(inputs, ["x"]), load_indices(inputs, "experts"));
    let first_slot = |expert| experts.iter().filter(|&&other| other < expert).count();
    let mut cursors: Vec<usize> = (0..EXPERTS).map(first_slot).collect();
    let mut order = vec![0; experts.len()];
    for token in arrival_order(experts.len()) {
        order[cursors[experts[token]]] = token;
        cursors[experts[token]] += 1;
    }
    let permuted = order.iter().flat_map(|&token| row(&x, token, WIDTH)).copied();
    (store(inputs, 0, permuted), store_indices(inputs, 1, &order))
}

#[parity_test(dtypes(f32), variants(), kernels(privatised_histogram<T>))]
fn histogram(g: &Graph) -> Expr {
    let x = g.sample("x", [16_384], Fill::uniform(-3.0, 3.0));
    let bins = ((x + 3.0) / 6.0 * BINS as f64).floor().clamp(0.0, BINS as f64 - 1.0);
    let ones = g.sample("ones", x.shape(), Fill::constant(1.0));
    g.sample("counts", [BINS], Fill::constant(0.0)).scatter_add(bins.to_dtype(DType::I64), ones, 0)
}

/// CUB's even histogram: bins from a precomputed scale, and counts that are private to each block.
fn privatised_histogram<T: Float>(inputs: &Inputs) -> Output<T> {
    let [x, mut counts] = load(inputs, ["x", "counts"]);
    for block in x.chunks(1024) {
        let mut private = [0.0; BINS];
        for x in block {
            private[(((x + 3.0) * (BINS as f32 / 6.0)) as usize).min(BINS - 1)] += 1.0;
        }
        add_scaled(&mut counts, 1.0, &private);
    }
    store(inputs, 0, counts)
}

#[parity_test(dtypes(f32, bf16, f16), variants(), kernels(atomic_index_add<T>))]
fn index_add(g: &Graph) -> Expr {
    let rows = g.sample("rows", [1024], Fill::indices(TOKENS));
    g.randn("x", [TOKENS, WIDTH]).index_add(rows, g.randn("updates", [1024, WIDTH]), 0)
}

/// PyTorch's CUDA `index_add_`: atomic additions in the dtype, in no fixed order.
fn atomic_index_add<T: Float>(inputs: &Inputs) -> Output<T> {
    let ([mut x, updates], rows) = (load(inputs, ["x", "updates"]), load_indices(inputs, "rows"));
    for i in arrival_order(updates.len()) {
        let target = &mut x[rows[i / WIDTH] * WIDTH + i % WIDTH];
        *target = round::<T>(*target + updates[i]);
    }
    store(inputs, 0, x)
}

#[parity_test(dtypes(f32, bf16), variants(), kernels(segmented_embedding_backward<T>))]
fn embedding_backward(g: &Graph) -> Expr {
    let table = g.randn("table", [TOKENS, WIDTH]);
    let embedded = table.index_select(g.sample("ids", [2048], Fill::indices(TOKENS)), 0);
    embedded.grad(table, g.randn("dy", embedded.shape()))
}

/// PyTorch's CUDA embedding gradient: rows grouped by id, and f32 partial sums of ten rows each.
fn segmented_embedding_backward<T: Float>(inputs: &Inputs) -> Output<T> {
    let ([dy], ids) = (load(inputs, ["dy"]), load_indices(inputs, "ids"));
    let gradient = (0..TOKENS).flat_map(|id| {
        let (dy, rows) = (&dy, (0..ids.len()).filter(|&i| ids[i] == id).collect::<Vec<_>>());
        (0..WIDTH).map(move |column| {
            let partial = |rows: &[usize]| rows.iter().map(|i| dy[i * WIDTH + column]).sum::<f32>();
            rows.chunks(10).map(partial).sum()
        })
    });
    store(inputs, 0, gradient)
}

#[parity_test(dtypes(f32, f16), variants(), kernels(racing_scatter<T>))]
fn scatter_with_duplicates(g: &Graph) -> Expr {
    let columns = g.sample("columns", [TOKENS, WIDTH], Fill::indices(WIDTH));
    g.randn("x", [TOKENS, WIDTH]).scatter(columns, g.randn("updates", [TOKENS, WIDTH]), 1)
}

/// PyTorch's CUDA `scatter_`: plain stores, so the last store to an element wins.
fn racing_scatter<T: Float>(inputs: &Inputs) -> Output<T> {
    let ([mut x, updates], columns) =
        (load(inputs, ["x", "updates"]), load_indices(inputs, "columns"));
    for i in arrival_order(updates.len()) {
        x[i / WIDTH * WIDTH + columns[i]] = updates[i];
    }
    store(inputs, 0, x)
}
