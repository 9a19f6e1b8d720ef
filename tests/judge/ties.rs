//! Ties: values so near a discontinuity that rounding may go either way. Even at a tie, a value
//! equals its own copy, and sorted positions are distinct and in range. Equal keys may come in any
//! order.

use crate::cases::*;
use tensor_parity::prelude::*;

fn integers(values: &[i64]) -> [HostTensor; 1] {
    [HostTensor::from_vec(values.to_vec(), [values.len()])]
}

#[track_caller]
fn assert_only_eager_passes(case: &Case, faulty: &[HostTensor]) {
    assert_says(&case.judge(case.eager()), Verdict::Pass, &[]);
    assert_says(&case.judge(faulty), Verdict::Wrong, &[]);
}

#[test]
fn a_filter_keeps_the_element_that_is_its_threshold() {
    for (dtype, seed) in
        [DType::F32, DType::F16, DType::BF16].into_iter().flat_map(|x| [(x, 0), (x, 1)])
    {
        let filter = |is_strict: bool| {
            Case::with_seed(dtype, seed, |g| {
                let x = g.randn("x", [4, 50]) / 0.7;
                let threshold = x.topk(5, -1).0.narrow(-1, 4, 1);
                if is_strict { x.gt(threshold) } else { x.ge(threshold) }.where_cond(x, 0.0)
            })
        };
        assert_only_eager_passes(&filter(false), filter(true).eager());
        assert_only_eager_passes(&filter(true), filter(false).eager());
    }
}

#[test]
fn at_a_tie_for_the_lead_a_filter_still_keeps_two() {
    let case = case(DType::BF16, |g| {
        let x = given(g, "x", &[1.0, 3.0, 3.015625]) / 0.7;
        x.ge(x.topk(2, 0).0.narrow(0, 1, 1)).to_dtype(DType::I64)
    });
    assert_only_eager_passes(&case, &integers(&[0, 0, 1]));
    assert_says(&case.judge(&integers(&[0, 1, 0])), Verdict::Wrong, &[]);
}

#[test]
fn no_value_is_greater_than_itself() {
    let case = case(DType::F32, |g| {
        let x = given(g, "x", &[1.0, 2.0, 3.0, 4.0]) / 0.7;
        x.unsqueeze(1).gt(x).sum(-1)
    });
    assert_only_eager_passes(&case, &integers(&[1, 2, 3, 4]));
}

#[test]
fn tied_positions_are_distinct_and_in_range() {
    let case = case(DType::F32, |g| {
        g.sample("x", [8], Fill::constant(0.5).set([7], 9.0)).topk(8, 0).1.narrow(0, 0, 7)
    });
    assert_only_eager_passes(&case, &integers(&[7, -1, -1, -1, -1, -1, -1]));
    for faulty in [[7; 7], [7, 0, 1, 2, 3, 4, 4], [7, 0, 1, 2, 3, 4, 8], [0, 7, 1, 2, 3, 4, 5]] {
        assert_says(&case.judge(&integers(&faulty)), Verdict::Wrong, &[]);
    }
    assert_says(&case.judge(&integers(&[7, 6, 0, 5, 1, 4, 2])), Verdict::Pass, &[]);
}

#[test]
fn a_histogram_in_bf16_has_its_counts_checked() {
    let case = case(DType::BF16, |g| {
        let bins = (g.sample("x", [1024, 1], Fill::uniform(0.0, 1.0)) * 10.0).floor();
        bins.eq(g.arange(10).to_dtype(g.dtype())).sum(0)
    });
    assert_only_eager_passes(&case, &integers(&[60; 10]));
    assert_only_eager_passes(&case, &spoiled(&case, |counts| counts[9] = -1.0));
    assert_only_eager_passes(&case, &spoiled(&case, |counts| counts[3] += 1.0));
}

#[test]
fn a_value_less_itself_is_zero() {
    let case = case(DType::BF16, |g| {
        let c = g.sample("x", [128], Fill::uniform(-2.0, 0.0)).cumsum(-1);
        (c.unsqueeze(1) - c).tril(0).exp().tril(0)
    });
    let faulty = spoiled(&case, |y| y[96 * 128..].fill(0.0));
    assert_says(&case.judge(&faulty), Verdict::Wrong, &[]);
}

#[test]
fn what_is_permuted_by_equal_keys_may_come_in_any_order() {
    let case = case(DType::F32, |g| {
        g.randn("tokens", [64, 4])
            .index_select(g.sample("keys", [64], Fill::indices(8)).sort(-1).1, 0)
    });
    let (keys, tokens) =
        (case.inputs()["keys"].to_vec::<i64>(), case.inputs()["tokens"].to_f32_vec());
    let permuted = |order: &[usize]| {
        let rows = order.iter().flat_map(|&at| tokens[at * 4..][..4].to_vec());
        case.judge(&[HostTensor::from_vec(rows.collect(), [64, 4])])
    };
    let mut order = Vec::from_iter((0..64).rev());
    order.sort_by_key(|&at| keys[at]);
    assert_says(&permuted(&order), Verdict::Pass, &[]);
    assert_says(&permuted(&[&order[1..2], &order[1..]].concat()), Verdict::Wrong, &[]);
    order.swap(0, 63);
    assert_says(&permuted(&order), Verdict::Wrong, &[]);
}

