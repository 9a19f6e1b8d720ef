//! The rules of matrix products, convolutions and pools are tight.

use crate::algorithms::*;
use crate::*;
use tensor_parity::prelude::*;

/// The rows of each operand of a product.
const ROWS: usize = 12;
/// The height and width of an image, and of a window on it.
const SIDE: usize = 10;
const WINDOW: usize = 3;

/// Terms that cancel, and terms that do not.
fn fills() -> [Fill; 2] {
    [Fill::normal(0.0, 1.0), Fill::uniform(0.0, 1.0)]
}

/// A product of rows with rows, in each order of summation and with fused multiply-adds.
fn in_each_order(case: &Case, left: &[f32], right: &[f32], width: usize) -> Vec<Outputs> {
    let summed = |sum: Sum| row_by_row(left, right, width, |a, b| sum(&products(a, b)));
    let all = SUMS.map(summed).into_iter().chain([row_by_row(left, right, width, dot)]);
    all.map(|values| output(case, values)).collect()
}

/// What each window covers of some images, one window after the other.
fn patches(images: &[f32]) -> Vec<f32> {
    let square = |side: usize| (0..side * side).map(move |at| at / side * SIDE + at % side);
    let patch = |corner: usize| {
        let of_image = move |image| square(WINDOW).map(move |at| image + corner + at);
        (0..images.len()).step_by(SIDE * SIDE).flat_map(of_image)
    };
    square(SIDE - WINDOW + 1).flat_map(patch).map(|at| images[at]).collect()
}

#[test]
fn matmul_is_tight() {
    for dtype in DTYPES {
        for (fill, width) in fills().into_iter().flat_map(|x| [(x.clone(), 5), (x, 400)]) {
            let case = case(dtype, |g| {
                let [a, b] = ["a", "b"].map(|name| g.sample(name, [ROWS, width], fill.clone()));
                a.matmul(b.transpose(0, 1))
            });
            let sound = in_each_order(&case, &input(&case, "a"), &input(&case, "b"), width);
            assert_tight(&case, sound);
        }
    }
}

#[test]
fn conv2d_is_tight() {
    const CHANNELS: usize = 8;
    for dtype in DTYPES {
        for fill in fills() {
            let case = case(dtype, |g| {
                let weight = g.sample("weight", [4, CHANNELS, WINDOW, WINDOW], fill.clone());
                g.sample("x", [1, CHANNELS, SIDE, SIDE], fill).conv2d(weight, None, Conv::new())
            });
            let (weight, patches) = (input(&case, "weight"), patches(&input(&case, "x")));
            let width = CHANNELS * WINDOW * WINDOW;
            assert_tight(&case, in_each_order(&case, &weight, &patches, width));
        }
    }
}

#[test]
fn avg_pool2d_is_tight() {
    const AREA: usize = WINDOW * WINDOW;
    for dtype in DTYPES {
        for fill in fills() {
            let case = case(dtype, |g| {
                g.sample("x", [1, 6, SIDE, SIDE], fill).avg_pool2d(Pool::new(WINDOW).stride(1))
            });
            let patches: Vec<f32> =
                input(&case, "x").chunks(SIDE * SIDE).flat_map(patches).collect();
            let mut sound = in_each_order(&case, &[1.0 / AREA as f32; AREA], &patches, AREA);
            sound.push(output(&case, patches.chunks(AREA).map(|x| forward(x) / AREA as f32)));
            assert_tight(&case, sound);
        }
    }
}

#[test]
fn operands_that_are_padded_alike_give_equal_terms() {
    for pad in [0.3, 0.53, 0.7, 0.9] {
        let case = case(DType::F32, |g| {
            let padded = |name| g.randn(name, [ROWS, 768]).abs().pad(-1, 0, 256, pad);
            padded("a").matmul(padded("b").transpose(0, 1))
        });
        assert_verdict(&case, case.eager(), Verdict::Pass);
    }
}
