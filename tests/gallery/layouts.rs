//! Faults in reading strided inputs.

use crate::exhibit;
use tensor_parity::prelude::*;

/// Doubles the matrix `x`. `believed` maps its true `[row stride, column stride, offset]` to the
/// layout that the kernel reads it with.
fn doubled(inputs: &Inputs, believed: impl Fn([usize; 3]) -> [usize; 3]) -> Output<f32> {
    let (x, mut y) = (&inputs["x"], inputs.output(0));
    let [down, across, offset] = believed([x.strides()[0], x.strides()[1], x.offset()]);
    for (at, y) in y.iter_mut().enumerate() {
        *y = 2.0 * x.storage::<f32>()[offset + at / 12 * down + at % 12 * across];
    }
    y
}

exhibit! {
    /// The kernel assumes that a tensor without gaps is row-major.
    dense_means_row_major(layouts) kernels fails with wrong, saying ["layout `transposed`"];
    graph(g: &Graph) { g.randn("x", [5, 12]) * 2.0 }
    kernel(inputs) -> Output<f32> {
        doubled(inputs, |layout| if FAULTY && inputs["x"].storage::<f32>().len() == 60 { [12, 1, 0] } else { layout })
    }
}

exhibit! {
    /// The offset is ignored, so the kernel reads the NaN that fills unused memory.
    ignored_offset(layouts) kernels fails with nonfinite, saying ["layout `sliced`"];
    graph(g: &Graph) { g.randn("x", [5, 12]) * 2.0 }
    kernel(inputs) -> Output<f32> { doubled(inputs, |[down, across, offset]| [down, across, if FAULTY { 0 } else { offset }]) }
}

exhibit! {
    /// A stride of 0 is mistaken for "not given".
    stride_zero(layouts) kernels fails with wrong, saying ["layout `broadcast`"];
    graph(g: &Graph) { g.randn("x", [5, 12]) * 2.0 }
    kernel(inputs) -> Output<f32> {
        let (x, mut y) = (&inputs["x"], doubled(inputs, |layout| layout));
        if FAULTY && x.strides()[0] == 0 {
            y[12..].fill(0.0);
        }
        y
    }
}
