//! One step of a random graph: an operation on the results of earlier steps or on new inputs.

use super::draw::Distribution;
use std::collections::BTreeMap;
use tensor_parity::__suite::RandomStream;
use tensor_parity::prelude::*;

/// A result with more elements than this is not used as an operand of later steps.
pub(super) const MAX_ELEMENTS: usize = 6000;
const SIZES: [usize; 16] = [1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 9, 16, 17, 32, 33, 70];
const DTYPES: [DType; 6] =
    [DType::F16, DType::BF16, DType::F32, DType::F64, DType::I64, DType::Bool];

pub(super) fn count(x: Expr) -> usize {
    x.shape().iter().product()
}

/// True if `x` is small enough to be an operand of a later step.
pub(super) fn is_small(x: Expr) -> bool {
    count(x) <= MAX_ELEMENTS && x.shape().len() <= 5
}

pub(super) struct RandomStep<'a> {
    pub g: &'a Graph,
    pub random: RandomStream,
    /// The results of the graph's earlier steps, from which this step picks its operands.
    pub pool: &'a [Expr],
    /// The name of the latest input. It grows by an `x` for each input, to keep names unique.
    pub name: String,
    /// The upper limit on the length of a new axis.
    pub largest: usize,
    /// The distribution of each input that this step has created, by name.
    pub draws: BTreeMap<String, Distribution>,
}

impl<'a> RandomStep<'a> {
    pub fn new(g: &'a Graph, random: RandomStream, pool: &'a [Expr], name: String) -> Self {
        Self { g, random, pool, name, largest: usize::MAX, draws: BTreeMap::new() }
    }

    pub fn below(&mut self, bound: usize) -> usize {
        self.random.below(bound)
    }

