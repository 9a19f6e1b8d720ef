//! Layer, RMS, group and batch norms, and their backward passes.

use crate::buffers::{load, map_rows, round, row, store, store_all};
use crate::elementary::rsqrt;
use crate::lanes::{WARP, add_scaled, block_tree, lane_dot, lane_sum, strided};
use tensor_parity::prelude::*;

const ROWS: usize = 32;
const WIDTH: usize = 768;
const EPS: f32 = 1e-5;
const CHANNELS: usize = 16;
const PIXELS: usize = 196;
const GROUPS: usize = 4;

/// A count, a mean, and the sum of squared distances from that mean.
#[derive(Clone, Copy, Default)]
pub struct Moments {
    pub count: f32,
    pub mean: f32,
    pub squares: f32,
}

impl Moments {
    /// The moments of `x`, by Welford's update in each lane and Chan's merge across the lanes.
    pub fn of(lanes: usize, x: &[f32]) -> Self {
        block_tree(strided(lanes, x.len(), Self::default(), |own, i| own.push(x[i])), Self::merge)
    }

    fn push(self, x: f32) -> Self {
        let (count, delta) = (self.count + 1.0, x - self.mean);
        let mean = delta.mul_add(count.recip(), self.mean);
        Self { count, mean, squares: delta.mul_add(x - mean, self.squares) }
    }

    fn merge(self, other: Self) -> Self {
        let (count, delta) = (self.count + other.count, other.mean - self.mean);
        let share = other.count / count;
        let squares = self.squares + other.squares + delta * delta * self.count * share;
        Self { count, mean: delta.mul_add(share, self.mean), squares }
    }

    fn rstd(self) -> f32 {
        rsqrt(self.squares / self.count + EPS)
    }
}

fn hidden_states(g: &Graph) -> Expr {
    g.sample("x", [ROWS, WIDTH], Fill::normal(0.5, 2.0))
}

fn weight(g: &Graph, len: usize) -> Expr {
    g.sample("w", [len], Fill::normal(1.0, 0.2))
}

fn bias(g: &Graph, len: usize) -> Expr {
    g.sample("b", [len], Fill::normal(0.0, 0.2))
}

#[parity_test(dtypes(f32, bf16, f16), variants(), kernels(torch_welford_layer_norm<T>))]
fn layer_norm(g: &Graph) -> Expr {
    hidden_states(g).layer_norm(weight(g, WIDTH), bias(g, WIDTH), EPS.into())
}

/// PyTorch's CUDA layer norm: Welford's moments in each thread, merged over the block.
fn torch_welford_layer_norm<T: Float>(inputs: &Inputs) -> Output<T> {
    let [w, b] = load(inputs, ["w", "b"]);
    map_rows(inputs, |x| {
        let moments = Moments::of(128, x);
        (0..WIDTH).map(|i| w[i].mul_add(moments.rstd() * (x[i] - moments.mean), b[i])).collect()
    })
}

#[parity_test(dtypes(f32), variants(), kernels(onnx_runtime_skip_layer_norm<T>))]
fn skip_layer_norm(g: &Graph) -> Expr {
    let x = hidden_states(g) + g.randn("skip", [ROWS, WIDTH]);
    x.layer_norm(weight(g, WIDTH), bias(g, WIDTH), EPS.into())
}

/// ONNX Runtime's CPU skip layer norm: serial sums, and the variance as the mean square minus the
/// squared mean.
fn onnx_runtime_skip_layer_norm<T: Float>(inputs: &Inputs) -> Output<T> {
    let [x, skip, w, b] = &load(inputs, ["x", "skip", "w", "b"]);
    let sums: Vec<f32> = x.iter().zip(skip).map(|(x, skip)| x + skip).collect();
    let y = sums.chunks(WIDTH).flat_map(|x| {
        let mean = x.iter().sum::<f32>() / WIDTH as f32;
        let mean_square = x.iter().map(|x| x * x).sum::<f32>() / WIDTH as f32;
        let deviation = (mean_square - mean * mean + EPS).sqrt();
        (0..WIDTH).map(move |i| (x[i] - mean) / deviation * w[i] + b[i])
    });
    store(inputs, 0, y)
}

#[parity_test(dtypes(bf16, f16), variants(), kernels(vllm_fused_add_rms_norm<T>))]
fn residual_rms_norm(g: &Graph) -> [Expr; 2] {
    let residual = hidden_states(g) + g.randn("residual", [ROWS, WIDTH]);
    [residual.rms_norm(weight(g, WIDTH), EPS.into()), residual]
}

