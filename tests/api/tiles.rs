//! Large graphs are evaluated in tiles. That must not change a reference, and must not let a fault
//! in any one element pass.

use tensor_parity::Fused;
use tensor_parity::prelude::*;
use tensor_parity_conformance::__graphs::catalogue::{CatalogueInputs, OPERATIONS};
use tensor_parity_kernels::budget;
use tensor_parity_kernels::budget::measure::differences;
use tensor_parity_kernels::reference::{eager, largest_whole_tensor};
use tensor_parity_kernels::rounding::Contract;

type GraphFunction = fn(&Graph) -> Vec<Expr>;

fn attend(g: &Graph, heads: [usize; 2], [queries, keys]: [usize; 2], options: Attention) -> Expr {
    let [k, v] = ["k", "v"].map(|name| g.randn(name, [1, heads[1], keys, 8]));
    g.randn("q", [1, heads[0], queries, 8]).attention(k, v, options)
}

/// Graphs with a way to go wrong each, such as a last tile that is short, or an operation that needs
/// a whole tensor.
const GRAPHS: [(&str, GraphFunction); 12] = [
    ("a prime number of rows", |g| vec![(g.randn("x", [1031, 131]) + g.randn("b", [131])).gelu()]),
    ("a reshape and a transpose", |g| {
        let x = g.randn("x", [12, 100, 120]).exp().reshape([4, 300, 120]).transpose(0, 1);
        vec![(x * g.randn("w", [300, 1, 1])).softmax(-1)]
    }),
    ("sums along both axes", |g| {
        let x = g.randn("x", [400, 400]).tanh();
        vec![(x - x.mean_keepdim(0)).layer_norm(None, None, 1e-5) + x.transpose(0, 1)]
    }),
    ("both operands of a product", |g| {
        let [a, b] = ["a", "b"].map(|name| g.randn(name, [40, 64, 64]).sigmoid() - 0.5);
        vec![a.matmul(b).relu(), a.reshape([2560, 64]).matmul(g.randn("w", [64, 64]).tanh())]
    }),
    ("halves that are joined", |g| {
        let x = g.randn("x", [2, 600, 128]);
        vec![
            Expr::cat(&[-x.narrow(-1, 64, 64), x.narrow(-1, 0, 64)], -1) * g.randn("s", [600, 128]),
        ]
    }),
    ("cross-entropy and its gradient", |g| {
        let x = g.randn("x", [67, 2000]);
        let loss = x.cross_entropy(g.sample("targets", [67], Fill::indices(2000)));
        vec![loss, loss.grad(x, g.randn("dy", [67]))]
    }),
    ("a convolution", |g| {
        let (x, w) = (g.randn("x", [9, 2, 48, 48]), g.randn("w", [8, 2, 3, 3]));
        vec![x.conv2d(w, None, Conv::new().padding(1)).silu().max_pool2d(2)]
    }),
    ("a bias that is as large as a tile", |g| {
        let sums = g.randn("a", [8, 40]).matmul(g.randn("b", [40, 17_000]));
        let bias = g.sample("bias", [17_000], Fill::normal(300.0, 1.0));
        vec![-(sums * g.randn("scale", [17_000]) + bias)]
    }),
    ("causal attention", |g| vec![attend(g, [4, 2], [401, 401], Attention::new().causal())]),
    ("a window after a cache", |g| {
        vec![attend(
            g,
            [1, 1],
            [300, 700],
            Attention::new().causal().first_position(400).window(90),
        )]
    }),
    ("queries that see no key", |g| {
        vec![attend(g, [1, 1], [500, 400], Attention::new().causal().first_position(-100))]
    }),
    ("a mask and a softcap", |g| {
        let mask = g.sample("mask", [400, 400], Fill::mask(0.7));
        vec![attend(g, [2, 1], [400, 400], Attention::new().causal().mask(mask).softcap(5.0))]
    }),
];

fn root_mean_square(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let len = values.len() as f64;
    (values.map(|x| x * x).sum::<f64>() / len).sqrt()
}

fn inputs_of(case: &Case) -> Vec<HostTensor> {
    case.inputs().iter().map(|(_, input)| input.clone()).collect()
}

/// Compares both references with those that are computed one whole tensor at a time.
fn assert_as_whole(name: &str, case: &Case) {
    let (program, inputs, contract) = (case.program(), inputs_of(case), Contract::default());
    let [alone, tiled] =
        [1, 3].map(|threads| budget::run(program, &inputs, contract, threads).unwrap());
    let (eager, mut whole) =
        (eager::trace(program, &inputs).unwrap(), vec![None; program.nodes().len()]);
    budget::observe(program, &inputs, contract, 2, &mut |id, x| whole[id] = Some(x)).unwrap();
    let has_choices = tiled.has_choices();
    for (at, &id) in program.outputs().iter().enumerate() {
        let (whole, alone, tiled) =
            (whole[id].as_ref().unwrap(), &alone.outputs()[at], &tiled.outputs()[at]);
        // A sum without its masked keys has fewer terms, so it has another order and a smaller budget.
        let is_attention = program.nodes().iter().any(|node| node.op().name() == "attention");
        if is_attention {
            assert_parity!(tiled.to_tensor(), whole.to_tensor(), atol = 1e-12);
            assert_parity!(case.eager()[at], eager[id], atol = 2e-6);
            assert!(case.judge(&[eager[id].clone()]).passed(), "{name}");
        } else {
            assert_eq!(differences(&tiled.to_tensor(), &whole.to_tensor()).count, 0, "{name}");
            assert_eq!(differences(&case.eager()[at], &eager[id]).count, 0, "{name}");
        }

        let all = 0..whole.values().len();
        assert!(all.clone().all(|flat| alone.deviation(flat) == tiled.deviation(flat)), "{name}");
        assert_eq!(alone.rms_limits(), tiled.rms_limits(), "{name}");
        let [found, wanted] = [tiled, whole].map(|x| {
            root_mean_square(all.clone().map(|flat| x.deviation(flat))) * x.rms_limits().normalised
        });
        let is_similar = (if is_attention { 0.0 } else { 0.97 }..1.03).contains(&(found / wanted));
        // `observe` counts each tie as an error.
        assert!(is_similar || found == wanted || has_choices, "{name}: {found} against {wanted}");
    }
}

