//! Faults that appear only at some sizes: next to a multiple of a vector or tile width, or in a
//! batch of more than one item.

use crate::{by_row, exhibit, of_rows};
use tensor_parity::prelude::*;

exhibit! {
    /// The loop takes eight elements at a time and drops the remainder.
    dropped_remainder() kernels fails with wrong, saying ["case n = 9,", "passes at n = 8, 16, 24, 32", "the last term of each sum left out"];
    graph(g: &Graph, #[dim(8..=64)] n: usize) { g.randn("x", [4, n]).sum(-1) }
    kernel(inputs) -> HostTensor {
        of_rows(inputs, |row| {
            let vectors = row.chunks_exact(8);
            let rest = if FAULTY { &[] } else { vectors.remainder() };
            vectors.flatten().chain(rest).sum()
        })
    }
}

exhibit! {
    /// The last vector is moved back to stay inside the row, and so scales some elements twice.
    overlapping_tail() kernels fails with wrong, saying ["case n = 17,"];
    graph(g: &Graph, #[dim(16..=130)] n: usize) { g.randn("x", [3, n]) * 3.0 }
    kernel(inputs) -> HostTensor {
        by_row(inputs, |row| {
            for start in (0..row.len()).step_by(16) {
                let end = row.len().min(start + 16);
                row[if FAULTY { end - 16 } else { start }..end].iter_mut().for_each(|x| *x *= 3.0);
            }
        })
    }
}

exhibit! {
    /// The mean is taken over the padded length.
    padded_count() kernels fails with wrong, saying ["case n = 33,", "a constant factor of 0.515"];
    graph(g: &Graph, #[dim(32..=100)] n: usize) { g.randn("x", [8, n]).mean(-1) }
    kernel(inputs) -> HostTensor {
        of_rows(inputs, |row| row.iter().sum::<f32>() / if FAULTY { row.len().next_multiple_of(32) } else { row.len() } as f32)
    }
}

exhibit! {
    /// Each tile along `k` restarts the sums from zero instead of adding to them.
    restarted_tile() kernels fails with wrong, saying ["case m = 1, k = 65, n = 1,"];
    graph(g: &Graph, #[dim(1..=33)] m: usize, #[dim(1..=257)] k: usize, #[dim(1..=33)] n: usize) {
        g.randn("a", [m, k]).matmul(g.randn("b", [k, n]))
    }
    kernel(inputs) -> Output<f32> {
        let (a, b, mut c) = (inputs.slice::<f32>("a"), inputs.slice::<f32>("b"), inputs.output(0));
        let (k, n) = (inputs["b"].shape()[0], inputs["b"].shape()[1]);
        for (at, c) in c.iter_mut().enumerate() {
            for tile in (0..k).step_by(64) {
                let start = if FAULTY || tile == 0 { 0.0 } else { *c };
                *c = (tile..k.min(tile + 64)).fold(start, |sum, i| sum + a[at / n * k + i] * b[i * n + at % n]);
            }
        }
        c
    }
}

exhibit! {
    /// Every sample gets the first one's scale, which a batch of one cannot show.
    first_samples_scale() kernels fails with wrong, saying ["case batch = 2,", "passes at batch = 1", "one batch item, 1"];
    graph(g: &Graph, #[dim(1..=4)] batch: usize) { g.randn("x", [batch, 3, 8]) * g.randn("scale", [batch, 1, 1]) }
    kernel(inputs) -> Output<f32> {
        let (x, scale, mut y) = (inputs.slice::<f32>("x"), inputs.slice::<f32>("scale"), inputs.output(0));
        (0..x.len()).for_each(|i| y[i] = x[i] * scale[if FAULTY { 0 } else { i / 24 }]);
        y
    }
}

exhibit! {
    /// The order of summation depends on the row's position in the batch.
    order_by_position(batch_invariant(x)) kernels fails with batch, saying ["as sample 0 and as sample 3"];
    graph(g: &Graph) { g.randn("x", [4, 300]).sum(-1) }
    kernel(inputs) -> HostTensor {
        let rows = std::cell::Cell::new(0);
        of_rows(inputs, |row| if rows.replace(rows.get() + 1) == 3 && FAULTY { row.iter().rev().sum() } else { row.iter().sum() })
    }
}

exhibit! {
    /// A batch of one uses a split sum, as libraries do to fill a GPU.
    split_when_alone(batch_size_invariant(x)) kernels fails with batch, saying ["in a batch of 4 and alone"];
    graph(g: &Graph) { g.randn("x", [4, 300]).sum(-1) }
    kernel(inputs) -> HostTensor {
        let piece = if FAULTY && inputs["x"].shape()[0] == 1 { 10 } else { 300 };
        of_rows(inputs, |row| row.chunks(piece).map(|piece| piece.iter().sum::<f32>()).sum())
    }
}
