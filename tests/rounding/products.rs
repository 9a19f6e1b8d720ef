//! The budgets of matrix products, convolutions and pooling are tight: correct kernels pass, and a
//! few times their error fails.

use crate::algorithms::*;
use crate::*;
use tensor_parity::prelude::*;

/// The number of rows in each operand of a product.
const ROWS: usize = 12;
/// The height and width of an image, and of a window on it.
const SIDE: usize = 10;
const WINDOW: usize = 3;

/// Two distributions of inputs: one whose terms cancel, and one whose terms do not.
fn fills() -> [Fill; 2] {
    [Fill::normal(0.0, 1.0), Fill::uniform(0.0, 1.0)]
}

/// The product of `left` and the transpose of `right`, once in each order of summation and once
/// with fused multiply-adds.
fn in_each_order(case: &Case, left: &[f32], right: &[f32], width: usize) -> Vec<Outputs> {
    let summed = |sum: Sum| row_by_row(left, right, width, |a, b| sum(&products(a, b)));
    let all = SUMS.map(summed).into_iter().chain([row_by_row(left, right, width, dot)]);
    all.map(|values| output(case, values)).collect()
}

/// The pixels that each position of the window covers in all `images`, one position after the other
/// (im2col).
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
            let correct = in_each_order(&case, &input(&case, "a"), &input(&case, "b"), width);
            assert_tight(&case, correct);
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
            let mut correct = in_each_order(&case, &[1.0 / AREA as f32; AREA], &patches, AREA);
            correct.push(output(&case, patches.chunks(AREA).map(|x| forward(x) / AREA as f32)));
            assert_tight(&case, correct);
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

mod transforms {
    use super::*;

    const CHANNELS: usize = 16;
    const SIDE: usize = 6;

    /// A convolution of many images, each of which is one tile of Winograd's F(4, 3).
    fn convolution() -> Case {
        case(DType::F32, |g| {
            g.randn("x", [32, CHANNELS, SIDE, SIDE]).conv2d(
                g.randn("w", [1, CHANNELS, 3, 3]),
                None,
                Conv::new(),
            )
        })
    }

    /// The matrix product `m x m^T`, for a square `x`.
    fn transformed<const N: usize>(m: &[[f32; N]], x: &[f32]) -> Vec<f32> {
        let across =
            |x: &[f32]| Vec::from_iter(m.iter().flat_map(|m| x.chunks(N).map(|row| dot(m, row))));
        across(&across(x))
    }

    fn winograd(case: &Case) -> Outputs {
        let image = [
            [4., 0., -5., 0., 1., 0.],
            [0., -4., -4., 1., 1., 0.],
            [0., 4., -4., -1., 1., 0.],
            [0., -2., -1., 2., 1., 0.],
            [0., 2., -1., -2., 1., 0.],
            [0., 4., 0., -5., 0., 1.],
        ];
        let filter = [
            [6., 0., 0.],
            [-4., -4., -4.],
            [-4., 4., -4.],
            [1., 2., 4.],
            [1., -2., 4.],
            [0., 0., 24.],
        ]
        .map(|row: [f32; 3]| row.map(|x| x / 24.0));
        let result = [
            [1., 1., 1., 1., 1., 0.],
            [0., 1., -1., 2., -2., 0.],
            [0., 1., 1., 4., 4., 0.],
            [0., 1., -1., 8., -8., 1.],
        ];
        let w = input(case, "w");
        let of_image = |x: &[f32]| {
            let mut sums = [0.0; SIDE * SIDE];
            for (x, w) in x.chunks(SIDE * SIDE).zip(w.chunks(9)) {
                let pairs = transformed(&image, x).into_iter().zip(transformed(&filter, w));
                sums.iter_mut().zip(pairs).for_each(|(sum, (x, w))| *sum += x * w);
            }
            transformed(&result, &sums)
        };
        output(case, input(case, "x").chunks(CHANNELS * SIDE * SIDE).flat_map(of_image))
    }

    #[test]
    fn winograds_algorithm_passes_with_the_option_that_the_report_names() {
        let (case, rule) = (convolution(), rule!(convolution = winograd));
        assert_says(&case.judge(&winograd(&case)), Verdict::Wrong, &["`convolution = winograd`"]);
        assert_says(
            &case.judge_by(&winograd(&case), &rule),
            Verdict::Pass,
            &["convolution = winograd"],
        );
        let faulty = spoiled(&case, |y| y.iter_mut().for_each(|y| *y *= 1.0001));
        assert_says(&case.judge_by(&faulty, &rule), Verdict::Wrong, &[]);
    }

    /// The discrete Fourier transform of a square plane, along both axes.
    fn fourier(plane: &[[f32; 2]], sign: f64) -> Vec<[f32; 2]> {
        let across = |plane: &[[f32; 2]]| {
            let of = |frequency: usize, row: &[[f32; 2]]| {
                row.iter().enumerate().fold([0.0; 2], |[re, im], (at, [a, b])| {
                    let (sin, cos) = (sign * std::f64::consts::TAU * (frequency * at) as f64
                        / SIDE as f64)
                        .sin_cos();
                    [re + a * cos as f32 - b * sin as f32, im + a * sin as f32 + b * cos as f32]
                })
            };
            Vec::from_iter(
                (0..SIDE)
                    .flat_map(|frequency| plane.chunks(SIDE).map(move |row| of(frequency, row))),
            )
        };
        across(&across(plane))
    }

    #[test]
    fn a_fourier_transform_spreads_a_large_pixels_rounding_over_its_plane() {
        let case = case(DType::F32, |g| {
            let x =
                g.sample("x", [1, 1, SIDE, SIDE], Fill::normal(0.0, 1.0).set([0, 0, 0, 0], 300.0));
            x.conv2d(g.randn("w", [1, 1, 3, 3]), None, Conv::new())
        });
        let (x, w) = (input(&case, "x"), input(&case, "w"));
        let tap = |at: usize| {
            if at / SIDE < 3 && at % SIDE < 3 { w[at / SIDE * 3 + at % SIDE] } else { 0.0 }
        };
        let [x, w] = [x, (0..SIDE * SIDE).map(tap).collect()]
            .map(|plane| fourier(&Vec::from_iter(plane.into_iter().map(|x| [x, 0.0])), -1.0));
        let products =
            Vec::from_iter(x.iter().zip(w).map(|([a, b], [c, d])| [a * c + b * d, b * c - a * d]));
        let plane = fourier(&products, 1.0);
        let result = output(
            &case,
            (0..16).map(|at| plane[at / 4 * SIDE + at % 4][0] / (SIDE * SIDE) as f32),
        );
        assert_verdict(&case, &result, Verdict::Wrong);
        assert_says(
            &case.judge_by(&result, &rule!(convolution = fft)),
            Verdict::Pass,
            &["convolution = fft"],
        );
    }
}