#[test]
fn an_unsorted_top_k_may_come_in_any_one_order() {
    let case =
        case(DType::F32, |g| (given(g, "x", &[5.0, 1.0, 7.0, 3.0, 6.0]) * 2.0).topk_unsorted(3, 0));
    let judge = |values: [f32; 3], ids: [i64; 3]| {
        case.judge(&[
            HostTensor::from_vec(values.to_vec(), [3]),
            HostTensor::from_vec(ids.to_vec(), [3]),
        ])
        .verdict()
    };
    assert_eq!(judge([10.0, 14.0, 12.0], [0, 2, 4]), Verdict::Pass);
    assert_eq!(judge([12.0, 10.0, 14.0], [4, 0, 2]), Verdict::Pass);
    assert_eq!(judge([14.0, 12.0, 10.0], [0, 2, 4]), Verdict::Wrong);
    assert_eq!(judge([10.0, 14.0, 14.0], [0, 2, 2]), Verdict::Wrong);
    assert_eq!(judge([10.0, 14.0, 6.0], [0, 2, 3]), Verdict::Wrong);
}

#[test]
fn the_values_of_an_unsorted_top_k_need_no_positions_beside_them() {
    let case = case(DType::F32, |g| g.randn("x", [6, 40]).softmax(-1).topk_unsorted(8, -1).0);
    let reversed = spoiled(&case, |y| y.chunks_mut(8).for_each(<[f64]>::reverse));
    assert_says(&case.judge(&reversed), Verdict::Pass, &[]);
    assert_says(&case.judge(&spoiled(&case, |y| y[9] = y[8])), Verdict::Wrong, &[]);
}

#[test]
fn a_quantiser_with_its_own_scale_passes_and_has_to_round() {
    let codes = |x: Expr| x.quantize(x.abs().max_keepdim(-1) / 127.0, 0.0, DType::I8);
    let pair = case(DType::BF16, |g| codes(given(g, "x", &[2.28125, 2.234375])));
    assert_says(&pair.run(&tensor_parity::Eager, &rule!()), Verdict::Pass, &[]);
    for seed in 0..4 {
        let product = |round: fn(Expr) -> Expr| {
            Case::with_seed(DType::BF16, seed, |g| {
                let x = g.randn("x", [8, 64]);
                let scale = x.abs().max_keepdim(-1) / 127.0;
                (round(x / scale) * scale).matmul(g.randn("w", [64, 16]))
            })
        };
        assert_only_eager_passes(&product(Expr::round), product(Expr::floor).eager());
        assert_only_eager_passes(&product(Expr::round), product(|x| x).eager());
    }
}

#[test]
fn a_report_at_a_tie_shows_the_reference_that_its_error_is_from() {
    let case = case(DType::F32, |g| {
        (given(g, "x", &[0.7]) / 0.7 * 3.0).floor() * 10.0 + g.randn("y", [4])
    });
    let report = case.judge(&spoiled(&case, |y| y.iter_mut().for_each(|y| *y -= 9.0)));
    let text = report.to_string();
    let row = text.lines().find(|line| line.trim_start().starts_with('[')).unwrap();
    let cells: Vec<f64> =
        row.split_whitespace().skip(1).map(|cell| cell.parse().unwrap()).collect();
    let [result, _, exact, error, _] = cells[..] else { panic!("{report}") };
    assert!(
        ((result - exact).abs() - error).abs() < 0.01 && (error - 1.0).abs() < 0.01,
        "{report}"
    );
}

#[test]
fn a_bound_is_exact_though_a_divisor_has_the_same_value() {
    let case = case(DType::F32, |g| {
        let x = given(g, "x", &[3.0, 1.0]) * 0.7;
        x.quantize(x.max_keepdim(0) / 127.0, 0, DType::I8)
    });
    assert_only_eager_passes(&case, &spoiled(&case, |codes| codes[0] = 126.0));
}

#[test]
fn a_product_with_zero_is_at_no_tie() {
    let case = case(DType::F32, |g| (given(g, "x", &[0.0, 1.0]) * g.randn("y", [2]).exp()).gt(0.0));
    assert_only_eager_passes(&case, &spoiled(&case, |mask| mask[0] = 1.0));
}

