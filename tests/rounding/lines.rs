//! The budget of each operation along an axis is tight: correct kernels pass, and a few times their
//! error fails.

use crate::algorithms::*;
use crate::*;
use tensor_parity::prelude::*;

/// Enough rows for a stable RMS error, even if each row gives only one result.
const ROWS: usize = 96;
const WIDTH: usize = 250;
const EPS: f32 = 1e-5;

/// Computes the results of one row, with a given order of summation.
type Kernel = fn(&[f32], Sum) -> Vec<f32>;

/// A check that the budget of `operation` is tight around `kernels`, on rows whose terms cancel and
/// on rows whose terms do not. The first kernel is run with every order of summation.
fn of_rows(operation: fn(Expr) -> Expr, kernels: &[Kernel]) -> impl Fn(DType, f64) {
    move |dtype, fault| {
        for fill in [Fill::normal(0.0, 2.0), Fill::uniform(1.0, 3.0)] {
            let case = case(dtype, |g| operation(g.sample("x", [ROWS, WIDTH], fill)));
            let x = input(&case, "x");
            let run = |kernel: Kernel, sum: Sum| {
                output(&case, x.chunks(WIDTH).flat_map(|row| kernel(row, sum)))
            };
            let (first, others) = kernels.split_first().unwrap();
            let others = others.iter().map(|&kernel| run(kernel, forward));
            let correct = SUMS.map(|sum| run(*first, sum)).into_iter().chain(others);
            assert_tight_by(&case, correct, &rule!(), fault);
        }
    }
}

fn running_sums(row: &[f32]) -> Vec<f32> {
    let add = |sum: &mut f32, x: &f32| {
        *sum += x;
        Some(*sum)
    };
    row.iter().scan(0.0, add).collect()
}

/// Scans each block, and adds the sum of the blocks before it.
fn scan_in_blocks(row: &[f32], sum: Sum) -> Vec<f32> {
    const BLOCK: usize = 32;
    let scan = |(index, block): (usize, &[f32])| {
        let before = sum(&row[..index * BLOCK]);
        each(&running_sums(block), |x| before + x)
    };
    row.chunks(BLOCK).enumerate().flat_map(scan).collect()
}

/// The scan of Hillis and Steele, as warps do it.
fn scan_by_doubling(row: &[f32]) -> Vec<f32> {
    let mut sums = row.to_vec();
    for distance in (0..=row.len().ilog2()).map(|step| 1 << step) {
        (distance..row.len()).rev().for_each(|at| sums[at] += sums[at - distance]);
    }
    sums
}

fn denominator(row: &[f32], sum: Sum) -> (f32, f32) {
    let max = largest(row);
    (max, sum(&each(row, |x| exp_by_polynomial(x - max))))
}

fn softmax(row: &[f32], (max, total): (f32, f32)) -> Vec<f32> {
    each(row, |x| exp_by_exp2(x - max) * total.recip())
}

fn log_softmax(row: &[f32], (max, total): (f32, f32)) -> Vec<f32> {
    each(row, |x| x - (max + total.ln()))
}

fn layer_norm(row: &[f32], (mean, squares): Moments) -> Vec<f32> {
    let scale = rsqrt_by_newton(squares / WIDTH as f32 + EPS);
    each(row, |x| (x - mean) * scale)
}

/// A layer norm with the mean folded into a bias, as in PyTorch's CPU kernel.
fn layer_norm_by_bias(row: &[f32], (mean, squares): Moments) -> Vec<f32> {
    let scale = (squares / WIDTH as f32 + EPS).sqrt().recip();
    each(row, |x| x * scale - mean * scale)
}

fn mean_square(row: &[f32], sum: Sum) -> f32 {
    sum(&products(row, row)) / WIDTH as f32 + EPS
}

fn sum_of_squares(x: Expr) -> Expr {
    Expr::custom("squares", &[x], [ROWS], |operands| {
        let squares = |row: &[f64]| row.iter().map(|x| x * x).sum::<f64>();
        operands[0].as_slice::<f64>().chunks(WIDTH).map(squares).collect()
    })
}

operations! {
    sum: of_rows(|x| x.sum(-1), &[|row, sum| vec![sum(row)]]);
    mean: of_rows(|x| x.mean(-1), &[
        |row, sum| vec![sum(row) / WIDTH as f32],
        |row, sum| vec![sum(&each(row, |x| x * (1.0 / WIDTH as f32)))],
        |row, _| vec![welford(row).0],
    ]);
    var: of_rows(|x| x.var(-1, 0), &[
        |row, sum| vec![two_passes(row, sum).1 / WIDTH as f32],
        |row, _| vec![welford(row).1 / WIDTH as f32],
    ]);
    cumsum: of_rows(|x| x.cumsum(-1), &[
        scan_in_blocks,
        |row, _| running_sums(row),
        |row, _| scan_by_doubling(row),
    ]);
    softmax: of_rows(|x| x.softmax(-1), &[
        |row, sum| softmax(row, denominator(row, sum)),
        |row, _| online_softmax(row),
    ]);
    log_softmax: of_rows(|x| x.log_softmax(-1), &[
        |row, sum| log_softmax(row, denominator(row, sum)),
        |row, _| log_softmax(row, online_denominator(row)),
    ]);
    layer_norm: of_rows(|x| x.layer_norm(None, None, EPS.into()), &[
        |row, sum| layer_norm(row, two_passes(row, sum)),
        |row, _| layer_norm_by_bias(row, welford(row)),
    ]);
    rms_norm: of_rows(|x| x.rms_norm(None, EPS.into()), &[|row, sum| {
        let scale = rsqrt_by_newton(mean_square(row, sum));
        each(row, |x| x * scale)
    }]);
    a_closure_of_tensors:
        of_rows(sum_of_squares, &[|row, sum| vec![sum(&products(row, row))]]);
}