/// vLLM's fused residual and RMS norm, which rounds the sum, and rounds again before the weight.
fn vllm_fused_add_rms_norm<T: Float>(inputs: &Inputs) -> [Output<T>; 2] {
    let [x, residual, w] = load(inputs, ["x", "residual", "w"]);
    let sums: Vec<f32> = x.iter().zip(residual).map(|(x, old)| round::<T>(x + old)).collect();
    let y = sums.chunks(WIDTH).flat_map(|x| {
        let rstd = rsqrt(lane_dot(256, x, x) / WIDTH as f32 + EPS);
        x.iter().zip(&w).map(move |(x, w)| round::<T>(x * rstd) * w)
    });
    store_all(inputs, [y.collect(), sums])
}

#[parity_test(dtypes(f32), variants(), kernels(ggml_rms_norm<T>))]
fn rms_norm(g: &Graph) -> Expr {
    hidden_states(g).rms_norm(weight(g, WIDTH), EPS.into())
}

/// ggml's CPU RMS norm: f32 squares summed in f64, and a separate pass for the weight.
fn ggml_rms_norm<T: Float>(inputs: &Inputs) -> Output<T> {
    let [w] = load(inputs, ["w"]);
    map_rows(inputs, |x| {
        let mean_square = x.iter().map(|x| f64::from(x * x)).sum::<f64>() / WIDTH as f64;
        x.iter().zip(&w).map(|(x, w)| x * rsqrt(mean_square as f32 + EPS) * w).collect()
    })
}

fn feature_maps(g: &Graph) -> Expr {
    g.sample("x", [4, CHANNELS, PIXELS], Fill::normal(1.0, 1.5))
}

/// Applies `x * scale + shift` to each channel's plane. `statistics` gives a plane's mean and
/// reciprocal standard deviation (`rstd`).
fn folded_affine(inputs: &Inputs, statistics: impl Fn(usize) -> (f32, f32)) -> Vec<f32> {
    let [x, w, b] = load(inputs, ["x", "w", "b"]);
    let planes = x.chunks(PIXELS).enumerate().flat_map(|(plane, x)| {
        let (mean, rstd) = statistics(plane);
        let scale = rstd * w[plane % CHANNELS];
        let shift = mean.mul_add(-scale, b[plane % CHANNELS]);
        x.iter().map(move |x| x.mul_add(scale, shift))
    });
    planes.collect()
}

#[parity_test(dtypes(f32, bf16), variants(), kernels(torch_folded_group_norm<T>))]
fn group_norm(g: &Graph) -> Expr {
    feature_maps(g).group_norm(GROUPS, weight(g, CHANNELS), bias(g, CHANNELS), EPS.into())
}

/// PyTorch's CPU group norm, which folds the moments into a scale and a shift for each channel.
fn torch_folded_group_norm<T: Float>(inputs: &Inputs) -> Output<T> {
    let ([x], planes) = (load(inputs, ["x"]), CHANNELS / GROUPS);
    let groups: Vec<_> = x.chunks(planes * PIXELS).map(|group| Moments::of(8, group)).collect();
    let statistics = |plane: usize| (groups[plane / planes].mean, groups[plane / planes].rstd());
    store(inputs, 0, folded_affine(inputs, statistics))
}

#[parity_test(dtypes(f32, f16), variants(), kernels(synchronised_batch_norm<T>))]
fn batch_norm_training(g: &Graph) -> [Expr; 3] {
    let x = feature_maps(g);
    let channels = x.transpose(0, 1).flatten(1);
    let [w, b] = [weight(g, CHANNELS), bias(g, CHANNELS)].map(|x| x.unsqueeze(1));
    let rstd = (channels.var_keepdim(1, 0) + f64::from(EPS)).rsqrt();
    [(x - channels.mean_keepdim(1)) * rstd * w + b, channels.mean(1), channels.var(1, 1)]
}

