//! The accuracy of generated functions and conversions, on every 16-bit value and across f32.

use tensor_parity::Fused;
use tensor_parity::graph::Unary;
use tensor_parity::half::{bf16, f16};
use tensor_parity::prelude::*;
use tensor_parity_kernels::tensor::float::FloatFormat;

/// All 65,536 values of the test's dtype.
fn every_value(g: &Graph) -> Expr {
    let bits = 0..=u16::MAX;
    g.input(
        "x",
        match g.dtype() {
            DType::F16 => HostTensor::from_vec(bits.map(f16::from_bits).collect(), [1 << 16]),
            _ => HostTensor::from_vec(bits.map(bf16::from_bits).collect(), [1 << 16]),
        },
    )
}

#[parity_test(dtypes(f16, bf16), ulp = 0, reference = exact, signed_zero)]
fn exact_on_every_value(g: &Graph) -> Vec<Expr> {
    let x = every_value(g);
    let converted = [DType::F16, DType::BF16, DType::F32, DType::F64, DType::I64, DType::Bool]
        .map(|dtype| x.to_dtype(dtype));
    [
        &converted[..],
        &[-x, x.abs(), x.relu(), x.floor(), x.ceil(), x.round(), x.sqr(), x.sqrt(), x.recip()],
    ]
    .concat()
}

#[parity_test(dtypes(f16, bf16), ulp = 1, reference = exact)]
fn within_one_step_on_every_value(g: &Graph) -> Vec<Expr> {
    let x = every_value(g);
    vec![x.rsqrt(), x.exp(), x.log(), x.sin(), x.cos(), x.tanh(), x.erf()]
}

#[parity_test(dtypes(f16, bf16), rounding = once)]
fn activations_on_every_value(g: &Graph) -> Vec<Expr> {
    let x = every_value(g);
    vec![x.sigmoid(), x.silu(), x.gelu(), x.gelu_tanh()]
}

#[test]
fn log1p_and_expm1_keep_their_digits_near_zero() {
    let sizes = (-40..4).map(|power| 1.3 * 2f64.powi(power));
    let values = Vec::from_iter(sizes.flat_map(|x| [x, -x]).filter(|&x| x > -1.0));
    for dtype in [DType::F32, DType::F64] {
        let case = Case::new(dtype, |g| {
            let x = g.sample("x", [values.len()], Fill::values(&values));
            (x.log1p(), x.expm1())
        });
        let x = case.inputs()["x"].to_f64_vec();
        let of = |f: fn(f64) -> f64| {
            HostTensor::from_f64(x.iter().map(|&x| f(x)).collect(), [x.len()], dtype)
        };
        let right = [of(f64::ln_1p), of(f64::exp_m1)];
        for (found, wanted) in case.outputs_of(&Fused::cpu()).unwrap().iter().zip(&right) {
            assert_parity!(found, wanted, ulp = 4);
        }
        assert!(case.judge(&right).passed());
        assert!(!case.judge(&[of(|x| f64::from((1.0 + x as f32).ln())), of(f64::exp_m1)]).passed());
    }
}

/// Converts the midpoint after each 16-bit value, and that midpoint's two neighbours in f32 and in
/// f64, to the 16-bit dtype. These are the hardest cases for rounding to nearest even.
#[parity_test(dtypes(f16, bf16), ulp = 0, reference = exact, signed_zero)]
fn narrowing_at_every_tie(g: &Graph) -> (Expr, Expr) {
    let values = Case::new(g.dtype(), every_value).inputs()["x"].to_f64_vec();
    let ties: Vec<f64> =
        values.iter().map(|&x| x + (FloatFormat::of(g.dtype()).ulp(x) / 2.0).copysign(x)).collect();
    let doubles = ties.iter().flat_map(|&tie| [tie.next_down(), tie, tie.next_up()]).collect();
    let singles = ties
        .iter()
        .map(|&tie| tie as f32)
        .flat_map(|tie| [tie.next_down(), tie, tie.next_up()])
        .collect();
    let narrowed = |name, wide| g.input(name, wide).to_dtype(g.dtype());
    (
        narrowed("doubles", HostTensor::from_vec::<f64>(doubles, [3 << 16])),
        narrowed("singles", HostTensor::from_vec::<f32>(singles, [3 << 16])),
    )
}

/// The largest error in ulp of a generated vector function, over every `step`th f32 bit pattern.
fn worst_ulp(function: Unary, step: usize) -> f64 {
    let special = [
        0.0,
        -0.0,
        f32::INFINITY,
        f32::NEG_INFINITY,
        f32::NAN,
        f32::MAX,
        f32::MIN,
        f32::MIN_POSITIVE,
        1e-45,
        1.0,
        -1.0,
    ];
    let values: Vec<f32> =
        (0..=u32::MAX).step_by(step).map(f32::from_bits).chain(special).collect();
    let case = Case::new(DType::F32, |g| {
        let x = g.input("x", HostTensor::from_vec(values.clone(), [values.len()]));
        match function {
            Unary::Exp => x.exp(),
            Unary::Log => x.log(),
            Unary::Tanh => x.tanh(),
            _ => x.erf(),
        }
    });
    let (result, exact) =
        (case.outputs_of(&Fused::cpu()).unwrap().remove(0), case.exact().remove(0));
    assert_parity!(result, exact, ulp = 2, signed_zero);
    tensor_parity_kernels::budget::measure::distance(
        &result,
        &exact,
        FloatFormat::of(DType::F32),
        1,
    )
    .max_ulp
}

#[test]
fn vector_functions_keep_their_bounds() {
    for (function, bound) in
        [(Unary::Exp, 1.5), (Unary::Log, 1.5), (Unary::Tanh, 2.0), (Unary::Erf, 2.0)]
    {
        let worst = worst_ulp(function, 509);
        println!("{function:?}: {worst:.2} ulp");
        assert!(worst <= bound, "{function:?} is off by {worst} ulp");
    }
}
