//! Steps of a random graph that go beyond plain float arithmetic: 8-bit and 32-bit integers, fp8,
//! quantised blocks, indexing, sorting, attention and gradients.

use super::draw::Distribution::{Indices, Mask, Uniform, Words};
use super::step::{MAX_ELEMENTS, RandomStep, count, is_small};
use tensor_parity::__suite::RandomStream;
use tensor_parity::prelude::*;

const INTEGERS: [DType; 4] = [DType::I8, DType::U8, DType::I32, DType::U32];
const FP8: [DType; 2] = [DType::F8E4M3, DType::F8E5M2];

/// Applies a short random chain of operations with float results to `x`, for tests of gradients.
pub fn chain(g: &Graph, seed: u64, x: Expr) -> Expr {
    RandomStep::new(g, RandomStream::new(seed, "chain"), &[x], format!("chain {seed}.")).chain(x)
}

impl RandomStep<'_> {
    pub(super) fn beyond_dense(&mut self, x: Expr) -> Expr {
        match self.below(10) {
            0 => self.integers(x),
            1 | 2 => self.quantised(x),
            3 | 4 => {
                let x = if x.dtype().is_float() { x } else { x.to_dtype(self.g.dtype()) };
                let y = self.chain(x);
                y.grad(x, self.input(&y.shape()))
            }
            _ => self.layer(x),
        }
    }

    fn chain(&mut self, mut x: Expr) -> Expr {
        for _ in 0..=self.below(4) {
            let y = if self.chance(3) { self.layer(x) } else { self.operation(x) };
            if y.dtype().is_float() && is_small(y) {
                x = y;
            }
        }
        x
    }

    fn integers(&mut self, x: Expr) -> Expr {
        let dtype = self.pick(&INTEGERS);
        let a =
            if x.dtype().is_float() { (x.abs() * 9.0).minimum(99.0) } else { x }.to_dtype(dtype);
        let other = if self.chance(3) { self.pick(&INTEGERS) } else { dtype };
        let b = self.sample(&x.shape(), Words(other));
        match self.below(7) {
            0 => a & b,
            1 => a ^ !b,
            2 => b.to_dtype(dtype) << (a & 15),
            3 => b >> (a | 1),
            4 => a * b.to_dtype(dtype),
            5 => a.unsqueeze(0).unpack(4, -1),
            _ => a - b,
        }
    }

    fn quantised(&mut self, x: Expr) -> Expr {
        use Quant::*;
        let x = x.unsqueeze(0).to_dtype(self.g.dtype());
        let quant = self.pick(&[Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q8_1, Q8_K, MXFP4]);
        let padded = |len: usize| x.pad(-1, 0, x.dim(-1).next_multiple_of(len) - x.dim(-1), 0.0);
        let scale = self.sample(&[x.dim(-1).max(1)], Uniform(0.01, 0.1));
        match self.below(5) {
            _ if count(x) == 0 || count(x) / x.dim(-1) > 70 => x,
            0 => x.to_dtype(self.pick(&FP8)),
            1 => x.quantize(scale, 0, self.pick(&FP8)).dequantize(scale, 0),
            2 => x.quantize(scale, 100, DType::U8).dequantize(scale, 100),
            3 => padded(quant.block_len()).fake_quant(quant),
            _ => {
                let (x, rows, format) = (padded(256), self.size(), self.pick(Quant::ALL));
                let w = self.g.quantized(&format!("{}w", self.name), [rows, x.dim(-1)], format);
                if self.chance(2) { x.fake_quant(Q8_1) } else { x }.matmul(w.transpose(0, 1))
            }
        }
    }

    fn layer(&mut self, x: Expr) -> Expr {
        let (x, axis) = self.axis_of(x);
        let (shape, len) = (x.shape(), x.dim(axis));
        if count(x) == 0 || len > 300 {
            return x;
        }
        let mut other = shape.clone();
        let at = axis.rem_euclid(shape.len() as isize) as usize;
        other[at] = self.size().min(MAX_ELEMENTS * len / count(x));
        let ids = self.sample(&other, Indices(len));
        let rows = self.sample(&other[at..=at], Indices(len));
        match self.below(14) {
            0 => x.gather(ids, axis),
            1 => x.scatter(ids, self.input(&other), axis),
            2 => self.input(&shape).scatter_add(self.sample(&shape, Indices(len)), x, axis),
            3 => x.index_add(rows, self.input(&other).abs(), axis),
            4 => x.unsqueeze(0).tril(self.below(5) as isize - 2).triu(-4),
            5 => x.topk(self.below(len.min(4)) + 1, axis).0,
            6 => self.input(&shape).gather(x.topk(len.min(2), axis).1, axis) + x.max_keepdim(axis),
            7 => {
                let (values, order) = x.sort(axis);
                if self.chance(2) { values } else { order }
            }
            8 => x.logsumexp_keepdim(axis),
            9 => {
                let (lines, classes) = (&shape[..shape.len() - 1], x.dim(-1));
                let (targets, rows) = (self.sample(lines, Indices(classes)), count(x) / classes);
                // If all axes after the first have the same length, the shape of the targets does
                // not tell which axis holds the classes.
                if shape.len() > 2 && shape[1..].iter().all(|&size| size == classes) {
                    let losses = x.reshape([rows, classes]).cross_entropy(targets.reshape([rows]));
                    return losses.reshape(lines);
                }
                x.cross_entropy(targets)
            }
            10 => {
                let x = x.unsqueeze(0);
                x.group_norm(self.pick(&[1, shape[0]]), self.input(&shape[..1]), None, 1e-5)
            }
            11 => {
                let x = x.reshape([count(x) / x.dim(-1), x.dim(-1)]);
                let weight = self.input(&[2, x.dim(0), 3]);
                x.conv1d(weight, None, Conv::new().padding(1).stride(1 + self.below(2)))
            }
            _ => self.attention(x),
        }
    }

    fn attention(&mut self, x: Expr) -> Expr {
        let (width, queries) = (x.dim(-1), x.unsqueeze(0).dim(-2));
        let q = x.reshape([1, count(x) / width / queries, queries, width]);
        let (shared, keys) = (self.pick(&[1, q.dim(1)]), self.size());
        if q.dim(1) * queries * keys.max(queries) > 4 * MAX_ELEMENTS
            || shared * keys * width > MAX_ELEMENTS
        {
            return x;
        }
        let k = if self.chance(4) { q } else { self.input(&[1, shared, keys, width]) };
        let v = if self.chance(4) { k } else { self.input(&[1, k.dim(1), k.dim(2), 5]) };
        let plain = if self.chance(2) { Attention::new().causal() } else { Attention::new() };
        let options = match self.below(6) {
            0 => plain.mask(self.sample(&[queries, k.dim(2)], Mask(0.5))),
            1 => plain.mask(self.input(&[k.dim(2)])),
            2 => plain.window(3).first_position(self.below(4) as isize - 1),
            3 => plain.softcap(2.5).scale(0.3),
            _ => plain,
        };
        q.attention(k, v, options)
    }
}
