//! Activations and elementary functions.
#![allow(clippy::excessive_precision, reason = "coefficients have their published digits")]

use crate::buffers::{load, map_elements, round, store};
use crate::elementary::{arm_exp, exp_slope, fast_exp, horner, power_of_two, reduce_by_ln_2};
use std::f32::consts::{FRAC_1_PI, FRAC_1_SQRT_2, LOG2_E, SQRT_2};
use tensor_parity::half::f16;
use tensor_parity::prelude::*;

const SHAPE: [usize; 2] = [8, 1024];
const CEPHES_LN_2: [f32; 2] = [0.693359375, -2.12194440e-4];
const SQRT_2_OVER_PI: f32 = 0.79788456;
const GELU_CUBIC: f32 = 0.044715;

fn preactivations(g: &Graph) -> Expr {
    g.sample("x", SHAPE, Fill::normal(0.0, 2.0))
}

#[parity_test(dtypes(f32), variants(), kernels(cephes_exp<T>))]
fn exp(g: &Graph) -> Expr {
    preactivations(g).exp()
}

/// Cephes `expf`: a two-part range reduction and `1 + r + r^2 P(r)`, without FMA.
fn cephes_exp<T: Float>(inputs: &Inputs) -> Output<T> {
    const P: [f32; 6] =
        [1.98756915e-4, 1.3981999507e-3, 8.3334519073e-3, 4.1665795894e-2, 0.16666665459, 0.5];
    map_elements(inputs, |x| {
        let n = (x * LOG2_E + 0.5).floor();
        let r = x - n * CEPHES_LN_2[0] - n * CEPHES_LN_2[1];
        let polynomial = P.iter().fold(0.0, |sum, coefficient| sum * r + coefficient);
        (polynomial * (r * r) + r + 1.0) * power_of_two(n)
    })
}

#[parity_test(dtypes(f32), variants(), kernels(cephes_log<T>))]
fn log(g: &Graph) -> Expr {
    g.sample("x", SHAPE, Fill::uniform(1e-3, 4.0)).log()
}

/// Cephes `logf`, as Eigen vectorises it: a polynomial in the mantissa minus one.
fn cephes_log<T: Float>(inputs: &Inputs) -> Output<T> {
    const P: [f32; 9] = [
        7.0376836292e-2,
        -1.1514610310e-1,
        1.1676998740e-1,
        -1.2420140846e-1,
        1.4249322787e-1,
        -1.6668057665e-1,
        2.0000714765e-1,
        -2.4999993993e-1,
        3.3333331174e-1,
    ];
    map_elements(inputs, |x| {
        let exponent = (x.to_bits() >> 23) as f32 - 127.0;
        let exponent = exponent + f32::from(x * power_of_two(-exponent) >= SQRT_2);
        let m = x * power_of_two(-exponent) - 1.0;
        let tail = exponent.mul_add(CEPHES_LN_2[1], horner(m, &P) * m * (m * m));
        exponent.mul_add(CEPHES_LN_2[0], m + (m * m).mul_add(-0.5, tail))
    })
}

#[parity_test(dtypes(f32), variants(), kernels(sleef_sin<T>))]
fn sin(g: &Graph) -> Expr {
    g.sample("x", SHAPE, Fill::uniform(-100.0, 100.0)).sin()
}

/// SLEEF's 3.5-ULP sine: reduction by a three-part pi, and an odd polynomial.
fn sleef_sin<T: Float>(inputs: &Inputs) -> Output<T> {
    const PI_PARTS: [f32; 3] = [3.1414794921875, 1.1315941810607910e-4, 1.9841872589410059e-9];
    const P: [f32; 4] = [2.60831598098e-6, -1.98106907192e-4, 8.33307858557e-3, -0.166666597128];
    map_elements(inputs, |x| {
        let half_turns = (x * FRAC_1_PI).round_ties_even();
        let r = PI_PARTS.iter().fold(x, |r, part| half_turns.mul_add(-part, r));
        let r = if half_turns % 2.0 == 0.0 { r } else { -r };
        (r * r).mul_add(horner(r * r, &P) * r, r)
    })
}

#[parity_test(dtypes(f32, bf16), variants(), kernels(eigen_rational_tanh<T>))]
fn tanh(g: &Graph) -> Expr {
    preactivations(g).tanh()
}

/// Eigen's and XLA's tanh: a clamped rational function of degrees 13 and 6.
fn eigen_rational_tanh<T: Float>(inputs: &Inputs) -> Output<T> {
    const P: [f32; 7] = [
        -2.76076847742355e-16,
        2.00018790482477e-13,
        -8.60467152213735e-11,
        5.12229709037114e-8,
        1.48572235717979e-5,
        6.37261928875436e-4,
        4.89352455891786e-3,
    ];
    const Q: [f32; 4] =
        [1.19825839466702e-6, 1.18534705686654e-4, 2.26843463243900e-3, 4.89352518554385e-3];
    const SATURATED: f32 = 7.99881172180175781;
    const LINEAR: f32 = 4e-4;
    map_elements(inputs, |x| {
        let x = x.clamp(-SATURATED, SATURATED);
        if x.abs() < LINEAR { x } else { x * horner(x * x, &P) / horner(x * x, &Q) }
    })
}

#[parity_test(dtypes(f32), variants(), kernels(mlas_rational_sigmoid<T>, xnnpack_sigmoid<T>))]
fn sigmoid(g: &Graph) -> Expr {
    preactivations(g).sigmoid()
}

