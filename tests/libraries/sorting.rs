//! Sorts, top-k selection, and the filters of token samplers. In 16 bits many elements are equal.

use crate::buffers::{load, map_rows, store, store_indices};
use crate::lanes::{lane_sum, maximum, scaled, warp_scan};
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use tensor_parity::prelude::*;

const LEN: usize = 512;
const K: usize = 20;
const TOP_P: f64 = 0.9;

fn logits(g: &Graph) -> Expr {
    g.sample("x", [8, LEN], Fill::normal(0.0, 2.5))
}

/// An unsigned integer that sorts as the float does.
fn radix_key(x: f32) -> u32 {
    if x.is_sign_negative() { !x.to_bits() } else { x.to_bits() | (1 << 31) }
}

/// Stores the elements of each row that `select` lists, and their positions.
fn map_orders<T: Float>(
    inputs: &Inputs,
    select: impl Fn(&[f32]) -> Vec<usize>,
) -> (Output<T>, Output<i64>) {
    let [x] = load(inputs, ["x"]);
    let chosen = x.chunks(LEN).flat_map(|x| select(x).into_iter().map(|i| (x[i], i)));
    let (values, positions): (Vec<_>, Vec<_>) = chosen.unzip();
    (store(inputs, 0, values), store_indices(inputs, 1, &positions))
}

pub fn probabilities(x: &[f32]) -> Vec<f32> {
    let max = maximum(x);
    let exps: Vec<f32> = x.iter().map(|x| (x - max).exp()).collect();
    scaled(&exps, lane_sum(32, &exps).recip())
}

#[parity_test(dtypes(f32, bf16), variants(), kernels(bitonic_sort<T>, cub_radix_sort<T>))]
fn sort(g: &Graph) -> (Expr, Expr) {
    logits(g).sort(-1)
}

/// Batcher's bitonic network, as in ggml's and Triton's sorts. It is not stable.
fn bitonic_sort<T: Float>(inputs: &Inputs) -> (Output<T>, Output<i64>) {
    map_orders(inputs, |x| {
        let mut order: Vec<usize> = (0..LEN).collect();
        for stage in 1..=LEN.ilog2() {
            for distance in (0..stage).rev().map(|level| 1 << level) {
                for i in (0..LEN).filter(|i| i & distance == 0) {
                    let (a, b) = (x[order[i]], x[order[i + distance]]);
                    if if i & (1 << stage) == 0 { a > b } else { a < b } {
                        order.swap(i, i + distance);
                    }
                }
            }
        }
        order
    })
}

/// CUB's radix sort: stable passes over the bytes of the key, the lowest first.
fn cub_radix_sort<T: Float>(inputs: &Inputs) -> (Output<T>, Output<i64>) {
    map_orders(inputs, |x| {
        (0..4).fold((0..LEN).collect(), |order: Vec<usize>, byte| {
            let mut buckets = vec![vec![]; 256];
            for i in order {
                buckets[usize::from(radix_key(x[i]).to_le_bytes()[byte])].push(i);
            }
            buckets.concat()
        })
    })
}

#[parity_test(dtypes(f32, bf16), variants(), kernels(heap_top_k<T>, torch_radix_select<T>))]
fn top_k(g: &Graph) -> (Expr, Expr) {
    logits(g).topk(K, -1)
}

/// PyTorch's CPU top-k for a small `k`: a partial sort through a min-heap.
fn heap_top_k<T: Float>(inputs: &Inputs) -> (Output<T>, Output<i64>) {
    map_orders(inputs, |x| {
        let mut heap = BinaryHeap::new();
        for (i, &x) in x.iter().enumerate() {
            heap.push(Reverse((radix_key(x), i)));
            if heap.len() > K {
                heap.pop();
            }
        }
        heap.into_sorted_vec().into_iter().map(|Reverse((_, i))| i).collect()
    })
}