#[test]
fn ranks_that_no_output_shows_leave_their_elements_to_those_that_do() {
    let case = case(DType::F32, |g| {
        let order = g.sample("keys", [8], Fill::constant(1.0)).sort(0).1;
        g.randn("x", [8]).gather(order, 0).narrow(0, 6, 2) * 0.7
    });
    let x = case.inputs()["x"].to_f32_vec();
    let judge = |ids: [usize; 2]| {
        case.judge(&[HostTensor::from_vec(ids.map(|id| x[id] * 0.7).to_vec(), [2])])
    };
    assert_says(&judge([1, 0]), Verdict::Pass, &[]);
    assert_says(&judge([1, 1]), Verdict::Wrong, &[]);
}

#[test]
fn so_do_ranks_that_a_mask_hides() {
    let case = case(DType::F32, |g| {
        let order = g.sample("keys", [8], Fill::constant(1.0)).sort(0).1;
        g.arange(8).ge(6.0).where_cond(g.randn("x", [8]).gather(order, 0), 0.0)
    });
    let x = case.inputs()["x"].to_f32_vec();
    let judge = |ids: [usize; 2]| {
        let shown = [0.0; 6].into_iter().chain(ids.map(|id| x[id]));
        case.judge(&[HostTensor::from_vec(shown.collect(), [8])])
    };
    assert_says(&judge([1, 0]), Verdict::Pass, &[]);
    assert_says(&judge([1, 1]), Verdict::Wrong, &[]);
}

#[test]
fn a_sigmoid_of_nearly_zero_is_never_floored_to_minus_one() {
    let case = case(DType::F32, |g| ((g.randn("x", [64]) * 20.0).sigmoid() * 10.0).floor());
    let lowered = spoiled(&case, |y| *y.iter_mut().find(|y| **y == 0.0).unwrap() = -1.0);
    let all_lowered =
        spoiled(&case, |y| y.iter_mut().filter(|y| **y == 0.0).for_each(|y| *y = -1.0));
    assert_eq!(
        [lowered, all_lowered].map(|outputs| case.judge(&outputs).verdict()),
        [Verdict::Wrong; 2]
    );
}

#[test]
fn a_filter_keeps_all_equal_values_that_plain_arithmetic_gives() {
    for dtype in [DType::F32, DType::BF16] {
        let case = case(dtype, |g| {
            let x = g.randn("x", [4, 1]).broadcast_as([4, 8]);
            let logits = (x - g.randn("bias", [])) / 0.7;
            logits.ge(logits.topk(2, -1).0.narrow(-1, 1, 1)).where_cond(logits, 0.0)
        });
        assert_eq!(case.judge(case.eager()).verdict(), Verdict::Pass);
        assert_eq!(case.judge(&spoiled(&case, |y| y[31] = 0.0)).verdict(), Verdict::Wrong);
    }
}

#[test]
fn an_error_that_both_values_share_makes_no_tie() {
    let verdict = |is_shared: bool| {
        let case = case(DType::F32, |g| {
            let x = g.sample("x", [32], Fill::uniform(1.0, 1.5));
            let rough = |offset: f64| x * 1.1 + offset - offset;
            let first = rough(1e4);
            let above = if is_shared { first } else { rough(1.5e4) } + 3e-4;
            Expr::cat(&[above.gt(first), x.gt(1.25)], 0)
        });
        case.judge(&spoiled(&case, |y| y[5] = 0.0)).verdict()
    };
    assert_eq!([true, false].map(verdict), [Verdict::Wrong, Verdict::Pass]);
}

#[test]
fn an_output_is_on_one_side_of_each_tie_even_where_they_are_too_many_to_follow() {
    let case = case(DType::F32, |g| {
        let x = g.randn("x", [64]) * 0.7;
        let steps = Expr::cat(&[x / x, x * 50.0], 0).floor();
        [steps, steps.sum(0)]
    });
    let verdict = |first: f64| {
        let mut steps = case.eager()[0].to_f64_vec();
        steps[0] = first;
        let total = HostTensor::from_f64(vec![steps.iter().sum()], [], DType::F32);
        let outputs = [HostTensor::from_f64(steps, [128], DType::F32), total];
        case.judge_by(&outputs, &rule!(allow_inconclusive)).verdict()
    };
    assert_eq!([0.0, 2.0].map(verdict), [Verdict::Pass, Verdict::Wrong]);
}

#[test]
fn positions_may_come_in_any_order_under_an_explicit_rule() {
    let case = case(DType::BF16, |g| {
        let order = g.sample("keys", [200], Fill::constant(1.0)).sort(0).1;
        order.to_dtype(DType::BF16).reshape([2, 100])
    });
    let judge = |change: fn(&mut [f64])| case.judge_by(&spoiled(&case, change), &rule!(ulp = 0));
    assert_says(&judge(|y| y.reverse()), Verdict::Pass, &[]);
    assert_says(&judge(|y| y[1] = 0.0), Verdict::Wrong, &[]);
}
