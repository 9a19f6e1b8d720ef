//! Large graphs are evaluated in tiles. That must not change a reference, and must not let a fault
//! in any one element pass.

use tensor_parity::Fused;
use tensor_parity::prelude::*;
use tensor_parity_kernels::budget;
use tensor_parity_kernels::reference::{eager, largest_whole_tensor};
use tensor_parity_kernels::rounding::Contract;

type GraphFunction = fn(&Graph) -> Vec<Expr>;

fn attend(g: &Graph, heads: [usize; 2], [queries, keys]: [usize; 2], options: Attention) -> Expr {
    let [k, v] = ["k", "v"].map(|name| g.randn(name, [1, heads[1], keys, 8]));
    g.randn("q", [1, heads[0], queries, 8]).attention(k, v, options)
}

/// Graphs with a way to go wrong each, such as a last tile that is short, or an operation that needs
/// a whole tensor.
const GRAPHS: [(&str, GraphFunction); 11] = [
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

#[test]
fn tiles_give_the_values_and_budgets_of_whole_tensors() {
    for (name, graph) in GRAPHS {
        let case = Case::new(DType::F32, graph);
        let (program, inputs) =
            (case.program(), Vec::from_iter(case.inputs().iter().map(|x| x.1.clone())));
        let mut whole = vec![None; program.nodes().len()];
        budget::observe(program, &inputs, Contract::default(), 2, &mut |id, x| whole[id] = Some(x))
            .unwrap();
        let [alone, tiled] =
            [1, 3].map(|x| budget::run(program, &inputs, Contract::default(), x).unwrap());
        let eager = eager::trace(program, &inputs).unwrap();
        for (at, &id) in program.outputs().iter().enumerate() {
            let (whole, alone, tiled) =
                (whole[id].as_ref().unwrap(), &alone.outputs()[at], &tiled.outputs()[at]);
            assert_parity!(tiled.to_tensor(), whole.to_tensor(), atol = 1e-12);
            assert_parity!(case.eager()[at], eager[id], atol = 2e-6);

            let all = 0..whole.values().len();
            assert!(
                all.clone().all(|flat| alone.deviation(flat) == tiled.deviation(flat)),
                "{name}"
            );
            assert_eq!(alone.rms_limits(), tiled.rms_limits(), "{name}");
            let [found, wanted] = [tiled, whole].map(|x| {
                root_mean_square(all.clone().map(|flat| x.deviation(flat))) * x.rms_limits().raw
            });
            // A sum without its masked keys has fewer terms, and so a smaller budget.
            let least = if program.nodes()[id].op().name() == "attention" { 0.25 } else { 0.97 };
            assert!((least..1.03).contains(&(found / wanted)), "{name}: {found} against {wanted}");
        }
        let report = case.run(&Fused::cpu(), &rule!());
        assert!(report.passed(), "{name}: {report}");
    }
}

#[test]
fn the_logits_of_attention_are_never_whole() {
    let case = Case::new(DType::BF16, |g| attend(g, [16, 16], [2048, 2048], Attention::new()));
    let inputs = Vec::from_iter(case.inputs().iter().map(|x| x.1.clone()));
    assert!(largest_whole_tensor(case.program(), &inputs) <= 2048 * 2048);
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
