//! Elementwise functions, arithmetic, comparisons and conversions.

use tensor_parity::prelude::*;

/// An input of almost only positive values. Its distribution is normal and not uniform, so that
/// `stress` may still make the values huge or negative.
fn positive(g: &Graph, name: &str, shape: [usize; 2]) -> Expr {
    g.sample(name, shape, Fill::normal(2.0, 0.6))
}

#[parity_test(dtypes(f16, bf16, f32, f64), stress, layouts)]
fn exact_functions(g: &Graph) -> Vec<Expr> {
    let x = g.sample("x", [5, 37], Fill::normal(0.0, 3.0));
    vec![-x, x.abs(), x.relu(), x.floor(), x.ceil(), x.round(), x.clamp(-1.0, 0.3), x.maximum(0.1)]
}

#[parity_test(dtypes(f16, bf16, f32, f64), stress, layouts)]
fn activations(g: &Graph) -> Vec<Expr> {
    let x = g.sample("x", [5, 37], Fill::normal(0.0, 3.0));
    vec![x.sin(), x.cos(), x.tanh(), x.erf(), x.sigmoid(), x.silu(), x.gelu(), x.gelu_tanh()]
}

#[parity_test(dtypes(f16, bf16, f32, f64), stress, layouts)]
fn powers(g: &Graph) -> Vec<Expr> {
    let x = positive(g, "x", [5, 37]);
    vec![
        x.sqr(),
        x.sqrt(),
        x.rsqrt(),
        x.recip(),
        x.exp(),
        x.log(),
        x.powf(2.0),
        x.powf(-0.3),
        x.powf(g.randn("y", [37])),
    ]
}

/// Applies each function to an operand that already has a rounding error.
#[parity_test(dtypes(f16, bf16, f32, f64), stress, variants(eager, fused_cpu))]
fn of_a_product(
    g: &Graph,
    #[values(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12)] function: usize,
) -> Expr {
    let functions: [fn(Expr) -> Expr; 13] = [
        Expr::sin,
        Expr::cos,
        Expr::tanh,
        Expr::erf,
        Expr::exp,
        Expr::sigmoid,
        Expr::silu,
        Expr::gelu,
        Expr::round,
        |x| x.abs().sqrt(),
        |x| x.abs().log(),
        Expr::recip,
        |x| x.abs().powf(0.3),
    ];
    functions[function](g.randn("x", [4, 64]) * g.randn("y", [4, 64]))
}

#[parity_test(dtypes(f16, bf16, f32, f64), stress, layouts)]
fn arithmetic(g: &Graph) -> Vec<Expr> {
    let (a, b) = (g.randn("a", [3, 1, 40]), positive(g, "b", [4, 40]));
    vec![
        a + b,
        a - b,
        a * b,
        a / b,
        a.maximum(b),
        a.minimum(b),
        a * 0.1,
        1.0 - a,
        3.0 / b,
        a / 3.0,
        a * b + a,
    ]
}

#[parity_test(dtypes(f16, bf16, f32, f64), stress, layouts)]
fn masks(g: &Graph) -> Vec<Expr> {
    let (a, b) = ((g.randn("a", [6, 19]) * 2.0).round(), g.randn("b", [19]).round());
    let mask = g.sample("mask", [6, 1], Fill::mask(0.5));
    let compared =
        [a.eq(b), a.ne(b), a.lt(b), a.le(0.0), a.gt(b), a.ge(b), mask * a.lt(b), mask + a.lt(b)];
    [
        &compared[..],
        &[mask.where_cond(a, b), a.gt(0.0).where_cond(b, -1.5), mask * a, a.gt(b).sum(-1)],
    ]
    .concat()
}

#[parity_test(dtypes(f16, bf16, f32, f64), stress, layouts)]
fn conversions(g: &Graph) -> Vec<Expr> {
    let (x, ids) = (
        g.sample("x", [4, 21], Fill::normal(0.0, 50.0)),
        g.sample("ids", [21], Fill::indices(5000)),
    );
    let all = [DType::F16, DType::BF16, DType::F32, DType::F64, DType::I64, DType::Bool];
    all.into_iter()
        .flat_map(|dtype| [x.to_dtype(dtype), ids.to_dtype(dtype)])
        .chain([x.to_dtype(DType::BF16) * x])
        .collect()
}

#[parity_test(layouts, signed_zero)]
fn integers(g: &Graph) -> Vec<Expr> {
    let (a, b) =
        (g.sample("a", [7, 9], Fill::indices(1 << 26)), g.sample("b", [9], Fill::indices(3)));
    vec![
        a + b,
        a * b - 7.0,
        a * a,
        (-b).recip(),
        a.maximum(b),
        a.sum(0),
        a.cumsum(1),
        a.argmax(1),
        a / 3.0,
        b.lt(1.5),
    ]
}

#[parity_test(dtypes(bf16, f32))]
fn sizes(g: &Graph, #[dim(0..=65)] n: usize) -> (Expr, Expr, Expr) {
    let (x, y) = (g.randn("x", [3, n]), positive(g, "y", [1, n]));
    let of_x = [
        -x,
        x.abs(),
        x.sqr(),
        x.sin(),
        x.cos(),
        x.tanh(),
        x.erf(),
        x.sigmoid(),
        x.relu(),
        x.silu(),
        x.gelu(),
    ];
    let of_y = [
        y.sqrt(),
        y.rsqrt(),
        y.recip(),
        y.exp(),
        y.log(),
        y.gelu_tanh(),
        y.floor(),
        y.ceil(),
        y.round(),
    ];
    let of_both = [
        x * y,
        x / y,
        x.maximum(y),
        x.minimum(y),
        y.powf(x),
        x.clamp(-1.0, 1.0),
        x.le(y).where_cond(x, y),
    ];
    // Adding all results into one output keeps each size to a few kernels.
    let sum = of_x.into_iter().chain(of_y).chain(of_both).fold(x - y, |sum, term| sum + term);
    (sum, x.gt(y) * x.ne(0.0) + x.eq(y) + x.lt(-1.0) * x.ge(-2.0), x.to_dtype(DType::F16))
}
