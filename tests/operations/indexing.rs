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

/// The lengths lie around the ends of the runs that the fused variants merge.
#[parity_test(dtypes(f16, f64))]
fn merged_runs(g: &Graph, #[values(2, 32, 33, 96, 129, 2100)] n: usize) -> Vec<Expr> {
    let x = g.randn("x", [2, n]);
    let results = [x.sort(-1), x.topk(n.div_ceil(3), -1), x.transpose(0, 1).topk(1, 0)];
    results.into_iter().flat_map(<[_; 2]>::from).collect()
}

#[parity_test]
fn the_top_of_a_vocabulary(g: &Graph) -> (Expr, Expr) {
    g.randn("logits", [1, 128_000]).softmax(-1).topk(50, -1)
}

/// The fused variants divide these results into several tiles of rows and of columns.
#[parity_test(dtypes(bf16, f32))]
fn large_scatters(g: &Graph, #[values(1, 2, 130)] count: usize) -> Vec<Expr> {
    let (line, table) = (g.randn("line", [2, 2500]), g.randn("table", [70, 300]));
    let ids = g.sample("ids", [2, count], Fill::indices(2500).set([1, 0], 2499.0));
    let (src, rows) = (g.randn("src", [2, count]), g.sample("rows", [count], Fill::indices(70)));
    let embedded = table.index_select(rows, 0);
    vec![
        line.scatter(ids, src, 1),
        line.scatter_add(ids, src, 1),
        line.gt(0).scatter(ids, 1, 1),
        embedded.grads(&[table], g.randn("dy", [count, 300]))[0],
    ]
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
