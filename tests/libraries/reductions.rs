//! Sums, vector norms, prefix sums and linear recurrences.

use crate::buffers::{load, map_rows, round, row, store, transposed};
use crate::lanes::{WARP, add_scaled, arrival_order, fma_dot, lane_sum, scaled, warp_scan};
use crate::norms::Moments;
use std::f32::consts::LOG2_E;
use tensor_parity::prelude::*;

const STEPS: usize = 64;
const STATES: usize = 16;

#[parity_test(
    dtypes(f32),
    variants(),
    kernels(numpy_pairwise_sum<T>, kahan_sum<T>, atomic_block_sum<T>)
)]
fn sum(g: &Graph) -> Expr {
    g.sample("x", [8, 20_000], Fill::uniform(0.0, 1.0)).sum(-1)
}

/// NumPy's pairwise sum, with eight accumulators in leaves of up to 128 elements.
fn numpy_pairwise_sum<T: Float>(inputs: &Inputs) -> Output<T> {
    fn pairwise(x: &[f32]) -> f32 {
        let (left, right) = x.split_at(x.len() / 16 * 8);
        if x.len() <= 128 { lane_sum(8, x) } else { pairwise(left) + pairwise(right) }
    }
    map_rows(inputs, |x| vec![pairwise(x)])
}

/// Kahan's compensated sum.
fn kahan_sum<T: Float>(inputs: &Inputs) -> Output<T> {
    map_rows(inputs, |x| {
        let (total, _) = x.iter().fold((0.0, 0.0), |(total, excess): (f32, f32), x| {
            let next = total + (x - excess);
            (next, (next - total) - (x - excess))
        });
        vec![total]
    })
}

/// The CUDA samples' single-pass sum: each block reduces by shuffles, and adds its result
/// atomically.
fn atomic_block_sum<T: Float>(inputs: &Inputs) -> Output<T> {
    map_rows(inputs, |x| {
        let blocks: Vec<f32> = x.chunks(256).map(|block| lane_sum(256, block)).collect();
        vec![arrival_order(blocks.len()).into_iter().map(|block| blocks[block]).sum()]
    })
}

#[parity_test(dtypes(f32, bf16), variants(), kernels(torch_welford_std<T>))]
fn standard_deviation(g: &Graph) -> Expr {
    g.sample("x", [16, 4096], Fill::normal(10.0, 1.0)).var(-1, 1).sqrt()
}

/// PyTorch's `std`: Welford's algorithm over long runs of elements, here in four threads.
fn torch_welford_std<T: Float>(inputs: &Inputs) -> Output<T> {
    map_rows(inputs, |x| {
        let moments = Moments::of(4, x);
        vec![(moments.squares / (moments.count - 1.0)).sqrt()]
    })
}

#[parity_test(dtypes(f32), variants(), kernels(blas_scaled_norm<T>))]
fn euclidean_norm(g: &Graph) -> Expr {
    g.randn("x", [16, 2048]).sqr().sum(-1).sqrt()
}

/// The classic BLAS `snrm2`, which keeps the squares relative to the largest element so far.
fn blas_scaled_norm<T: Float>(inputs: &Inputs) -> Output<T> {
    map_rows(inputs, |x| {
        let (mut scale, mut squares) = (0.0f32, 1.0f32);
        for size in x.iter().map(|x| x.abs()).filter(|&size| size > 0.0) {
            if size > scale {
                (scale, squares) = (size, 1.0 + squares * (scale / size).powi(2));
            } else {
                squares += (size / scale).powi(2);
            }
        }
        vec![scale * squares.sqrt()]
    })
}

#[parity_test(dtypes(f32, f16), variants(), kernels(blelloch_scan<T>, cub_chained_scan<T>))]
fn cumsum(g: &Graph) -> Expr {
    g.randn("x", [8, 2048]).cumsum(-1)
}

/// Blelloch's up-sweep and down-sweep. Adding the input makes the scan inclusive.
fn blelloch_scan<T: Float>(inputs: &Inputs) -> Output<T> {
    map_rows(inputs, |x| {
        let (mut sums, n) = (x.to_vec(), x.len());
        let pairs = |level: u32| {
            ((2 << level) - 1..n)
                .step_by(2 << level)
                .map(move |right| (right - (1 << level), right))
        };
        (0..n.ilog2()).flat_map(pairs).for_each(|(left, right)| sums[right] += sums[left]);
        sums[n - 1] = 0.0;
        for (left, right) in (0..n.ilog2()).rev().flat_map(pairs) {
            (sums[left], sums[right]) = (sums[right], sums[left] + sums[right]);
        }
        sums.iter().zip(x).map(|(before, x)| before + x).collect()
    })
}