#[test]
fn a_norm_may_be_stored_before_its_weight_and_its_bias() {
    for dtype in DTYPES {
        let case = case(dtype, |g| {
            let [weight, bias] = ["weight", "bias"].map(|name| g.randn(name, [WIDTH]));
            g.randn("x", [ROWS, WIDTH]).layer_norm(weight, bias, EPS.into())
        });
        let [x, weight, bias] = ["x", "weight", "bias"].map(|name| input(&case, name));
        let run = |between: DType| {
            let normalized = x.chunks(WIDTH).flat_map(|row| layer_norm(row, welford(row)));
            let parameters = weight.iter().zip(&bias).cycle();
            let affine = |(x, (weight, bias))| stored(stored(x, between) * weight, between) + bias;
            output(&case, normalized.zip(parameters).map(affine))
        };
        assert_tight(&case, [run(dtype), run(DType::F32)]);
    }
}

#[test]
fn sum_is_tight_in_f64() {
    let case = case(DType::F64, |g| g.randn("x", [ROWS, WIDTH]).sum(-1));
    let rows = case.inputs().slice::<f64>("x").chunks(WIDTH);
    assert_tight(&case, [output(&case, rows.map(|row| row.iter().rev().sum::<f64>()))]);
}

struct Ramp {
    start: f64,
    step: f64,
    len: usize,
}

/// Asserts that a kernel passes on one `f32` row of evenly rising values.
#[track_caller]
fn passes_on_a_ramp(ramp: Ramp, operation: fn(Expr) -> Expr, kernel: fn(&[f32]) -> Vec<f32>) {
    let values = Vec::from_iter((0..ramp.len).map(|at| ramp.start + at as f64 * ramp.step));
    let case = case(DType::F32, |g| operation(given(g, "x", &values)));
    assert_verdict(&case, &output(&case, kernel(&input(&case, "x"))), Verdict::Pass);
}

/// The bias that the ALiBi head with the smallest slope adds to a row of logits.
const ALIBI: Ramp = Ramp { start: -16.0, step: 1.0 / 256.0, len: 4096 };
const GENTLE: Ramp = Ramp { start: 0.0, step: 1e-3, len: 8000 };
const TENTHS: Ramp = Ramp { start: 0.0, step: 0.1, len: 20_000 };
const FAR_FROM_ZERO: Ramp = Ramp { start: 100.0, step: 0.013, len: 4096 };

fn online_softmax(row: &[f32]) -> Vec<f32> {
    softmax(row, online_denominator(row))
}

table! {
    an_online_softmax_may_rescale_at_each_step_of_alibi:
        passes_on_a_ramp(ALIBI, |x| x.softmax(0), online_softmax);
    an_online_softmax_may_rescale_at_each_step_of_a_gentle_ramp:
        passes_on_a_ramp(GENTLE, |x| x.softmax(0), online_softmax);
    a_plain_loop_may_sum_a_ramp: passes_on_a_ramp(TENTHS, |x| x.sum(0), |row| vec![forward(row)]);
    welford_may_take_the_variance_of_a_ramp:
        passes_on_a_ramp(FAR_FROM_ZERO, |x| x.var(0, 0), |x| vec![welford(x).1 / x.len() as f32]);
}

#[test]
fn an_online_softmax_over_a_vocabulary_is_tight() {
    const VOCABULARY: usize = 50_000;
    let case =
        case(DType::F32, |g| g.sample("x", [2, VOCABULARY], Fill::normal(0.0, 3.0)).softmax(-1));
    let x = input(&case, "x");
    assert_snug(&case, [output(&case, x.chunks(VOCABULARY).flat_map(online_softmax))]);
}

#[test]
fn a_variance_from_the_mean_square_is_wrong_only_under_a_large_mean() {
    let in_one_pass = |row: &[f32]| {
        let mean = pairwise(row) / WIDTH as f32;
        layer_norm(row, (mean, pairwise(&products(row, row)) - mean * pairwise(row)))
    };
    for (mean, verdict) in [(0.0, Verdict::Pass), (100.0, Verdict::Wrong)] {
        let case = case(DType::F32, |g| {
            g.sample("x", [ROWS, WIDTH], Fill::normal(mean, 1.0)).layer_norm(None, None, EPS.into())
        });
        let x = input(&case, "x");
        let by_welford = x.chunks(WIDTH).flat_map(|row| layer_norm(row, welford(row)));
        assert_verdict(&case, &output(&case, by_welford), Verdict::Pass);
        assert_verdict(&case, &output(&case, x.chunks(WIDTH).flat_map(in_one_pass)), verdict);
    }
}
