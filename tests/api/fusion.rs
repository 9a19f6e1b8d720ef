//! Which graphs are fused and which must not be. Also checks that results change neither with the
//! number of threads nor when intermediate values are exposed for diagnosis.

use crate::{assert_says, case};
use tensor_parity::prelude::*;
use tensor_parity::{Eager, Fused, Pass};
use tensor_parity_kernels::compile::{self, Passes};
use tensor_parity_kernels::run::{InstructionSet, Toolchain, cpu};

/// Asserts that `graph` passes on `fused`, and returns the number of kernels that it compiled to.
#[track_caller]
fn kernels_with(fused: Fused, graph: fn(&Graph) -> Vec<Expr>) -> usize {
    let report = case(DType::BF16, graph).run(&fused, &rule!());
    assert!(report.passed(), "{report}");
    report.kernels().unwrap()
}

#[track_caller]
fn kernels(graph: fn(&Graph) -> Vec<Expr>) -> usize {
    kernels_with(Fused::cpu(), graph)
}

fn xwb(g: &Graph) -> (Expr, Expr, Expr) {
    (g.randn("x", [9, 40]), g.randn("w", [40, 40]), g.randn("b", [40]))
}

fn rope(g: &Graph) -> Vec<Expr> {
    let (q, cos, sin) =
        (g.randn("q", [2, 3, 5, 8]), g.randn("cos", [2, 5, 8]), g.randn("sin", [2, 5, 8]));
    vec![
        q * cos.unsqueeze(1)
            + Expr::cat(&[-q.narrow(-1, 4, 4), q.narrow(-1, 0, 4)], -1) * sin.unsqueeze(1),
    ]
}

fn layer_norm(g: &Graph) -> Vec<Expr> {
    let (x, _, b) = xwb(g);
    vec![(x + b).layer_norm(b, b, 1e-5).gelu()]
}

fn linear(g: &Graph) -> Vec<Expr> {
    let (x, w, b) = xwb(g);
    vec![(x.matmul(w) + b).relu()]
}

fn projections(g: &Graph) -> Vec<Expr> {
    let x = g.randn("x", [2, 5, 40]);
    [("k", 24), ("v", 70)]
        .map(|(name, n)| x.matmul(g.randn(name, [n, 40]).transpose(0, 1)) + 1.0)
        .to_vec()
}

#[test]
fn rope_a_norm_a_linear_layer_and_sibling_projections_are_one_kernel_each() {
    assert_eq!([rope, layer_norm, linear, projections].map(kernels), [1; 4]);
}

#[test]
fn the_bias_may_stand_on_the_left() {
    assert_eq!(
        kernels(|g| {
            let (x, w, b) = xwb(g);
            vec![(b + x.matmul(w)).relu()]
        }),
        1
    );
}

#[test]
fn a_norm_and_a_softmax_written_out_are_one_kernel() {
    let count = kernels(|g| {
        let x = xwb(g).0;
        let centered = x - x.mean_keepdim(-1);
        let y = centered / (centered.sqr().mean_keepdim(-1) + 1e-5).sqrt();
        let e = (y - y.max_keepdim(-1)).exp();
        vec![(e / e.sum_keepdim(-1)).flatten(0)]
    });
    assert_eq!(count, 1);
}

#[test]
fn a_convolution_takes_its_bias_and_activation_and_leaves_the_pool() {
    let count = kernels(|g| {
        let y = g.randn("x", [2, 3, 8, 8]).conv2d(
            g.randn("w", [4, 3, 3, 3]),
            g.randn("b", [4]),
            Conv::new(),
        );
        vec![y.gelu().max_pool2d(2)]
    });
    assert_eq!(count, 2);
}

#[test]
fn each_pass_is_what_fuses_its_pattern() {
    let without = |pass, graph| kernels_with(Fused::cpu().with(pass, false), graph);
    assert_eq!(without(Pass::Elementwise, rope), 5);
    assert_eq!(without(Pass::Addmm, linear), 2);
    assert_eq!(without(Pass::Horizontal, projections), 2);
    assert!(without(Pass::Reduction, layer_norm) >= 4);
}

#[test]
fn what_waits_for_a_whole_result_is_not_fused() {
    assert_eq!(
        kernels(|g| {
            let (x, w, _) = xwb(g);
            vec![x.matmul(w).matmul(w)]
        }),
        2
    );
    assert_eq!(
        kernels(|g| {
            let (x, w, _) = xwb(g);
            vec![x.matmul(w).softmax(-1)]
        }),
        2
    );
    assert_eq!(
        kernels(|g| {
            let (x, w, _) = xwb(g);
            vec![x.tanh().matmul(w)]
        }),
        2
    );
    assert_eq!(kernels(|g| vec![xwb(g).0.softmax(0).softmax(1)]), 3);
}

#[test]
fn a_product_is_not_merged_with_one_that_needs_it() {
    assert_eq!(
        kernels(|g| {
            let (_, w, b) = xwb(g);
            vec![w.matmul(w.matmul(b.broadcast_as([40, 40])))]
        }),
        2
    );
}

