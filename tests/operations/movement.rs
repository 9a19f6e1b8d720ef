//! Operations that only move elements: views, padding, `cat` and `index_select`.

use tensor_parity::prelude::*;

#[parity_test(dtypes(f16, bf16, f32, f64), stress, layouts, ulp = 0, signed_zero)]
fn views(g: &Graph) -> Vec<Expr> {
    let x = g.randn("x", [4, 6, 20]);
    vec![
        x,
        x.flatten(1),
        x.transpose(0, 2),
        x.permute([1, 2, 0]).reshape([8, 60]).narrow(1, 7, 33),
        x.narrow(1, 2, 1).squeeze(1).unsqueeze(0).broadcast_as([3, 4, 20]),
        x.pad(-1, 3, 14, -1.0).pad(0, 1, 0, 0.0),
        Expr::cat(&[x, x.narrow(2, 1, 0), -x.narrow(2, 5, 9), x], 2),
        Expr::cat(&[x, x.abs()], 0).transpose(1, 2),
    ]
}

#[parity_test(dtypes(f16, bf16, f32, f64), stress, layouts)]
fn index_select(g: &Graph) -> Vec<Expr> {
    let (table, ids) = (g.randn("table", [11, 24]), g.sample("ids", [2, 7], Fill::indices(11)));
    vec![
        table.index_select(ids, 0),
        table.tanh().index_select(ids, 1),
        table.index_select((table * 0.3).argmax(0), 0),
    ]
}

#[parity_test(dtypes(bf16, f32))]
fn sizes(g: &Graph, #[dim(0..=33)] n: usize) -> Vec<Expr> {
    let (x, ids) = (g.randn("x", [5, n]), g.sample("ids", [n], Fill::indices(5)));
    vec![
        x.transpose(0, 1),
        Expr::cat(&[x, -x], 1),
        x.pad(1, 2, 1, 0.5),
        x.narrow(1, n / 2, n - n / 2),
        x.index_select(ids, 0),
        x.unsqueeze(1).broadcast_as([5, 2, n]).permute([1, 0, 2]).flatten(1),
    ]
}