    pub fn chance(&mut self, one_in: usize) -> bool {
        self.below(one_in) == 0
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// A random length for a new axis, which is occasionally 0.
    pub fn size(&mut self) -> usize {
        if self.chance(60) { 0 } else { self.pick(&SIZES).min(self.largest) }
    }

    pub fn sample(&mut self, shape: &[usize], draw: Distribution) -> Expr {
        self.name.push('x');
        self.draws.insert(self.name.clone(), draw);
        self.g.sample(&self.name, shape, draw.fill())
    }

    pub fn input(&mut self, shape: &[usize]) -> Expr {
        let draw = match self.below(12) {
            0 => Distribution::Uniform(0.1, 2.0),
            1 => Distribution::Normal(10.0, 1.0),
            2 => Distribution::Constant(self.pick(&[0.0, 1.0, 0.3, -2.7])),
            3 => Distribution::Normal(0.0, 0.05),
            _ => Distribution::Normal(0.0, 1.0),
        };
        self.sample(shape, draw)
    }

    /// Picks an operand: usually the latest result, so that graphs grow deep, and sometimes an
    /// older one or a new input.
    pub fn operand(&mut self) -> Expr {
        let pool = self.pool;
        match pool {
            [.., last] if !self.chance(3) => *last,
            [_, ..] if !self.chance(4) => self.pick(pool),
            _ => {
                let mut shape: Vec<usize> =
                    (0..self.pick(&[0, 1, 2, 2, 2, 3, 3, 4])).map(|_| self.size()).collect();
                while shape.iter().product::<usize>() > MAX_ELEMENTS / 2 {
                    shape.remove(0);
                }
                self.input(&shape)
            }
        }
    }

    /// Picks a second operand that broadcasts against `x`: usually an earlier result if one fits,
    /// and otherwise a new input.
    fn partner(&mut self, x: Expr) -> Expr {
        let shape = x.shape();
        let fits = |other: &Expr| {
            let other = other.shape();
            let mut sizes = other.iter().rev().zip(shape.iter().rev());
            other.len() <= shape.len() && sizes.all(|(&a, &b)| a == b || a == 1)
        };
        let earlier: Vec<Expr> = self.pool.iter().copied().filter(fits).collect();
        if !earlier.is_empty() && !self.chance(3) {
            return self.pick(&earlier);
        }
        let kept = &shape[self.below(shape.len() + 1)..];
        let broadcastable: Vec<usize> =
            kept.iter().map(|&size| if self.chance(4) { 1 } else { size }).collect();
        self.input(&broadcastable)
    }

    fn scalar(&mut self) -> f64 {
        self.pick(&[0.0, 0.5, 1.0, 2.0, -1.0, 0.1, -0.3, 3.0, 7.7])
    }

    /// Picks a random axis of `x`. Also returns `x`, with an axis added if it had none.
    pub fn axis_of(&mut self, x: Expr) -> (Expr, isize) {
        let x = if x.shape().is_empty() { x.unsqueeze(0) } else { x };
        (x, if self.chance(2) { -1 } else { self.below(x.shape().len()) as isize })
    }

    /// Applies a random basic operation to `x`: an elementwise one, a cast, a reduction or norm, a
    /// matmul, a convolution or pool, or a movement of elements.
    pub fn operation(&mut self, x: Expr) -> Expr {
        let (with_axis, axis) = self.axis_of(x);
        match self.below(20) {
            0..=2 => self.unary(x),
            3..=7 => self.binary(x),
            8 => self.select(x),
            9 => x.to_dtype(self.pick(&DTYPES)),
            10..=12 => self.along(with_axis, axis),
            13 | 14 => self.matmul(with_axis),
            15 => self.window(x),
            _ => self.movement(with_axis, axis),
        }
    }

    fn unary(&mut self, x: Expr) -> Expr {
        let any: [fn(Expr) -> Expr; 16] = [
            |x| -x,
            Expr::abs,
            Expr::sqr,
            Expr::exp,
            Expr::sin,
            Expr::cos,
            Expr::tanh,
            Expr::erf,
            Expr::sigmoid,
            Expr::relu,
            Expr::silu,
            Expr::gelu,
            Expr::gelu_tanh,
            Expr::floor,
            Expr::ceil,
            Expr::round,
        ];
        let positive: [fn(Expr) -> Expr; 6] =
            [Expr::sqrt, Expr::rsqrt, Expr::recip, Expr::log, |x| x.powf(1.7), |x| x.powf(-2.0)];
        match self.below(16) {
            0 => self.pick(&positive)(x),
            1..=3 => self.pick(&positive)(x.abs() + 0.25),
            _ => self.pick(&any)(x),
        }
    }

    fn binary(&mut self, x: Expr) -> Expr {
        let (y, c) = (self.partner(x), self.scalar());
        match self.below(16) {
            0..=2 => x + y,
            3 | 4 => y - x,
            5..=7 => x * y,
            8 => x / y,
            9 => x / (y.abs() + 0.5),
            10 => x.maximum(y),
            11 => x.minimum(y).clamp(-2.0, c),
            12 => x * c,
            13 => c - x,
            14 => (x.abs() + 0.5).powf(y.tanh()),
            _ => x / 3.0 + c,
        }
    }

    fn select(&mut self, x: Expr) -> Expr {
        let (y, c) = (self.partner(x), self.scalar());
        let mask = match self.below(7) {
            0 => x.eq(y),
            1 => x.ne(c),
            2 => x.lt(y),
            3 => x.le(c),
            4 => x.gt(c),
            5 => x.ge(y),
            _ => self.sample(&x.shape(), Distribution::Mask(0.7)),
        };
        match self.below(4) {
            0 => mask,
            1 => mask.where_cond(x, self.pick(&[0.0, -1.5, f64::NEG_INFINITY])),
            _ => mask.where_cond(x, y),
        }
    }

    /// Applies a reduction, a scan, a softmax or a norm.
    fn along(&mut self, x: Expr, axis: isize) -> Expr {
        let last = [x.dim(-1)];
        let kept = match self.below(13) {
            0 | 1 => x.sum_keepdim(axis),
            2 => x.mean_keepdim(axis),
            3 => x.var_keepdim(axis, self.below(2)),
            4 => return x.cumsum(axis),
            5 | 6 => return x.softmax(axis),
            7 => return x.log_softmax(axis),
            8 => return x.layer_norm(self.input(&last), self.input(&last), 1e-5),
            9 => return x.rms_norm(self.chance(2).then(|| self.input(&last)), 1e-5),
            _ if x.dim(axis) == 0 => x.sum_keepdim(axis),
            10 => x.max_keepdim(axis),
            11 => x.min_keepdim(axis),
            _ => x.argmax_keepdim(axis),
        };
        if self.chance(3) { kept.squeeze(axis) } else { kept }
    }

    fn matmul(&mut self, x: Expr) -> Expr {
        let (shape, n) = (x.shape(), self.size());
        let k = shape[shape.len() - 1];
        let batch = if self.chance(3) { &shape[..shape.len().saturating_sub(2)] } else { &[] };
        match self.below(6) {
            0 if shape.len() >= 2 && x.dim(-2) <= 70 => x.matmul(x.transpose(-1, -2)),
            1 if shape.len() >= 2 => self.input(&[n, x.dim(-2)]).matmul(x),
            2 => x.matmul(self.input(&[batch, &[n, k]].concat()).transpose(-1, -2)),
            3 => x.matmul(self.input(&[k, n])) * x.matmul(self.input(&[k, n])).sigmoid(),
            _ => x.matmul(self.input(&[batch, &[k, n]].concat())),
        }
    }

    fn window(&mut self, mut x: Expr) -> Expr {
        while x.shape().len() < 4 {
            x = x.unsqueeze(0);
        }
        if x.shape().len() > 4 || x.shape()[2..].contains(&0) {
            return x;
        }
        let size = [2, 3].map(|axis| 1 + self.below(x.dim(axis).min(3)));
        let stride = [1 + self.below(2), 1 + self.below(3)];
        let padding = size.map(|size| self.below(size / 2 + 1));
        let pool = Pool::new(size).stride(stride).padding(padding);
        let groups = if self.chance(3) { x.dim(1).max(1) } else { 1 };
        let channels = groups * (1 + self.below(4));
        match self.below(5) {
            0 => x.max_pool2d(pool),
            1 => x.avg_pool2d(pool),
            kind => {
                let weight = self.input(&[channels, x.dim(1) / groups, size[0], size[1]]);
                let options = Conv::new().stride(stride).groups(groups);
                let options = match kind {
                    2 => options.dilation(2).padding(2),
                    _ => options.padding(padding),
                };
                x.conv2d(weight, self.chance(2).then(|| self.input(&[channels])), options)
            }
        }
    }

    fn movement(&mut self, x: Expr, axis: isize) -> Expr {
        let (shape, len) = (x.shape(), x.dim(axis));
        let start = self.below(len + 1);
        match self.below(10) {
            0 => x.transpose(axis, self.below(shape.len()) as isize),
            1 => x.permute((0..shape.len() as isize).rev().collect::<Vec<_>>()),
            2 => x.flatten(axis.min(shape.len() as isize - 2).max(0)),
            3 => {
                let count = count(x);
                let divisors: Vec<usize> =
                    (1..=count.max(1)).filter(|size| count.is_multiple_of(*size)).collect();
                let rows = self.pick(&divisors);
                x.reshape([rows, count / rows])
            }
            4 => x.unsqueeze(0).broadcast_as([&[self.pick(&[1, 2, 9])], &shape[..]].concat()),
            5 => x.narrow(axis, start / 2, len - start),
            6 => x.pad(axis, self.below(3), self.below(18), self.scalar()),
            7 => Expr::cat(&[x.narrow(axis, start, len - start), -x.narrow(axis, 0, start)], axis),
            8 => Expr::cat(&[x, self.partner(x).broadcast_as(&shape), x], axis),
            _ if len == 0 => x,
            _ => {
                let count = self.size();
                x.index_select(self.sample(&[count], Distribution::Indices(len)), axis)
            }
        }
    }
}
