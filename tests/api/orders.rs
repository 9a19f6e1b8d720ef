//! Ties in `topk`, `sort` and `scatter`, where a correct kernel may choose among equal candidates,
//! and indices that are out of range.

use crate::cases::{assert_says, case, given};
use tensor_parity::Eager;
use tensor_parity::prelude::*;

fn ids(values: &[i64]) -> HostTensor {
    HostTensor::from_vec(values.to_vec(), [values.len()])
}

fn floats(values: &[f32]) -> HostTensor {
    HostTensor::from_vec(values.to_vec(), [values.len()])
}

#[test]
fn any_order_of_equal_elements_is_right_and_no_other() {
    let case =
        case(DType::F32, |g| given(g, "x", &[2.0, 5.0, 2.0, 1.0, 2.0, f64::NAN]).topk(4, 0).1);
    for rule in [rule!(), rule!(ulp = 0)] {
        let passes = |order: [i64; 4]| case.judge_by(&[ids(&order)], &rule).passed();
        assert!([[5, 1, 0, 2], [5, 1, 4, 0], [5, 1, 2, 4]].into_iter().all(passes));
        assert!(
            ![[5, 1, 0, 0], [5, 1, 0, 3], [1, 5, 0, 2], [5, 1, 0, 6], [5, 1, 0, -1]]
                .into_iter()
                .any(passes)
        );
    }
}

#[test]
fn a_long_line_of_equal_elements_may_be_in_any_order_but_has_each_once() {
    let case = case(DType::F32, |g| g.sample("x", [20_000], Fill::constant(0.5)).sort(0).1);
    let mut order: Vec<i64> = (0..20_000).map(|at| at * 7 % 20_000).collect();
    assert!(case.judge(&[ids(&order)]).passed());
    order[19_000] = order[3];
    assert_eq!(case.judge(&[ids(&order)]).verdict(), Verdict::Wrong);
}

#[test]
fn what_follows_a_tie_has_to_fit_the_ids_that_the_kernel_shows() {
    let case = case(DType::F32, |g| {
        let ids = given(g, "x", &[2.0, 2.0, 1.0]).topk(1, 0).1;
        (ids, given(g, "table", &[10.0, 20.0, 30.0]).gather(ids, 0))
    });
    let passes = |id, value| case.judge(&[ids(&[id]), floats(&[value])]).passed();
    assert!(
        passes(0, 10.0)
            && passes(1, 20.0)
            && !passes(0, 20.0)
            && !passes(1, 10.0)
            && !passes(2, 30.0)
    );
}

#[test]
fn a_tie_that_no_output_shows_is_followed_too() {
    let case = case(DType::F32, |g| {
        let ids = given(g, "x", &[2.0, 2.0, 2.0, 1.0]).exp().topk(2, 0).1;
        given(g, "table", &[1.0, 10.0, 100.0, 1000.0]).gather(ids, 0).sum_keepdim(0)
    });
    let passes = |sum| case.judge(&[floats(&[sum])]).passed();
    assert!(
        [11.0, 101.0, 110.0].into_iter().all(passes)
            && ![20.0, 1001.0, 55.0].into_iter().any(passes)
    );
}

#[test]
fn the_values_of_tied_elements_are_held_as_tightly_as_any() {
    let case = case(DType::F32, |g| g.sample("x", [600], Fill::constant(1.0)).exp().topk(3, 0).0);
    assert!(case.judge(&[floats(&[1f32.exp(); 3])]).passed());
    assert_eq!(case.judge(&[floats(&[2.7184; 3])]).verdict(), Verdict::Wrong);
}

#[test]
fn of_several_writers_any_one_may_win() {
    let case = case(DType::F32, |g| {
        given(g, "x", &[1.0, 2.0]).scatter(
            g.input("ids", ids(&[1, 1, 1])),
            given(g, "src", &[5.0, 6.0, 9.0]),
            0,
        )
    });
    let passes = |value| case.judge(&[floats(&[1.0, value])]).passed();
    assert!([5.0, 6.0, 9.0].into_iter().all(passes) && ![2.0, 7.0, 20.0].into_iter().any(passes));
}

#[test]
fn an_index_out_of_range_stops_the_test_at_its_line() {
    let graphs: [fn(Expr, Expr) -> Expr; 4] = [
        |x, ids| x.gather(ids, 0),
        |x, ids| x.scatter(ids, 1.0, 0),
        |x, ids| x.index_add(ids, x, 0),
        |x, ids| x.unsqueeze(0).broadcast_as([2, 2]).cross_entropy(ids),
    ];
    for graph in graphs {
        let report = case(DType::F32, |g| graph(g.randn("x", [2]), g.input("ids", ids(&[0, 2]))))
            .run(&Eager, &rule!());
        assert_says(
            &report,
            Verdict::Error,
            &["tests/api/orders.rs", "index 2 is outside an axis of size 2"],
        );
    }
}

#[test]
fn any_few_of_many_tied_elements_may_be_taken() {
    for (seed, k) in (0..60).zip([2, 3, 4].into_iter().cycle()) {
        let case = Case::with_seed(DType::F32, seed, |g| {
            let ids = g.sample("scores", [33], Fill::constant(1.0)).topk(k, 0).1;
            g.sample("values", [33], Fill::indices(1 << 40)).gather(ids, 0)
        });
        let values = case.inputs()["values"].to_vec::<i64>();
        let mut taken =
            Vec::from_iter((0..k).map(|rank| values[(seed as usize * 5 + rank * 20) % 33]));
        let report = case.judge(&[HostTensor::from_vec(taken.clone(), [k])]);
        assert!(report.passed(), "seed {seed}: {report}");
        taken[1] = taken[0];
        assert!(
            !case.judge(&[HostTensor::from_vec(taken, [k])]).passed(),
            "seed {seed} takes one twice"
        );
    }
}

#[test]
fn a_permutation_that_is_undone_does_not_excuse_an_error() {
    let case = case(DType::F32, |g| {
        let order = g.sample("experts", [200], Fill::indices(4)).sort(0).1;
        let sorted = g.randn("x", [200, 8]).index_select(order, 0).matmul(g.randn("w", [8, 8]));
        sorted.index_select(order.sort(0).1, 0).reshape([100, 2, 8]).sum(1)
    });
    let right = &case.eager()[0];
    assert!(case.judge(case.eager()).passed());
    let wrong = right.to_f32_vec().iter().map(|x| x * 1.01).collect();
    let report = case.judge(&[HostTensor::from_f32(wrong, right.shape(), DType::F32)]);
    assert_eq!(report.verdict(), Verdict::Wrong, "{report}");
}