#[test]
fn a_costly_value_with_two_readers_is_computed_once() {
    assert_eq!(
        kernels(|g| {
            let y = xwb(g).0.erf();
            vec![y.sum(0), y.sum(1)]
        }),
        3
    );
}

#[test]
fn without_fusion_every_operation_rounds_as_eager_does() {
    let unfused = Fused::cpu().with(Pass::Elementwise, false);
    assert_says(&case(DType::BF16, rope).run(&unfused, &rule!(ulp = 0)), Verdict::Pass, &[]);
}

#[test]
fn fma_is_a_pass_and_is_blamed_by_name() {
    let case = case(DType::F32, |g| g.randn("a", [64]) * g.randn("b", [64]) + g.randn("c", [64]));
    assert_says(&case.run(&Fused::gpu_emulated(), &rule!(ulp = 0)), Verdict::Rounding, &["`fma`"]);
    assert!(case.run(&Fused::gpu_emulated().with(Pass::Fma, false), &rule!(ulp = 0)).passed());
}

#[test]
fn tf32_fails_until_it_is_declared() {
    let (case, fused) = (case(DType::F32, linear), Fused::cpu().with(Pass::Tf32, true));
    assert_says(
        &case.run(&fused, &rule!()),
        Verdict::Wrong,
        &["pass `tf32`", "`matmul` (tests/api/fusion.rs:"],
    );
    assert!(case.run(&fused, &rule!(matmul = tf32)).passed());
}

fn mixed(g: &Graph) -> Vec<Expr> {
    let y = (g.randn("x", [300, 200]).matmul(g.randn("w", [200, 290])) * 0.1).gelu();
    vec![
        y.softmax(-1),
        y.sum(0),
        y.layer_norm(None, None, 1e-5).exp().to_dtype(DType::F16),
        y.tanh().erf().abs().log().to_dtype(DType::BF16),
    ]
}

fn run_on(
    case: &Case,
    plan: &compile::CompiledPlan,
    change: impl Fn(&mut Toolchain),
) -> Vec<HostTensor> {
    let mut toolchain = tensor_parity::__suite::toolchain().unwrap().clone();
    change(&mut toolchain);
    let inputs: Vec<_> = case.inputs().iter().map(|(_, input)| input.clone()).collect();
    cpu::Executable::new(plan, &toolchain).unwrap().run(&inputs).unwrap()
}

#[test]
fn results_do_not_depend_on_the_thread_count() {
    let case = case(DType::F32, mixed);
    let plan = compile::plan(case.program(), Passes::default()).unwrap();
    let [one, two, seven] =
        [1, 2, 7].map(|threads| run_on(&case, &plan, |toolchain| toolchain.threads = threads));
    assert!(one == two && one == seven);
}

/// Large kernels compute several vectors in each iteration, and small ones do not. The row length
/// leaves a remainder of whole vectors and a partial one.
#[test]
fn a_row_has_the_same_result_in_a_large_kernel_as_in_a_small_one() {
    let graph = |g: &Graph, rows: usize| {
        let x = g.randn("x", [256, 171]).narrow(0, 0, rows);
        let chain = (x.tanh() * x).erf().exp() + x.abs().log();
        let running = x.transpose(0, 1).exp().cumsum(0).transpose(0, 1);
        vec![chain, x.log_softmax(-1), x.layer_norm(None, None, 1e-5).gelu(), running]
    };
    for dtype in [DType::BF16, DType::F32] {
        let [few, all] = [2, 256].map(|rows| case(dtype, |g| graph(g, rows)));
        let [small, large] = [&few, &all].map(|case| case.outputs_of(&Fused::cpu()).unwrap());
        assert_says(&all.judge(&large), Verdict::Pass, &[]);
        for (small, large) in small.iter().zip(large) {
            assert_eq!(small.to_f64_vec(), large.to_f64_vec()[..small.len()]);
        }
    }
}

#[test]
fn every_vector_width_is_correct() {
    for dtype in [DType::F16, DType::F32, DType::F64] {
        let case = case(dtype, mixed);
        let plan = compile::plan(case.program(), Passes::default()).unwrap();
        for instructions in [InstructionSet::Avx2, InstructionSet::Baseline] {
            assert_says(
                &case.judge(&run_on(&case, &plan, |toolchain| {
                    toolchain.instructions = instructions
                })),
                Verdict::Pass,
                &[],
            );
        }
    }
}

#[test]
fn looking_inside_changes_neither_the_kernels_nor_the_results() {
    let case = case(DType::BF16, mixed);
    let [plain, tapped] = [compile::plan, compile::plan_with_taps]
        .map(|plan| plan(case.program(), Passes::default()).unwrap());
    assert_eq!(plain.groups(), tapped.groups());
    assert_eq!(run_on(&case, &plain, |_| {}), run_on(&case, &tapped, |_| {})[..4]);
}

