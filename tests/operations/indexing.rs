//! Gathers, scatters and sorts, and also losses, group norm and `conv1d`.

use tensor_parity::prelude::*;

#[parity_test(dtypes(bf16, f32, f64), stress, layouts)]
fn reading_and_writing(g: &Graph) -> Vec<Expr> {
    let (x, src) = (g.randn("x", [6, 21]), g.randn("src", [9, 21]));
    let ids = g.sample("ids", [9, 21], Fill::indices(6).dtype(DType::I32));
    let rows = g.sample("rows", [9], Fill::indices(6));
    let corner = ids.narrow(1, 0, 4);
    let written = [
        x.scatter(ids, src, 0),
        x.scatter(corner, 1.5, 0),
        x.scatter_add(ids, src, 0),
        x.index_add(rows, src, 0),
    ];
    [&written[..], &[x.gather(ids, 0), src.exp().gather(corner, -1), x.tril(1), x.gt(0).triu(-2)]]
        .concat()
}

#[parity_test(dtypes(bf16, f32, f64), stress, layouts, batch_invariant(x), batch_size_invariant(x))]
fn sorting(g: &Graph) -> Vec<Expr> {
    let x = g.randn("x", [3, 5, 37]);
    let ((top, ids), (sorted, order)) = ((x * 0.3).topk(4, -1), x.sort(1));
    vec![top, ids.to_dtype(DType::I32), sorted, order, x.gather(ids, -1).softmax(-1)]
}

#[parity_test(dtypes(bf16, f32))]
fn unsorted(g: &Graph) -> (Expr, Expr) {
    (g.randn("x", [3, 37]) * 0.3).topk_unsorted(4, -1)
}

#[parity_test(dtypes(f16, f32), stress, layouts)]
fn losses_and_groups(g: &Graph) -> Vec<Expr> {
    let x = g.sample("x", [3, 6, 35], Fill::normal(0.0, 3.0));
    let targets = g.sample("targets", [3, 6], Fill::indices(35).set([1, 2], -100.0));
    let (w, b) = (g.randn("w", [6]), g.randn("b", [6]));
    let convolved = x.conv1d(g.randn("filter", [6, 1, 4]), b, Conv::new().padding(3).groups(6));
    vec![
        x.logsumexp(-1),
        x.logsumexp(0),
        x.cross_entropy(targets),
        x.group_norm(2, w, b, 1e-5),
        convolved,
    ]
}

#[parity_test(allow_inconclusive)]
fn nothing_to_index(g: &Graph) -> Vec<Expr> {
    let (x, none) = (g.randn("x", [3, 4]), g.sample("none", [0, 4], Fill::indices(3)));
    let empty = g.randn("empty", [0, 4]);
    vec![
        x.scatter(none, empty, 0),
        x.scatter_add(none, empty, 0),
        x.topk(0, 1).1,
        empty.logsumexp(0),
        g.arange(0),
    ]
}