#[test]
fn tiles_give_the_values_and_budgets_of_whole_tensors() {
    for (name, graph) in GRAPHS {
        let case = Case::new(DType::F32, graph);
        assert_as_whole(name, &case);
        let report = case.run(&Fused::cpu(), &rule!());
        assert!(report.passed(), "{name}: {report}");
    }
}

#[test]
fn so_they_do_for_each_operation() {
    const LARGE: usize = 150_000;
    for (name, graph) in OPERATIONS {
        let case = |size| {
            // The negations give the tiles intermediate tensors to save.
            let negated = |y: Expr| if y.dtype() == DType::F32 { -(-y) } else { y };
            Case::new(DType::F32, |g| negated(graph(&CatalogueInputs::new(g).with_size(size))))
        };
        let largest =
            |case: &Case| case.program().nodes().iter().map(|x| x.shape().iter().product()).max();
        let size = 100 * LARGE.div_ceil(largest(&case(100)).unwrap());
        assert_as_whole(name, &case(size.min(10_000)));
    }
}

#[test]
fn the_logits_of_attention_are_never_whole() {
    let case = Case::new(DType::BF16, |g| attend(g, [16, 16], [2048, 2048], Attention::new()));
    assert!(largest_whole_tensor(case.program(), &inputs_of(&case)) <= 2048 * 2048);
}

#[test]
fn one_wrong_element_fails_in_any_tile() {
    let case = Case::new(DType::F32, |g| attend(g, [2, 2], [401, 401], Attention::new().causal()));
    for flat in [0, 8 * 200, 8 * 401 - 1, 8 * 401, 16 * 401 - 1] {
        let mut values = case.eager()[0].to_f32_vec();
        values[flat] += 1e-4;
        let report = case.judge(&[HostTensor::from_vec(values, [1, 2, 401, 8])]);
        assert_eq!(report.verdict(), Verdict::Wrong, "{flat}: {report}");
    }
}

#[test]
fn a_tie_in_a_late_tile_may_go_either_way() {
    let near_one = Fill::uniform(0.0, 0.3).set([999, 7], 1.0 / 3.0);
    let case =
        Case::new(DType::F32, |g| (g.sample("x", [1000, 150], near_one) * 3.0).floor() + 1.0);
    for (value, passes) in [(1.0, true), (2.0, true), (3.0, false)] {
        let mut values = vec![1f32; 150_000];
        values[999 * 150 + 7] = value;
        let report = case.judge(&[HostTensor::from_vec(values, [1000, 150])]);
        assert_eq!(report.passed(), passes, "{value}: {report}");
    }
}

#[test]
fn ties_and_empty_tensors_may_lie_between_the_operations_of_a_tile() {
    let case = Case::new(DType::F32, |g| {
        let large = g.randn("x", [1000, 300]).exp();
        let [unrelated, needed] = ["a", "b"]
            .map(|name| (g.sample(name, [1], Fill::constant(1.0 / 3.0)) * 3.0).floor() + 1.0);
        (Expr::cat(&[g.randn("none", [1000, 0]), large * needed], 1).tanh(), unrelated)
    });
    let mut outputs = case.eager().to_vec();
    assert!(case.judge(&outputs).passed());
    outputs[0] = HostTensor::from_vec(vec![0.5f32; 300_000], [1000, 300]);
    let report = case.judge(&outputs);
    assert!(
        report.verdict() == Verdict::Wrong && !report.to_string().contains("stopped"),
        "{report}"
    );
}

#[test]
fn an_index_out_of_range_in_a_late_tile_is_an_error() {
    let case = Case::new(DType::F32, |g| {
        let ids = g.sample("ids", [100, 1], Fill::indices(2000).set([98, 0], 2000.0));
        g.randn("x", [100, 2000]).softmax(-1).gather(ids, 1)
    });
    let report = case.run(&Fused::cpu(), &rule!());
    assert!(report.to_string().contains("index 2000 is outside an axis"), "{report}");
}

#[test]
fn the_cause_of_a_large_failure_is_found_around_its_worst_element() {
    let norm = |eps| {
        move |g: &Graph| {
            g.sample("x", [4, 300, 256], Fill::normal(0.0, 0.1)).rms_norm(None, eps) * 2.0
        }
    };
    let causal = |first| {
        move |g: &Graph| {
            attend(g, [2, 2], [600, 600], Attention::new().causal().first_position(first))
        }
    };
    for (right, wrong, kind) in [
        (Case::new(DType::F32, norm(1e-5)), Case::new(DType::F32, norm(1e-3)), "epsilon"),
        (Case::new(DType::F32, causal(0)), Case::new(DType::F32, causal(1)), "mask_edge"),
    ] {
        let report = right.judge(wrong.eager());
        let [cause] = Vec::from_iter(report.causes())[..] else { panic!("{report}") };
        assert!(cause.kind == kind && cause.text.contains("around the worst element"), "{report}");
        let operation = right.program().nodes()[cause.nodes[0]].op().name();
        assert!(cause.text.contains(operation), "{operation}: {report}");
    }
}
