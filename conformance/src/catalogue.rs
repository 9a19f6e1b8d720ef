//! A small graph for each operation, so that an engine can be tested on one operation at a time.

use std::cell::RefCell;
use tensor_parity::prelude::*;

pub const FLOATS: [DType; 4] = [DType::F32, DType::F16, DType::BF16, DType::F64];

const INF: f64 = f64::INFINITY;
/// Edge cases: NaN, infinities, signed zeros, halves, and values at which `exp` overflows.
const SPECIAL: [f64; 14] =
    [f64::NAN, INF, -INF, 0.0, -0.0, 0.5, 1.5, 2.5, -0.5, 1.0, -1.0, -2.0, 100.0, -100.0];

/// Creates the input tensors for the small graphs in [`OPERATIONS`], each of which tests one
/// operation.
pub struct CatalogueInputs<'a> {
    g: &'a Graph,
    has_special_values: bool,
    /// Overrides the length of the axis that the operation works along.
    size: Option<usize>,
    /// The step by which each float operand is moved in a random direction. Tests use it to check
    /// gradients against finite differences.
    shift: f64,
    /// Each float operand that has been created, and the direction in which it was moved.
    operands: RefCell<Vec<[Expr; 2]>>,
}

impl<'a> CatalogueInputs<'a> {
    pub fn new(g: &'a Graph) -> Self {
        Self { g, has_special_values: false, size: None, shift: 0.0, operands: RefCell::default() }
    }

    pub fn with_special_values(self, has_special_values: bool) -> Self {
        Self { has_special_values, ..self }
    }

    pub fn with_size(self, size: usize) -> Self {
        Self { size: Some(size), ..self }
    }

    /// The gradient of `y` for each float operand that has been created.
    pub fn gradients(&self, y: Expr) -> Vec<Expr> {
        let operands = Vec::from_iter(self.operands.borrow().iter().map(|[x, _]| *x));
        y.grads(&operands, self.g.randn("dy", y.shape()))
    }

    fn size_or(&self, usual: usize) -> usize {
        self.size.unwrap_or(usual)
    }

    /// The length of the last axis of `x`, the matrix that most operations are tested on.
    fn n(&self) -> usize {
        self.size_or(40)
    }

    /// The length of a second axis, such as a matmul's columns: `usual`, or the test's own size up
    /// to a cap that keeps the tensor small.
    fn second_size_or(&self, usual: usize) -> usize {
        self.size_or(usual).min(257)
    }

    /// Creates a float operand, and records it in `operands`.
    fn float(&self, name: &str, shape: &[usize], fill: Fill) -> Expr {
        let x = self.g.sample(name, shape, fill);
        let direction = (self.shift != 0.0).then(|| self.g.randn(&format!("{name}'"), shape));
        let x = direction.map_or(x, |direction| x + direction * self.shift);
        self.operands.borrow_mut().push([x, direction.unwrap_or(x)]);
        x
    }

    /// In a test of special values (NaN, Inf and so on), sets the element at `index(i)` to
    /// `SPECIAL[i]`. Otherwise returns `fill` unchanged.
    fn planted(&self, fill: Fill, index: impl Fn(usize) -> Vec<usize>) -> Fill {
        let values = if self.has_special_values { &SPECIAL[..] } else { &[] };
        values.iter().enumerate().fold(fill, |fill, (i, &value)| fill.set(index(i), value))
    }

    /// Creates an input matrix. In a test of special values (NaN, Inf and so on), each of the first
    /// rows gets one of them, at its start, middle or end.
    fn sample(&self, name: &str, shape: [usize; 2], fill: Fill) -> Expr {
        self.float(name, &shape, self.planted(fill, |row| vec![row, row % 3 * (shape[1] - 1) / 2]))
    }

    fn x(&self) -> Expr {
        self.sample("x", [24, self.n()], Fill::normal(0.0, 2.0))
    }

    fn positive(&self) -> Expr {
        self.sample("x", [24, self.n()], Fill::uniform(0.1, 4.0))
    }

    /// The second operand of a binary operation. It broadcasts against `x` so that every pair of
    /// special values (NaN, Inf and so on) occurs.
    fn y(&self) -> Expr {
        self.float("y", &[16, 1, 1], self.planted(Fill::normal(0.0, 1.0), |at| vec![at, 0, 0]))
    }

