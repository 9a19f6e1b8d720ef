//! Reductions and prefix sums along an axis.

use tensor_parity::prelude::*;

#[parity_test(dtypes(f16, bf16, f32, f64), stress, layouts)]
fn along_an_axis(g: &Graph, #[values(0, 1, -1)] axis: isize) -> Vec<Expr> {
    let x = g.randn("x", [3, 10, 45]);
    vec![
        x.sum(axis),
        x.mean_keepdim(axis),
        x.max(axis),
        x.min_keepdim(axis),
        x.argmax(axis),
        x.cumsum(axis),
    ]
}

#[parity_test(dtypes(f16, bf16, f32, f64), stress, layouts)]
fn variance(g: &Graph) -> (Expr, Expr) {
    let x = g.randn("x", [9, 70]);
    (x.var(-1, 1), x.var_keepdim(0, 0))
}

#[parity_test(dtypes(f16, f32), stress)]
fn long_lines(g: &Graph, #[values(4099, 40_000)] n: usize) -> (Expr, Expr, Expr) {
    let x = g.sample("x", [3, n], Fill::normal(0.5, 0.3));
    (x.mean(-1), x.max(-1), x.softmax(-1))
}

#[parity_test(dtypes(bf16, f32), stress)]
fn with_work_on_both_sides(g: &Graph) -> Expr {
    let (x, y) = (g.randn("x", [6, 100]), g.randn("y", [6, 100]));
    ((x - y).sqr().mean(-1) + 0.5).sqrt() * g.randn("scale", [6])
}

#[parity_test(dtypes(bf16, f32))]
fn sizes(g: &Graph, #[dim(1..=129)] n: usize) -> Vec<Expr> {
    let x = g.sample("x", [9, n], Fill::normal(1.0, 1.0));
    vec![
        x.sum(-1),
        x.max(-1) - x.min(-1),
        x.argmax(-1),
        x.var(-1, 0),
        x.cumsum(-1),
        x.transpose(0, 1).mean(0),
    ]
}

#[parity_test]
fn over_nothing(g: &Graph) -> Vec<Expr> {
    let (empty, x) = (g.randn("empty", [3, 0]), g.randn("x", [3]));
    vec![
        empty.sum(1) + x,
        Expr::cat(&[empty.mean(1), x], 0),
        empty.sum(0),
        empty.softmax(1),
        empty.cumsum(1),
    ]
}

/// The generated C keeps a slice along the axis on the stack while it loads partial vectors. gcc
/// miscompiles this if it may give both the same stack slot.
#[parity_test(dtypes(f32, f64))]
fn kept_lines_beside_partial_loads(g: &Graph, #[values(5, 9)] rows: usize) -> Expr {
    let x = g.sample("x", [8, rows, 3], Fill::normal(0.0, 1.0).set([0, rows - 1, 1], 9.0));
    (x + g.randn("bias", [rows, 1])).argmax(0)
}
