//! The options of `#[parity_test]`, `tolerance!` and `#[parity_check]`. Where it can, an option stands
//! beside a test that shows what happens without it.

use crate::{each, given};
use std::sync::atomic::{AtomicU32, Ordering};
use tensor_parity::prelude::*;

fn copy(inputs: &Inputs) -> HostTensor {
    each(inputs, |x| x)
}

/// Doc comments carry over.
#[parity_test]
fn defaults(g: &Graph) -> Expr {
    assert_eq!(g.dtype(), DType::F32);
    g.randn("x", [4, 9]).softmax(-1)
}

#[test]
fn a_graph_function_stays_callable() {
    assert_eq!(Case::new(DType::F32, defaults).eager()[0].shape(), [4, 9]);
}

#[parity_test(variants(eager))]
#[cfg(any())]
fn configured_away(g: &Graph) -> Missing {}

#[parity_test(variants(eager))]
#[should_panic]
fn a_shape_error_fails(g: &Graph) -> Expr {
    g.randn("x", [2]) + g.randn("y", [3])
}

#[parity_test(dtypes(f16, f64), variants(eager))]
fn levels(
    g: &Graph,
    #[values(1, 4_0usize)] n: usize,
    #[dim(1..3)] m: usize,
    #[values(0.5, -1.0, 1e-2f64)] _by: f64,
) -> Vec<Expr> {
    vec![g.randn("x", [m, n]) * _by]
}

enum Mode {
    VeryFast,
}

#[parity_test(variants(eager))]
fn spellings(
    g: &Graph,
    #[values(&[2, 3], &[])] shape: &[usize],
    #[values(Mode::VeryFast)] _mode: Mode,
    #[values(Some(true))] _flag: Option<bool>,
    #[values(f64::NEG_INFINITY)] low: f64,
    #[values(DType::BF16)] r#type: DType,
) -> Expr {
    g.randn("x", shape).maximum(low).to_dtype(r#type)
}

#[parity_test(variants(eager))]
fn texts(g: &Graph, #[values("Channels-last", "größe", "α1")] name: &str) -> Expr {
    g.randn(name, [2])
}

#[parity_test(seed = 7, seeds = 3, variants(), kernels(copy, fails_at_last(should_fail = wrong), first_two<T>(seeds = 2)))]
fn seeds(g: &Graph) -> Expr {
    assert!((7..10).contains(&g.seed()));
    given(g, "x", &[g.seed() as f64])
}

fn fails_at_last(inputs: &Inputs) -> HostTensor {
    each(inputs, |x| x.min(8.0))
}

fn first_two<T: Float>(inputs: &Inputs) -> HostTensor {
    HostTensor::from_f64(vec![inputs.slice::<T>("x")[0].to_f64().min(8.0)], [1], T::DTYPE)
}

#[parity_test(variants(), kernels(copy, tile_of_32(should_fail = wrong)))]
fn sizes(g: &Graph, #[dim(1..=40)] n: usize) -> Expr {
    g.randn("x", [n])
}

fn tile_of_32(inputs: &Inputs) -> HostTensor {
    each(inputs, |x| if inputs["x"].len() == 33 { -x } else { x })
}

#[parity_test(stress, variants(eager), kernels(drops_nan(should_fail = nonfinite), unstressed(stress = false)))]
fn hard_values(g: &Graph) -> Expr {
    g.randn("x", [4, 9]).relu()
}

fn drops_nan(inputs: &Inputs) -> HostTensor {
    each(inputs, |x| x.max(0.0))
}
use drops_nan as unstressed;

#[parity_test(
    layouts,
    variants(),
    kernels(
        strided,
        transposed(layouts(transposed), should_fail = wrong),
        sliced(layouts(sliced), should_fail = wrong),
        broadcast(layouts(broadcast), should_fail = wrong),
        dense(layouts())
    )
)]
fn strides(g: &Graph) -> Expr {
    g.randn("x", [4, 9])
}

fn strided(inputs: &Inputs) -> HostTensor {
    let x = &inputs["x"];
    let at = |flat: usize| x.offset() + flat / 9 * x.strides()[0] + flat % 9 * x.strides()[1];
    HostTensor::from_vec((0..36).map(|flat| x.storage::<f32>()[at(flat)]).collect(), [4, 9])
}

fn dense(inputs: &Inputs) -> HostTensor {
    each(inputs, |x| if inputs["x"].is_contiguous() { x } else { -x })
}
use {dense as broadcast, dense as sliced, dense as transposed};

#[parity_test(dtypes(bf16), ulp = 0, variants(fused_cpu(should_fail = rounding)))]
fn fusion_skips_a_rounding(g: &Graph) -> Expr {
    g.randn("x", [64]) * g.randn("y", [64]) + g.randn("z", [64])
}