    fn image(&self) -> Expr {
        let width = self.size_or(20);
        self.sample("x", [48, width], Fill::normal(0.0, 1.0)).reshape([2, 4, 6, width])
    }

    fn weight(&self, name: &str, shape: impl AsRef<[usize]>) -> Expr {
        self.float(name, shape.as_ref(), Fill::normal(0.0, 1.0))
    }

    fn integers(&self, name: &str) -> Expr {
        self.g.sample(name, [5, self.size_or(9)], Fill::indices(24))
    }

    /// Integers from the whole range of `dtype`.
    fn words(&self, name: &str, dtype: DType) -> Expr {
        self.g.sample(name, [5, self.size_or(9)], Fill::indices(1 << 32).dtype(dtype))
    }

    fn ids(&self, shape: impl AsRef<[usize]>, bound: usize) -> Expr {
        self.g.sample("ids", shape, Fill::indices(bound))
    }

    /// The number of keys in attention.
    fn keys(&self) -> usize {
        self.size_or(19)
    }

    /// Grouped-query attention: four heads of 12 queries share two heads of keys and values.
    fn attend(&self, options: Attention) -> Expr {
        let [k, v] = ["k", "v"].map(|name| self.weight(name, [2, 2, self.keys(), 8]));
        self.weight("q", [2, 4, 12, 8]).attention(k, v, options)
    }

    fn mask(&self, name: &str) -> Expr {
        self.g.sample(name, [24, self.n()], Fill::mask(0.5))
    }
}

/// The name of an operation, and the function that builds its graph.
pub type CatalogueEntry = (&'static str, fn(&CatalogueInputs<'_>) -> Expr);

