//! Faults in a prologue or an epilogue that is fused with a reduction or a matmul.

use crate::{by_row, exhibit, larger, of_rows};
use tensor_parity::prelude::*;

exhibit! {
    /// The bias is added in each half of a split sum.
    bias_per_split() kernels fails with wrong, saying ["a constant offset"];
    graph(g: &Graph) { g.randn("x", [16, 64]).matmul(g.randn("w", [64])) + g.randn("bias", []) }
    kernel(inputs) -> HostTensor {
        let (w, bias) = (inputs.slice::<f32>("w"), inputs.slice::<f32>("bias")[0]);
        of_rows(inputs, |row| {
            let half = |from: usize, start: f32| (from..from + 32).fold(start, |sum, i| sum + row[i] * w[i]);
            half(0, bias) + half(32, if FAULTY { bias } else { 0.0 })
        })
    }
}

exhibit! {
    /// The padding lanes are zero before `exp`, so each adds 1 to the sum.
    prologue_on_padding() kernels fails with wrong, saying ["case n = 9,", "a constant offset of 7"];
    graph(g: &Graph, #[dim(8..=40)] n: usize) { g.randn("x", [6, n]).exp().sum(-1) }
    kernel(inputs) -> HostTensor {
        let padding = if FAULTY { 0.0 } else { f32::NEG_INFINITY };
        of_rows(inputs, |row| (0..row.len().next_multiple_of(8)).map(|i| row.get(i).unwrap_or(&padding).exp()).sum())
    }
}

exhibit! {
    /// A negative scale is applied after the maximum instead of before it.
    hoisted_scale() kernels fails with wrong, saying ["most elements"];
    graph(g: &Graph) { (g.randn("x", [8, 20]) * -2.0).max(-1) }
    kernel(inputs) -> HostTensor {
        let (before, after) = if FAULTY { (1.0, -2.0) } else { (-2.0, 1.0) };
        of_rows(inputs, |row| row.iter().map(|x| x * before).fold(f32::NEG_INFINITY, larger) * after)
    }
}

exhibit! {
    /// The residual is read after the norm has overwritten it.
    overwritten_residual() kernels fails with wrong, saying ["further from exact"];
    graph(g: &Graph) {
        let x = g.sample("x", [4, 32], Fill::normal(0.0, 2.0));
        x + x.rms_norm(None, 0.0)
    }
    kernel(inputs) -> HostTensor {
        by_row(inputs, |row| {
            let root = (row.iter().map(|x| x * x).sum::<f32>() / 32.0).sqrt();
            row.iter_mut().for_each(|x| *x = *x / root + if FAULTY { *x / root } else { *x });
        })
    }
}