/// Synchronised batch norm: each device's variance is recovered from its `rstd`, and merged by
/// Chan's rule.
fn synchronised_batch_norm<T: Float>(inputs: &Inputs) -> [Output<T>; 3] {
    let [x] = load(inputs, ["x"]);
    let gathered = |channel: usize| {
        let devices = x.chunks(PIXELS).skip(channel).step_by(CHANNELS).map(|plane| {
            let own = Moments::of(WARP, plane);
            Moments { squares: (own.rstd().recip().powi(2) - EPS) * own.count, ..own }
        });
        devices.fold(Moments::default(), Moments::merge)
    };
    let all: Vec<_> = (0..CHANNELS).map(gathered).collect();
    let y = folded_affine(inputs, |i| (all[i % CHANNELS].mean, all[i % CHANNELS].rstd()));
    let variances = all.iter().map(|moments| moments.squares / (moments.count - 1.0)).collect();
    store_all(inputs, [y, all.iter().map(|moments| moments.mean).collect(), variances])
}

#[parity_test(dtypes(f32, bf16), variants(), kernels(torch_folded_layer_norm_backward<T>))]
fn layer_norm_backward(g: &Graph) -> Vec<Expr> {
    let (x, w, b) = (hidden_states(g), weight(g, WIDTH), bias(g, WIDTH));
    x.to_dtype(DType::F32).mean(-1).save_as("mean");
    (x.to_dtype(DType::F32).var(-1, 0) + f64::from(EPS)).rsqrt().save_as("rstd");
    x.layer_norm(w, b, EPS.into()).grads(&[x, w, b], g.randn("dy", [ROWS, WIDTH]))
}

/// PyTorch's CPU layer norm gradient, `rstd dy w + slope x + offset`, from sums over the uncentred
/// `x`.
fn torch_folded_layer_norm_backward<T: Float>(inputs: &Inputs) -> [Output<T>; 3] {
    let [x, w, dy, mean, rstd] = load(inputs, ["x", "w", "dy", "mean", "rstd"]);
    let (mut dx, mut dw, mut db) = (vec![], vec![0.0; WIDTH], vec![0.0; WIDTH]);
    for (index, (mean, rstd)) in mean.into_iter().zip(rstd).enumerate() {
        let (x, dy) = (row(&x, index, WIDTH), row(&dy, index, WIDTH));
        let weighted: Vec<f32> = dy.iter().zip(&w).map(|(dy, w)| dy * w).collect();
        let (along_x, total) = (lane_dot(8, &weighted, x), lane_sum(8, &weighted));
        let slope = (total * mean - along_x) * rstd * rstd * rstd / WIDTH as f32;
        let offset = -slope * mean - total * rstd / WIDTH as f32;
        dx.extend((0..WIDTH).map(|i| rstd * dy[i] * w[i] + slope * x[i] + offset));
        (0..WIDTH).for_each(|i| dw[i] += dy[i] * rstd.mul_add(x[i], -rstd * mean));
        add_scaled(&mut db, 1.0, dy);
    }
    store_all(inputs, [dx, dw, db])
}

#[parity_test(dtypes(f32, f16), variants(), kernels(apex_invertible_layer_norm_backward<T>))]
fn layer_norm_backward_from_output(g: &Graph) -> Vec<Expr> {
    let (x, w, b) = (hidden_states(g), weight(g, WIDTH), bias(g, WIDTH));
    (x.to_dtype(DType::F32).var(-1, 0) + f64::from(EPS)).rsqrt().save_as("rstd");
    let y = x.layer_norm(w, b, EPS.into());
    y.save_as("y");
    y.grads(&[x, w], g.randn("dy", [ROWS, WIDTH]))
}

/// Apex's memory-efficient layer norm gradient, which recovers the normalised input as `(y - b) /
/// w`.
fn apex_invertible_layer_norm_backward<T: Float>(inputs: &Inputs) -> [Output<T>; 2] {
    let [y, w, b, dy, rstd] = load(inputs, ["y", "w", "b", "dy", "rstd"]);
    let (mut dx, mut dw, n) = (vec![], vec![0.0; WIDTH], WIDTH as f32);
    for ((y, dy), rstd) in y.chunks(WIDTH).zip(dy.chunks(WIDTH)).zip(rstd) {
        let unit: Vec<f32> = (0..WIDTH).map(|i| (y[i] - b[i]) / w[i]).collect();
        let weighted: Vec<f32> = dy.iter().zip(&w).map(|(dy, w)| dy * w).collect();
        let (along, total) = (lane_dot(128, &weighted, &unit), lane_sum(128, &weighted));
        dx.extend((0..WIDTH).map(|i| (n * weighted[i] - total - unit[i] * along) * (rstd / n)));
        (0..WIDTH).for_each(|i| dw[i] = dy[i].mul_add(unit[i], dw[i]));
    }
    store_all(inputs, [dx, dw])
}