#[parity_test(
    dtypes(bf16),
    ulp = 0,
    fusion(
        reduction = false,
        addmm = false,
        horizontal = false,
        drop_casts = false,
        one_pass_variance,
        tf32 = true
    ),
    variants(fused_cpu(fusion(elementwise = false, fma = false)))
)]
fn without_fusion_nothing_is_skipped(g: &Graph) -> Expr {
    fusion_skips_a_rounding(g)
}

#[parity_test(dtypes(f16), variants(eager(should_fail = overflow), fused_cpu))]
fn a_square_overflows(g: &Graph) -> Expr {
    given(g, "x", &[1000.0, 2.0]).sqr() / 1000.0
}

#[parity_test(atol = 1e3, should_fail = inconclusive, variants(), kernels(copy))]
fn zeros_would_pass(g: &Graph) -> Expr {
    g.randn("x", [8])
}

#[parity_test(variants(), kernels(unwritten), should_fail = memory)]
fn an_output_is_not_written(g: &Graph) -> Expr {
    g.randn("x", [8])
}

fn unwritten(inputs: &Inputs) -> Output<f32> {
    inputs.output(0)
}

#[parity_test(
    rtol = 1e-2,
    variants(),
    backends(checked(should_fail = unrepeatable) = Drifting::default(), declared(nondeterministic) = Drifting::default())
)]
fn repeats(g: &Graph) -> Expr {
    g.randn("x", [8])
}

#[derive(Default)]
struct Drifting(AtomicU32);

impl Backend for Drifting {
    fn run(&self, request: &mut Request<'_>) -> Result<Vec<HostTensor>, Error> {
        let runs = f64::from(self.0.fetch_add(1, Ordering::Relaxed));
        Ok(vec![each(request.inputs(), |x| x * (1.0 + 1e-6 * runs))])
    }
}

#[parity_test(
    rtol = 1e-2,
    variants(),
    kernels(
        copy(batch_invariant(x, "y"), batch_size_invariant(x, y)),
        by_position(batch_invariant(x, y), should_fail = batch),
        by_size(batch_size_invariant(x, y), should_fail = batch),
        only_by_size(batch_invariant(x, y))
    )
)]
fn batches(g: &Graph) -> Expr {
    g.randn("x", [4, 8]).maximum(g.sample("y", [4, 8], Fill::constant(-1e3)))
}

fn by_position(inputs: &Inputs) -> HostTensor {
    let mut y = inputs["x"].to_f32_vec();
    y[0] *= 1.001;
    HostTensor::from_vec(y, inputs["x"].shape())
}

fn by_size(inputs: &Inputs) -> HostTensor {
    each(inputs, |x| if inputs["x"].shape()[0] == 1 { x * 1.001 } else { x })
}
use by_size as only_by_size;

mod modules {
    use super::*;

    const LOOSE: f64 = 0.1;
    tolerance!(
        f16(ulp = 200),
        bf16(rtol = LOOSE),
        f32(rtol = LOOSE, atol = 1e-6),
        f64(rtol = LOOSE, reference = exact)
    );
    tolerance!(nonfinite = forbid);

    fn nearly(inputs: &Inputs) -> HostTensor {
        each(inputs, |x| x * 1.05)
    }
    use {nearly as by_budget, nearly as by_own_rule};

    #[parity_test(
        dtypes(f16, bf16, f32, f64),
        variants(),
        kernels(nearly, by_budget(budget, should_fail = wrong), by_own_rule(rtol = LOOSE / 10.0, should_fail = wrong))
    )]
    fn the_nearest_rule_wins(g: &Graph) -> Expr {
        g.randn("x", [16])
    }

    #[parity_test(variants(eager), should_fail = nonfinite)]
    fn a_second_tolerance_adds_to_the_first(g: &Graph) -> Expr {
        given(g, "x", &[f64::INFINITY, 1.0])
    }

    mod below {
        use tensor_parity::prelude::*;

        tolerance!(nonfinite = must_match);

        #[test]
        fn assertions_and_rules_inherit_from_their_modules() {
            assert_parity!([1.05f32, f32::INFINITY], [1f32, f32::INFINITY]);
            let case = Case::new(DType::F32, |g| g.randn("x", [16]));
            let nearly = [super::nearly(case.inputs())];
            assert!(case.judge_by(&nearly, &rule!()).passed() && !case.judge(&nearly).passed());
        }
    }
}

mod checks {
    use super::*;

    #[parity_check]
    fn a_run_shows_what_was_run(run: &Run) -> Result<(), String> {
        let (case, x) = (run.case(), &run.inputs()["x"]);
        let is_shown = *x == case.inputs()["x"] && run.outputs() == case.eager();
        if is_shown { Ok(()) } else { Err(format!("found {:?}", run.outputs())) }
    }

    #[parity_check]
    fn one_variant_is_refused(run: &Run<'_>) -> Result<(), Error> {
        if run.variant() == "copy" { Err(Error::new("refused")) } else { Ok(()) }
    }

    #[parity_test(variants(eager), kernels(copy(should_fail = check)))]
    fn hold_in_their_module(g: &Graph) -> Expr {
        g.randn("x", [8])
    }
}
