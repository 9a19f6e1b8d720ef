//! Faults that leave memory unwritten, read uninitialised memory, or give another result on each
//! run.

use crate::{exhibit, of_rows};
use std::sync::atomic::{AtomicUsize, Ordering};
use tensor_parity::prelude::*;

exhibit! {
    /// Only positive results are stored, on the assumption that the buffer starts as zeros.
    counts_on_zeros() kernels fails with memory, saying ["never written"];
    graph(g: &Graph) { g.randn("x", [4, 16]).relu() }
    kernel(inputs) -> Output<f32> {
        let mut y = inputs.output(0);
        y.iter_mut().zip(inputs.slice::<f32>("x")).filter(|pair| !FAULTY || *pair.1 > 0.0).for_each(|(y, x)| *y = x.max(0.0));
        y
    }
}

exhibit! {
    /// Lanes beyond the row are multiplied by zero instead of skipped, but unused memory may hold
    /// NaN.
    masks_by_multiplying(layouts(sliced)) kernels fails with nonfinite, saying ["layout `sliced`"];
    graph(g: &Graph) { g.randn("x", [4, 13]).sum(-1) }
    kernel(inputs) -> Output<f32> {
        let (x, mut y) = (&inputs["x"], inputs.output(0));
        for (row, y) in y.iter_mut().enumerate() {
            let lanes = x.storage::<f32>()[x.offset() + row * x.strides()[0]..].iter().take(if FAULTY { 16 } else { 13 });
            *y = lanes.enumerate().map(|(lane, x)| x * f32::from(lane < 13)).sum();
        }
        y
    }
}

exhibit! {
    /// The partial sums are added in the order in which they happen to finish.
    order_of_arrival() kernels fails with unrepeatable, saying ["a second run"];
    graph(g: &Graph) { g.randn("x", [16, 256]).sum(-1) }
    kernel(inputs) -> HostTensor {
        static CALLS: AtomicUsize = AtomicUsize::new(0);
        let first = if FAULTY { CALLS.fetch_add(1, Ordering::Relaxed) } else { 0 };
        of_rows(inputs, |row| (0..8).map(|piece| row[(first + piece) % 8 * 32..][..32].iter().sum::<f32>()).sum())
    }
}