pub const OPERATIONS: &[CatalogueEntry] = &[
    ("neg", |d| -d.x()),
    ("abs", |d| d.x().abs()),
    ("sqr", |d| d.x().sqr()),
    ("sqrt", |d| d.positive().sqrt()),
    ("rsqrt", |d| d.positive().rsqrt()),
    ("recip", |d| d.positive().recip()),
    ("exp", |d| d.x().exp()),
    ("log", |d| d.positive().log()),
    ("sin", |d| d.x().sin()),
    ("cos", |d| d.x().cos()),
    ("tanh", |d| d.x().tanh()),
    ("erf", |d| d.x().erf()),
    ("sigmoid", |d| d.x().sigmoid()),
    ("relu", |d| d.x().relu()),
    ("silu", |d| d.x().silu()),
    ("gelu", |d| d.x().gelu()),
    ("gelu_tanh", |d| d.x().gelu_tanh()),
    ("floor", |d| d.x().floor()),
    ("ceil", |d| d.x().ceil()),
    ("round", |d| d.x().round()),
    ("add", |d| d.x() + d.y()),
    ("sub", |d| d.x() - d.y()),
    ("mul", |d| d.x() * d.y()),
    ("div", |d| d.y() / d.positive()),
    ("scalar_mul", |d| d.x() * 0.1),
    ("scalar_sub", |d| 1.0 - d.x()),
    ("scalar_div", |d| 3.0 / d.positive()),
    ("maximum", |d| d.x().maximum(d.y())),
    ("minimum", |d| d.x().minimum(d.y())),
    ("clamp", |d| d.x().clamp(-1.0, 0.3)),
    ("powf", |d| d.positive().powf(d.y())),
    ("scalar_powf", |d| d.positive().powf(-0.25)),
    ("eq", |d| d.x().eq(d.y())),
    ("ne", |d| d.x().ne(d.y())),
    ("lt", |d| d.x().lt(d.y())),
    ("le", |d| d.x().le(0.5)),
    ("gt", |d| d.x().gt(d.y())),
    ("ge", |d| d.x().ge(d.y())),
    ("where_cond", |d| d.mask("mask").where_cond(d.x(), -1.5)),
    ("to_f16", |d| d.x().to_dtype(DType::F16)),
    ("to_bf16", |d| d.x().to_dtype(DType::BF16)),
    ("to_f32", |d| d.x().to_dtype(DType::F32)),
    ("to_f64", |d| d.x().to_dtype(DType::F64)),
    ("to_bool", |d| d.x().to_dtype(DType::Bool)),
    ("to_i64", |d| d.weight("w", [d.size_or(99)]).to_dtype(DType::I64)),
    ("index_select", |d| d.x().index_select(d.integers("ids"), 0)),
    ("sum", |d| d.x().sum(-1)),
    ("mean", |d| d.x().mean(0)),
    ("max", |d| d.x().max(-1)),
    ("min", |d| d.x().min_keepdim(-1)),
    ("argmax", |d| d.x().argmax(-1)),
    ("var", |d| d.x().var(-1, 1)),
    ("population_var", |d| d.x().var_keepdim(-1, 0)),
    ("cumsum", |d| d.x().cumsum(-1)),
    ("softmax", |d| d.x().softmax(-1)),
    ("inner_softmax", |d| d.x().softmax(0)),
    ("log_softmax", |d| d.x().log_softmax(-1)),
    ("layer_norm", |d| d.x().layer_norm(d.weight("w", [d.n()]), d.weight("b", [d.n()]), 1e-5)),
    ("plain_layer_norm", |d| d.x().layer_norm(None, None, 1e-5)),
    ("rms_norm", |d| d.x().rms_norm(d.weight("w", [d.n()]), 1e-5)),
    ("matmul", |d| d.x().matmul(d.weight("w", [d.n(), d.second_size_or(9)]))),
    ("batched_matmul", |d| {
        d.x().reshape([2, 1, 12, d.n()]).matmul(d.weight("w", [3, d.n(), d.second_size_or(9)]))
    }),
    ("conv2d", |d| {
        d.image().conv2d(d.weight("w", [5, 4, 3, 3]), d.weight("b", [5]), Conv::new().padding(1))
    }),
    ("grouped_conv2d", |d| {
        let options = Conv::new().stride(2).padding([1, 2]).dilation(2).groups(2);
        d.image().conv2d(d.weight("w", [6, 2, 2, 3]), None, options)
    }),
    ("max_pool2d", |d| d.image().max_pool2d(Pool::new(3).stride(2).padding(1))),
    ("avg_pool2d", |d| d.x().avg_pool2d(Pool::new([2, 3]).padding([0, 1]))),
    ("permute", |d| d.image().permute([2, 0, 3, 1]).flatten(1)),
    ("broadcast_as", |d| d.y().broadcast_as([2, 16, d.size_or(3), 1])),
    ("narrow", |d| d.x().narrow(1, (d.n() - 1) / 2, d.n() / 2 + 1)),
    ("pad", |d| d.image().pad(1, 2, 1, 0.5)),
    ("cat", |d| Expr::cat(&[d.x(), d.weight("w", [24, 3])], 1)),
    ("integer_arithmetic", |d| (d.integers("a") * d.integers("b") - 7.0).maximum(40.0)),
    ("integer_sums", |d| d.integers("a").cumsum(1).sum(0)),
    ("integer_to_float", |d| d.integers("a") / 4.0),
    ("mask_logic", |d| (d.mask("a") * d.mask("b") + d.mask("c")).sum(1)),
    ("to_i8", |d| (d.weight("w", [d.size_or(99)]) * 20.0).to_dtype(DType::I8)),
    ("to_f8e4m3", |d| (d.x() * 5.0).to_dtype(DType::F8E4M3).to_dtype(DType::F32)),
    ("to_f8e5m2", |d| d.x().to_dtype(DType::F8E5M2).to_dtype(DType::F32)),
    ("wrapping_bytes", |d| d.words("a", DType::U8) * d.words("b", DType::U8) - 200),
    ("wrapping_words", |d| d.words("a", DType::I32) * d.words("b", DType::I32) + 7),
    ("bit_logic", |d| {
        d.words("a", DType::I32) & d.words("b", DType::I32) ^ d.words("c", DType::I32) | 5
    }),
    ("shl", |d| d.words("a", DType::I32) << (d.integers("b") * 2 - 4).to_dtype(DType::I32)),
    ("shr", |d| d.words("a", DType::I8) >> (d.integers("b") - 4).to_dtype(DType::I8)),
    ("arange", |d| d.x() + d.g.arange(d.n())),
    ("gather", |d| d.x().gather(d.ids([20, 55], d.n()), 1)),
    ("scatter", |d| {
        let ids = (d.g.arange(7) * 3).unsqueeze(1) + d.ids([7, d.n()], 3);
        d.x().scatter(ids, d.weight("src", [7, d.n()]), 0)
    }),
    ("scatter_add", |d| d.x().scatter_add(d.ids([24, 70], d.n()), d.weight("src", [24, 70]), 1)),
    ("index_add", |d| d.x().index_add(d.ids([50], 24), d.weight("src", [50, d.n()]), 0)),
    ("tril", |d| d.x().tril(3)),
    ("triu", |d| d.image().triu(-1)),
    ("topk", |d| d.x().topk(d.n().min(5), -1).0),
    ("topk_ids", |d| d.x().topk(5, 0).1),
    ("sort", |d| d.x().sort(0).0),
    ("sort_ids", |d| d.x().sort(-1).1),
    ("logsumexp", |d| d.x().logsumexp(-1)),
    ("cross_entropy", |d| {
        d.x().cross_entropy(d.g.sample("ids", [24], Fill::indices(d.n()).set([20], -100.0)))
    }),
    ("soft_cross_entropy", |d| d.x().cross_entropy(d.weight("p", [24, d.n()]).softmax(-1))),
    ("group_norm", |d| d.image().group_norm(2, d.weight("w", [4]), d.weight("b", [4]), 1e-5)),
    ("conv1d", |d| {
        d.x().conv1d(d.weight("w", [6, 8, 4]), d.weight("b", [6]), Conv::new().padding(3).groups(3))
    }),
    ("attention", |d| d.attend(Attention::new())),
    ("causal_attention", |d| d.attend(Attention::new().causal().scale(0.5))),
    ("windowed_attention", |d| d.attend(Attention::new().causal().first_position(7).window(5))),
    ("masked_attention", |d| {
        d.attend(Attention::new().mask(d.g.sample("mask", [12, d.keys()], Fill::mask(0.1))))
    }),
    ("biased_attention", |d| {
        d.attend(Attention::new().causal().mask(d.weight("bias", [4, 1, d.keys()])))
    }),
    ("capped_attention", |d| d.attend(Attention::new().softcap(2.0))),
    ("dequantize", |d| {
        d.words("a", DType::I32).unpack(4, 0).dequantize(d.weight("scale", [4, d.size_or(9)]), 8)
    }),
    ("quantize", |d| {
        let w = d.weight("w", [24, d.n()]);
        w.quantize(d.float("scale", &[24, 1], Fill::uniform(0.01, 0.1)), 3, DType::I8)
    }),
    ("fake_quant", |d| d.weight("w", [d.size_or(3), 64]).fake_quant(Quant::Q8_0)),
    ("quantized", |d| d.g.quantized("w", [d.size_or(3), 256], Quant::Q4_K)),
];

