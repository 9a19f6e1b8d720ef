//! Faults in reading strided inputs.

use crate::exhibit;
use tensor_parity::prelude::*;

/// Twice the matrix `x`, read with the strides and offset that `believed` makes of the true ones.
fn doubled(inputs: &Inputs, believed: impl Fn([usize; 3]) -> [usize; 3]) -> Output<f32> {
    let (x, mut y) = (&inputs["x"], inputs.output(0));
    let [down, across, offset] = believed([x.strides()[0], x.strides()[1], x.offset()]);
    for (at, y) in y.iter_mut().enumerate() {
        *y = 2.0 * x.storage::<f32>()[offset + at / 12 * down + at % 12 * across];
    }
    y
}

exhibit! {
    /// A tensor without gaps is taken to be row-major.
    dense_means_row_major(layouts) kernels fails with wrong, saying ["layout `transposed`"];
    graph(g: &Graph) { g.randn("x", [5, 12]) * 2.0 }
    kernel(inputs) -> Output<f32> {
        doubled(inputs, |layout| if FAULTY && inputs["x"].storage::<f32>().len() == 60 { [12, 1, 0] } else { layout })
    }
}

exhibit! {
    /// The offset is ignored, and the NaN in unused memory comes through.
    ignored_offset(layouts) kernels fails with nonfinite, saying ["layout `sliced`"];
    graph(g: &Graph) { g.randn("x", [5, 12]) * 2.0 }
    kernel(inputs) -> Output<f32> { doubled(inputs, |[down, across, offset]| [down, across, if FAULTY { 0 } else { offset }]) }
}

exhibit! {
    /// A stride of 0 is taken for "not given".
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