#[test]
fn a_sort_has_a_kernel_for_each_doubling_and_its_values_and_indices_share_them() {
    let kernels = |len: usize| {
        let case = case(DType::F32, |g| g.randn("x", [len]).sort(0));
        compile::plan(case.program(), Passes::default()).unwrap().groups().len()
    };
    // One kernel sorts runs of 32 elements, and three copy out the indices and the values.
    assert_eq!([32, 64, 32 << 10].map(kernels), [4, 5, 14]);
}

/// The budget accepts any order of equal elements, so this compares with the eager outputs.
#[test]
fn sorts_are_stable_and_scatters_write_in_order() {
    let case = case(DType::F32, |g| {
        let values = [f64::NAN, -0.0, 0.0, 1.5, -1.5, f64::INFINITY, f64::NEG_INFINITY];
        let picks = g.sample("picks", [3000], Fill::indices(values.len()));
        let x = g.sample("values", [values.len()], Fill::values(values)).index_select(picks, 0);
        let (start, src) = (g.randn("start", [values.len()]), g.randn("src", [3000]));
        let scattered = [start.scatter(picks, src, 0), start.scatter_add(picks, src, 0)];
        [[x.sort(0).1, x.topk(1100, 0).1], scattered].concat()
    });
    let expected = case.outputs_of(&Eager).unwrap();
    for fused in [Fused::cpu(), Fused::gpu_emulated()] {
        assert!(case.outputs_of(&fused).unwrap() == expected, "{fused:?}");
    }
}

#[test]
fn a_scatter_with_one_index_in_a_row_is_fused() {
    let count = kernels(|g| {
        let (x, ids) = (xwb(g).0, g.sample("ids", [9, 1], Fill::indices(40)));
        vec![x.exp().scatter_add(ids, g.randn("src", [9, 1]), 1) * 0.5]
    });
    assert_eq!(count, 1);
}

/// Asserts that the product of some `Q8_K` activations and `Q4_K` weights passes on the CPU.
/// Returns whether it reads the weights' blocks, and whether it multiplies integers.
#[track_caller]
fn quantised_path(product: fn(Expr, Expr) -> Expr) -> [bool; 2] {
    let case = case(DType::F32, |g| {
        let x = g.randn("x", [4, 512]).fake_quant(Quant::Q8_K);
        product(x, g.quantized("w", [6, 512], Quant::Q4_K))
    });
    assert_says(&case.run(&Fused::cpu(), &rule!()), Verdict::Pass, &[]);
    let plan = compile::plan(case.program(), Passes::default().for_cpu()).unwrap();
    let toolchain = tensor_parity::__suite::toolchain().unwrap();
    let source = cpu::Executable::new(&plan, toolchain).unwrap().sources().concat();
    ["KERNEL(blocks)", "KERNEL(dot)"].map(|function| source.contains(function))
}

fn nt(a: Expr, b: Expr) -> Expr {
    a.matmul(b.transpose(-1, -2))
}

#[test]
fn views_that_keep_blocks_whole_keep_the_quantised_product() {
    let plain = quantised_path(nt);
    assert!(plain[0]);
    assert_eq!(quantised_path(|x, w| nt(x.reshape([2, 2, 512]), w)), plain);
    assert_eq!(quantised_path(|x, w| nt(x.reshape([2, 2, 512]).transpose(0, 1), w)), plain);
    assert_eq!(quantised_path(|x, w| nt(x.reshape([8, 256]), w.reshape([12, 256]))), plain);
    assert_eq!(quantised_path(|x, w| nt(x.narrow(0, 3, 1), w.narrow(0, 2, 3))), plain);
    assert_eq!(quantised_path(|x, w| nt(x.narrow(1, 0, 256), w.narrow(1, 256, 256))), plain);
    assert_eq!(quantised_path(|x, w| nt(w.unsqueeze(0), x.narrow(0, 1, 1))), plain);
}

#[test]
fn views_that_split_blocks_give_up_the_quantised_product() {
    let path = quantised_path;
    assert_eq!(path(|x, w| nt(x.narrow(1, 128, 256), w.narrow(1, 0, 256))), [true, false]);
    assert_eq!(path(|x, w| nt(x.transpose(0, 1).reshape([4, 512]), w)), [true, false]);
    assert_eq!(path(|x, w| nt(x.narrow(1, 0, 256), w.narrow(1, 128, 256))), [false; 2]);
    assert_eq!(path(|x, w| nt(x.narrow(1, 0, 128), w.narrow(1, 0, 128))), [false; 2]);
}

#[parity_test]
fn ten_thousand_operations(g: &Graph) -> Expr {
    (0..2500).fold(g.randn("x", [50]), |x, _| x * 0.75 + x.tanh() * 0.5)
}

#[parity_test(ulp = 0)]
fn a_thousand_views(g: &Graph) -> Expr {
    (0..250).fold(g.randn("x", [6, 35]), |x, _| {
        x.transpose(0, 1).reshape([10, 21]).transpose(0, 1).reshape([6, 35])
    })
}