pub fn case((_, graph): &CatalogueEntry, dtype: DType, has_special_values: bool) -> Case {
    Case::with_seed(dtype, 0, |g| {
        graph(&CatalogueInputs::new(g).with_special_values(has_special_values))
    })
}

/// True if an operation's result is a float that is computed from float operands.
pub fn has_gradient(operation: &CatalogueEntry) -> bool {
    let case = case(operation, DType::F32, false);
    let result = &case.program().nodes()[case.program().outputs()[0]];
    result.dtype().is_float() && !["integer_to_float", "quantized"].contains(&operation.0)
}

/// Builds an operation with each float operand moved by `shift` in a random direction, for checking
/// its gradient by finite differences. Returns the result, and each float operand with its
/// direction.
pub fn moved((_, graph): &CatalogueEntry, g: &Graph, shift: f64) -> (Expr, Vec<[Expr; 2]>) {
    let data = CatalogueInputs { shift, ..CatalogueInputs::new(g) };
    (graph(&data), data.operands.take())
}

/// Builds the backward pass of an operation, and returns the gradient of each float operand.
pub fn backward((_, graph): &CatalogueEntry, g: &Graph) -> Vec<Expr> {
    let data = CatalogueInputs::new(g);
    data.gradients(graph(&data))
}

pub fn gradients(operation: &CatalogueEntry, dtype: DType) -> Case {
    Case::with_seed(dtype, 0, |g| backward(operation, g))
}
