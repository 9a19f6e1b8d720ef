//! `attention` with masks, shared heads, windows and awkward sizes.

use tensor_parity::prelude::*;

#[parity_test(
    dtypes(f16, bf16, f32, f64),
    stress,
    layouts,
    batch_invariant(q, k, v),
    batch_size_invariant(q, k, v)
)]
fn masks_and_shared_heads(g: &Graph) -> Vec<Expr> {
    let (q, k, v) =
        (g.randn("q", [2, 4, 9, 12]), g.randn("k", [2, 2, 21, 12]), g.randn("v", [2, 2, 21, 5]));
    let options = [
        Attention::new().causal(),
        Attention::new().mask(g.sample("seen", [9, 21], Fill::mask(0.6))).softcap(3.0),
        Attention::new().mask(g.randn("bias", [4, 1, 21])).first_position(12).window(4).scale(0.5),
    ];
    options.map(|options| q.attention(k, v, options)).into()
}

#[parity_test(dtypes(bf16, f32))]
fn sizes(
    g: &Graph,
    #[values([1, 1, 1], [1, 300, 64], [70, 129, 33], [140, 65, 7])] sizes: [usize; 3],
) -> Vec<Expr> {
    let [queries, keys, width] = sizes;
    let q = g.randn("q", [1, queries, 2, width]).transpose(1, 2);
    let [k, v] = ["k", "v"].map(|name| g.randn(name, [1, 1, keys, width]));
    let latest =
        Attention::new().causal().first_position(keys as isize - queries as isize).window(70);
    vec![q.attention(k, v, Attention::new()), (q * 2.0).attention(k, v, latest) + 1.0]
}

#[parity_test(allow_inconclusive)]
fn no_keys(g: &Graph) -> Expr {
    let k = g.randn("k", [1, 1, 0, 4]);
    g.randn("q", [1, 1, 3, 4]).attention(k, k, Attention::new().causal())
}
