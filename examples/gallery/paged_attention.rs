//! One decoding step of attention on a paged KV cache. A block table lists each sequence's pages.

use crate::{add_scaled, dot, floats, like};
use tensor_parity::prelude::*;

const SEQUENCES: usize = 3;
const HEADS: usize = 4;
const WIDTH: usize = 32;
const PAGE: usize = 16;
const PAGES: usize = 5;

#[parity_test(dtypes(bf16, f32), stress, kernels(correct, reads_whole_pages(should_fail = wrong)))]
fn paged_attention(g: &Graph) -> Expr {
    let table = g.sample("table", [SEQUENCES, PAGES], Fill::indices(24).dtype(DType::I32));
    let lengths = g.input("lengths", HostTensor::from_vec(vec![80, 1, 37], [SEQUENCES]));
    let [k, v] = ["k", "v"].map(|name| {
        let cache = g.randn(name, [24, PAGE, WIDTH]);
        cache.index_select(table, 0).reshape([SEQUENCES, 1, PAGES * PAGE, WIDTH])
    });
    let is_filled = g.arange(PAGES * PAGE).lt(lengths.reshape([SEQUENCES, 1, 1, 1]));
    g.randn("q", [SEQUENCES, HEADS, 1, WIDTH]).attention(k, v, Attention::new().mask(is_filled))
}

fn correct(inputs: &Inputs) -> HostTensor {
    run(inputs, false)
}

fn reads_whole_pages(inputs: &Inputs) -> HostTensor {
    run(inputs, true)
}

/// Attention with an online softmax. With `has_bug`, all of a sequence's last page is read, even if
/// the sequence fills only part of it.
fn run(inputs: &Inputs, has_bug: bool) -> HostTensor {
    let [q, k, v] = floats(inputs, ["q", "k", "v"]);
    let (table, lengths) = (inputs.slice::<i32>("table"), inputs.slice::<i32>("lengths"));
    let mut out = vec![0.0; q.len()];
    for (row, (query, out)) in q.chunks(WIDTH).zip(out.chunks_mut(WIDTH)).enumerate() {
        let (sequence, mut max, mut total) = (row / HEADS, f32::MIN, 0.0);
        let length = (lengths[sequence] as usize).next_multiple_of(if has_bug { PAGE } else { 1 });
        for position in 0..length {
            let slot = table[sequence * PAGES + position / PAGE] as usize * PAGE + position % PAGE;
            let logit = dot(query, &k[slot * WIDTH..]) / (WIDTH as f32).sqrt();
            let next = max.max(logit);
            let (shrink, weight) = ((max - next).exp(), (logit - next).exp());
            out.iter_mut().for_each(|x| *x *= shrink);
            add_scaled(out, weight, &v[slot * WIDTH..]);
            (max, total) = (next, total * shrink + weight);
        }
        out.iter_mut().for_each(|x| *x /= total);
    }
    like(&inputs["q"], out)
}