/// MLAS's logistic function: one half plus a rational function of degrees 9 and 10.
fn mlas_rational_sigmoid<T: Float>(inputs: &Inputs) -> Output<T> {
    const P: [f32; 5] = [
        4.37031012579801e-11,
        1.15627324459942e-7,
        6.08574864600143e-5,
        8.51377133304701e-3,
        2.48287947061529e-1,
    ];
    const Q: [f32; 6] = [
        6.10247389755681e-13,
        5.76102136993427e-9,
        6.29106785017040e-6,
        1.70198817374094e-3,
        1.16817656904453e-1,
        9.93151921023180e-1,
    ];
    const SATURATED: f32 = 18.0;
    map_elements(inputs, |x| {
        let x = x.clamp(-SATURATED, SATURATED);
        (x * horner(x * x, &P) / horner(x * x, &Q) + 0.5).clamp(0.0, 1.0)
    })
}

/// XNNPACK's sigmoid: `e / (e + 1)` with a polynomial `e = exp(-|x|)`, reflected for positive `x`.
fn xnnpack_sigmoid<T: Float>(inputs: &Inputs) -> Output<T> {
    map_elements(inputs, |x| {
        let (n, r) = reduce_by_ln_2(-x.abs());
        let e = (r * power_of_two(n)).mul_add(exp_slope(r), power_of_two(n));
        if x < 0.0 { e / (e + 1.0) } else { 1.0 - e / (e + 1.0) }
    })
}

#[parity_test(dtypes(f32, bf16), variants(), kernels(abramowitz_stegun_gelu<T>))]
fn gelu(g: &Graph) -> Expr {
    preactivations(g).gelu()
}

/// The GELU of PyTorch's vectorised CPU code and of oneDNN, with erf from formula 7.1.26 of
/// Abramowitz and Stegun.
fn abramowitz_stegun_gelu<T: Float>(inputs: &Inputs) -> Output<T> {
    const A: [f32; 5] = [1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592];
    const P: f32 = 0.3275911;
    map_elements(inputs, |x| {
        let z = x * FRAC_1_SQRT_2;
        let t = z.abs().mul_add(P, 1.0).recip();
        let erf = (-(-z * z).exp() * t).mul_add(horner(t, &A), 1.0).copysign(z);
        x * 0.5 * (1.0 + erf)
    })
}

#[parity_test(dtypes(f32), variants(), kernels(ggml_table_gelu<T>(precision = f16)))]
fn gelu_tanh(g: &Graph) -> Expr {
    preactivations(g).gelu_tanh()
}

/// ggml's CPU GELU: the entry of an f16 table that is indexed by the input rounded to f16.
fn ggml_table_gelu<T: Float>(inputs: &Inputs) -> Output<T> {
    map_elements(inputs, |x| {
        let x = round::<f16>(x);
        round::<f16>(0.5 * x * (1.0 + (SQRT_2_OVER_PI * x * (1.0 + GELU_CUBIC * x * x)).tanh()))
    })
}

#[parity_test(dtypes(f32, bf16), variants(), kernels(megatron_gelu_backward<T>))]
fn bias_gelu_backward(g: &Graph) -> Expr {
    let x = preactivations(g);
    let bias = g.sample("bias", [SHAPE[1]], Fill::normal(0.0, 0.1));
    (x + bias).gelu_tanh().grad(x, g.randn("dy", SHAPE))
}

/// Megatron's fused bias and GELU gradient, which has `1 - tanh^2` for the derivative of tanh.
fn megatron_gelu_backward<T: Float>(inputs: &Inputs) -> Output<T> {
    const CUBIC_SLOPE: f32 = 3.0 * GELU_CUBIC * SQRT_2_OVER_PI;
    let [x, bias, dy] = load(inputs, ["x", "bias", "dy"]);
    let dx = x.iter().zip(bias.iter().cycle()).zip(dy).map(|((x, bias), dy)| {
        let x = x + bias;
        let t = (SQRT_2_OVER_PI * x * (1.0 + GELU_CUBIC * x * x)).tanh();
        let slope = (1.0 - t * t) * (SQRT_2_OVER_PI + CUBIC_SLOPE * x * x);
        (0.5 * x * slope + 0.5 * (1.0 + t)) * dy
    });
    store(inputs, 0, dx)
}

#[parity_test(dtypes(f32), variants(), kernels(ggml_silu<T>))]
fn silu(g: &Graph) -> Expr {
    preactivations(g).silu()
}

/// ggml's vector SiLU: one division by one plus Arm's polynomial exponential.
fn ggml_silu<T: Float>(inputs: &Inputs) -> Output<T> {
    map_elements(inputs, |x| x / (1.0 + arm_exp(-x)))
}

#[parity_test(dtypes(f32, bf16, f16), variants(), kernels(liger_swiglu<T>(fast_math)))]
fn swiglu(g: &Graph) -> Expr {
    preactivations(g).silu() * g.randn("up", SHAPE)
}

/// Liger's SwiGLU: Triton's sigmoid in f32, and a cast of the gate before the product.
fn liger_swiglu<T: Float>(inputs: &Inputs) -> Output<T> {
    let [x, up] = load(inputs, ["x", "up"]);
    let gates = x.iter().map(|x| round::<T>(x * (1.0 + fast_exp(-x)).recip()));
    store(inputs, 0, gates.zip(up).map(|(gate, up)| gate * up))
}