/// CUB's device scan: serial in a thread, Kogge-Stone across threads, and a prefix from earlier
/// tiles.
fn cub_chained_scan<T: Float>(inputs: &Inputs) -> Output<T> {
    const ITEMS: usize = 4;
    map_rows(inputs, |x| {
        let (mut y, mut prefix) = (vec![], 0.0);
        for tile in x.chunks(ITEMS * WARP) {
            let totals = tile.chunks(ITEMS).map(|items| items.iter().sum::<f32>()).collect();
            let scanned = warp_scan(totals, |a, b| a + b);
            for (items, before) in tile.chunks(ITEMS).zip([0.0].iter().chain(&scanned)) {
                y.extend(items.iter().scan(prefix + before, |sum, x| {
                    *sum += x;
                    Some(*sum)
                }));
            }
            prefix += scanned[WARP - 1];
        }
        y
    })
}

/// The states of `h[t] = decays[t] * h[t - 1] + drives[t]`, with time on axis 0.
fn recurrence(decays: Expr, drives: Expr) -> Expr {
    let mut states = vec![drives.narrow(0, 0, 1)];
    for t in 1..STEPS {
        states.push(decays.narrow(0, t, 1) * states[t - 1] + drives.narrow(0, t, 1));
    }
    Expr::cat(&states, 0)
}

#[parity_test(dtypes(f32, bf16), variants(), kernels(mamba_associative_scan<T>))]
fn selective_scan(g: &Graph) -> Expr {
    let x = g.randn("x", [STEPS, 8, 1]);
    let dt = g.sample("dt", [STEPS, 8, 1], Fill::uniform(0.001, 0.1));
    let a = g.sample("a", [8, STATES], Fill::uniform(-16.0, -1.0));
    let [b, c] = ["b", "c"].map(|name| g.randn(name, [STEPS, 1, STATES]));
    (recurrence((dt * a).exp(), dt * x * b) * c).sum(-1)
}

/// Mamba's selective scan: a parallel scan over pairs of decay and drive, with decays from `exp2`.
fn mamba_associative_scan<T: Float>(inputs: &Inputs) -> Output<T> {
    let [x, dt, a, b, c] = load(inputs, ["x", "dt", "a", "b", "c"]);
    let (channels, mut y) = (a.len() / STATES, vec![0.0; x.len()]);
    for (index, a) in a.iter().enumerate() {
        let at = |t: usize| (t * channels + index / STATES, t * STATES + index % STATES);
        let steps =
            (0..STEPS).map(at).map(|(i, n)| ((dt[i] * (a * LOG2_E)).exp2(), dt[i] * x[i] * b[n]));
        let states = warp_scan(steps.collect(), |p, q| (q.0 * p.0, q.0.mul_add(p.1, q.1)));
        for ((i, n), (_, state)) in (0..STEPS).map(at).zip(states) {
            y[i] = state.mul_add(c[n], y[i]);
        }
    }
    store(inputs, 0, y)
}

#[parity_test(dtypes(f32, bf16), variants(), kernels(mamba2_chunked_scan<T>))]
fn gated_linear_attention(g: &Graph) -> Expr {
    let [q, k] = ["q", "k"].map(|name| g.randn(name, [STEPS, 1, STATES]));
    let log_decays = g.sample("log_decays", [STEPS, 1, 1], Fill::uniform(-0.5, -0.01));
    (recurrence(log_decays.exp(), g.randn("v", [STEPS, STATES, 1]) * k) * q).sum(-1)
}

/// Mamba-2's chunked form: masked products within a chunk, and decays from differences of prefix
/// sums.
fn mamba2_chunked_scan<T: Float>(inputs: &Inputs) -> Output<T> {
    const CHUNK: usize = 32;
    let [q, k, v, log_decays] = load(inputs, ["q", "k", "v", "log_decays"]);
    let (mut y, mut state) = (vec![], vec![0.0; STATES * STATES]);
    for (chunk, log_decays) in log_decays.chunks(CHUNK).enumerate() {
        let [q, k, v] = [&q, &k, &v].map(|all| row(all, chunk, CHUNK * STATES));
        let (sums, values) = (warp_scan(log_decays.to_vec(), |a, b| a + b), transposed(v, STATES));
        let stored: Vec<f32> = state.iter().map(|&h| round::<T>(h)).collect();
        for (t, q) in q.chunks(STATES).enumerate() {
            let weight = |s: usize| fma_dot(0.0, q, row(k, s, STATES)) * (sums[t] - sums[s]).exp();
            let weights: Vec<f32> = (0..=t).map(|s| round::<T>(weight(s))).collect();
            y.extend(stored.chunks(STATES).zip(values.chunks(CHUNK)).map(|(state, values)| {
                fma_dot(fma_dot(0.0, q, state) * sums[t].exp(), &weights, values)
            }));
        }
        state = scaled(&state, sums[CHUNK - 1].exp());
        for (s, k) in k.chunks(STATES).enumerate() {
            let decay = (sums[CHUNK - 1] - sums[s]).exp();
            let key: Vec<f32> = k.iter().map(|k| round::<T>(k * decay)).collect();
            for (state, &value) in state.chunks_mut(STATES).zip(row(v, s, STATES)) {
                add_scaled(state, value, &key);
            }
        }
    }
    store(inputs, 0, y)
}