#[parity_test(dtypes(f32, bf16), variants(), kernels(liger_rms_norm_backward<T>))]
fn rms_norm_backward(g: &Graph) -> Vec<Expr> {
    let (x, w) = (hidden_states(g), weight(g, WIDTH));
    (x.to_dtype(DType::F32).sqr().mean(-1) + f64::from(EPS)).rsqrt().save_as("rstd");
    x.rms_norm(w, EPS.into()).grads(&[x, w], g.randn("dy", [ROWS, WIDTH]))
}

/// Liger's RMS norm gradient with Llama's casts, and one partial weight gradient for each Triton
/// program.
fn liger_rms_norm_backward<T: Float>(inputs: &Inputs) -> [Output<T>; 2] {
    const ROWS_PER_PROGRAM: usize = 4;
    let [x, w, dy, rstd] = load(inputs, ["x", "w", "dy", "rstd"]);
    let (mut dx, mut partials) = (vec![], vec![[0.0; ROWS / ROWS_PER_PROGRAM]; WIDTH]);
    for (index, rstd) in rstd.into_iter().enumerate() {
        let (x, dy) = (row(&x, index, WIDTH), row(&dy, index, WIDTH));
        let weighted: Vec<f32> = dy.iter().zip(&w).map(|(dy, w)| round::<T>(dy * w)).collect();
        let slope = -(WIDTH as f32).recip() * rstd * rstd * lane_dot(128, &weighted, x);
        for i in 0..WIDTH {
            dx.push(rstd.mul_add(slope * x[i], rstd * weighted[i]));
            partials[i][index / ROWS_PER_PROGRAM] += round::<T>(dy[i] * round::<T>(x[i] * rstd));
        }
    }
    store_all(inputs, [dx, partials.iter().map(|partial| lane_sum(4, partial)).collect()])
}

#[parity_test(dtypes(f32, f16), variants(), kernels(torch_folded_group_norm_backward<T>))]
fn group_norm_backward(g: &Graph) -> Vec<Expr> {
    let (x, w) = (feature_maps(g), weight(g, CHANNELS));
    let y = x.group_norm(GROUPS, w, bias(g, CHANNELS), EPS.into());
    let groups = x.reshape([x.dim(0) * GROUPS, CHANNELS / GROUPS * PIXELS]);
    groups.mean(1).save_as("mean");
    (groups.to_dtype(DType::F32).var(1, 0) + f64::from(EPS))
        .rsqrt()
        .to_dtype(g.dtype())
        .save_as("rstd");
    y.grads(&[x, w], g.randn("dy", x.shape()))
}

/// PyTorch's CUDA group norm gradient. It uses each plane's sums of `dy * x` and of `dy`, and a
/// mean and `rstd` that were saved in the dtype.
fn torch_folded_group_norm_backward<T: Float>(inputs: &Inputs) -> [Output<T>; 2] {
    const PLANES: usize = CHANNELS / GROUPS;
    let [x, w, dy, mean, rstd] = load(inputs, ["x", "w", "dy", "mean", "rstd"]);
    let (mut dx, mut dw, share) = (vec![], vec![0.0; CHANNELS], ((PLANES * PIXELS) as f32).recip());
    for (group, (mean, rstd)) in mean.into_iter().zip(rstd).enumerate() {
        let (mut along_x, mut total) = (0.0, 0.0);
        for plane in group * PLANES..(group + 1) * PLANES {
            let (x, dy) = (row(&x, plane, PIXELS), row(&dy, plane, PIXELS));
            let (products, sum) = (lane_dot(WARP, dy, x), lane_sum(WARP, dy));
            dw[plane % CHANNELS] += (products - sum * mean) * rstd;
            along_x += products * w[plane % CHANNELS];
            total += sum * w[plane % CHANNELS];
        }
        let slope = (total * mean - along_x) * rstd * rstd * rstd * share;
        let offset = -slope * mean - total * rstd * share;
        let elements = group * PLANES * PIXELS..(group + 1) * PLANES * PIXELS;
        dx.extend(
            elements.map(|i| rstd * w[i / PIXELS % CHANNELS] * dy[i] + slope * x[i] + offset),
        );
    }
    store_all(inputs, [dx, dw])
}