/// PyTorch's CUDA top-k: a radix search for the k-th largest key, a gather of the keys that reach
/// it, and an unstable sort.
fn torch_radix_select<T: Float>(inputs: &Inputs) -> (Output<T>, Output<i64>) {
    map_orders(inputs, |x| {
        let keys: Vec<u32> = x.iter().map(|&x| radix_key(x)).collect();
        let threshold = (0..32).rev().fold(0, |prefix, bit| {
            let trial = prefix | (1 << bit);
            if keys.iter().filter(|&&key| key >= trial).count() >= K { trial } else { prefix }
        });
        let above = (0..LEN).filter(|&i| keys[i] > threshold);
        let mut chosen: Vec<_> =
            above.chain((0..LEN).filter(|&i| keys[i] == threshold)).take(K).collect();
        chosen.sort_unstable_by_key(|&i| Reverse(keys[i]));
        chosen
    })
}

#[parity_test(dtypes(f32, bf16), variants(), kernels(quickselect_top_k_filter<T>))]
fn top_k_filter(g: &Graph) -> Expr {
    let x = logits(g) / g.scalar("temperature", 0.7);
    x.lt(x.topk(K, -1).0.narrow(-1, K - 1, 1)).where_cond(f64::NEG_INFINITY, x).softmax(-1)
}

/// A fused sampler: `nth_element` finds the k-th logit, and the temperature is a multiply in f32.
fn quickselect_top_k_filter<T: Float>(inputs: &Inputs) -> Output<T> {
    map_rows(inputs, |x| {
        let x = scaled(x, (inputs.scalar("temperature") as f32).recip());
        let threshold = *x.clone().select_nth_unstable_by(LEN - K, f32::total_cmp).1;
        let kept = x.iter().map(|&x| if x < threshold { f32::NEG_INFINITY } else { x });
        probabilities(&kept.collect::<Vec<_>>())
    })
}

#[parity_test(dtypes(f32), variants(), kernels(vllm_sorted_top_p<T>, flashinfer_bisected_top_p<T>))]
fn top_p_filter(g: &Graph) -> Expr {
    let x = logits(g);
    let (sorted, order) = x.sort(-1);
    let is_dropped = sorted.softmax(-1).cumsum(-1).le(1.0 - TOP_P);
    x.scatter(order, is_dropped.where_cond(f64::NEG_INFINITY, sorted), -1).softmax(-1)
}

/// vLLM's top-p: an ascending sort, and a parallel prefix sum that marks the tail to drop.
fn vllm_sorted_top_p<T: Float>(inputs: &Inputs) -> Output<T> {
    map_rows(inputs, |x| {
        let (mut kept, mut order) = (x.to_vec(), (0..LEN).collect::<Vec<_>>());
        order.sort_unstable_by_key(|&i| radix_key(x[i]));
        let sorted: Vec<f32> = order.iter().map(|&i| x[i]).collect();
        let tails = order.into_iter().zip(warp_scan(probabilities(&sorted), |a, b| a + b));
        for (i, _) in tails.filter(|&(_, tail)| tail <= (1.0 - TOP_P) as f32) {
            kept[i] = f32::NEG_INFINITY;
        }
        probabilities(&kept)
    })
}

/// FlashInfer's top-p without a sort: a bisection for the smallest probability to keep, and a
/// rescale.
fn flashinfer_bisected_top_p<T: Float>(inputs: &Inputs) -> Output<T> {
    map_rows(inputs, |x| {
        let p = probabilities(x);
        let above =
            |pivot: f32| p.iter().map(|&p| if p > pivot { p } else { 0.0 }).collect::<Vec<_>>();
        let (mut low, mut high) = (0.0, maximum(&p));
        while f32::next_up(low) < high {
            let middle = f32::midpoint(low, high);
            let is_enough = lane_sum(128, &above(middle)) >= TOP_P as f32;
            (low, high) = if is_enough { (middle, high) } else { (low, middle) };
        }
        scaled(&above(low), lane_sum(128, &above(low)).recip())
    })
}
