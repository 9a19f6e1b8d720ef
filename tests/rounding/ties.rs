//! Finding the two largest elements of a softmax by repeated `argmax`. Elements may swap only if
//! they are tied, that is, within rounding error of each other.

use crate::*;
use std::borrow::Borrow;
use tensor_parity::prelude::*;

const CHOICES: usize = 4;
type Row = [f64; CHOICES];

const TIED_FOR_FIRST: Row = [2.0, 2.0, 1.0, 0.0];
const TIED_FOR_SECOND: Row = [1.0, 3.0, 1.0, 0.0];
const UNTIED: Row = [0.0, 1.0, 3.0, 2.0];
const OF_UNTIED: [i64; 2] = [2, 3];

fn two_largest(g: &Graph, rows: &[impl Borrow<[f64]>]) -> [Expr; 2] {
    let width = rows[0].borrow().len();
    let p = g.sample("x", [rows.len(), width], Fill::values(rows.concat())).softmax(-1);
    let ids = g.input("ids", HostTensor::from_vec(Vec::from_iter(0..width as i64), [width]));
    let first = p.argmax_keepdim(-1);
    [first, ids.eq(first).where_cond(-1.0, p).argmax_keepdim(-1)]
}

/// The pairs of indices that pass for `row`, when `untied` rows without a tie follow it. Asserts
/// that all other pairs are wrong. With `is_one_output`, both indices are in one output tensor.
fn accepted(dtype: DType, row: Row, untied: usize, is_one_output: bool) -> Vec<[i64; 2]> {
    let rows = [vec![row], vec![UNTIED; untied]].concat();
    let case = case(dtype, |g| {
        let both = two_largest(g, &rows);
        if is_one_output { vec![Expr::cat(&both, -1)] } else { both.to_vec() }
    });
    let passes = |&pair: &[i64; 2]| {
        let pairs = [vec![pair], vec![OF_UNTIED; untied]].concat();
        let column = |at: usize| pairs.iter().map(|pair| pair[at]).collect();
        let ids = if is_one_output { vec![pairs.concat()] } else { vec![column(0), column(1)] };
        let tensor = |ids: Vec<i64>| {
            let shape = [rows.len(), ids.len() / rows.len()];
            HostTensor::from_vec(ids, shape)
        };
        let report = case.judge(&Vec::from_iter(ids.into_iter().map(tensor)));
        assert!(matches!(report.verdict(), Verdict::Pass | Verdict::Wrong), "{pair:?}: {report}");
        report.passed()
    };
    let ids = || 0..CHOICES as i64;
    ids().flat_map(|first| ids().map(move |second| [first, second])).filter(passes).collect()
}

fn only_the_tied_may_swap(untied: usize, is_one_output: bool) {
    for dtype in DTYPES {
        assert_eq!(accepted(dtype, TIED_FOR_FIRST, untied, is_one_output), [[0, 1], [1, 0]]);
        assert_eq!(accepted(dtype, TIED_FOR_SECOND, untied, is_one_output), [[1, 0], [1, 2]]);
    }
}

table! {
    only_the_tied_may_swap_in_a_row_alone: only_the_tied_may_swap(0, true);
    only_the_tied_may_swap_beside_rows_without_a_tie: only_the_tied_may_swap(7, true);
    two_outputs_must_take_the_same_side_of_a_tie: only_the_tied_may_swap(7, false);
}

#[test]
fn each_of_many_tied_rows_takes_its_own_side() {
    const ROWS: usize = 40;
    let case = case(DType::BF16, |g| Expr::cat(&two_largest(g, &[TIED_FOR_FIRST; ROWS]), -1));
    let ending_in = |last: [i64; 2]| {
        let mut pairs = [[0, 1], [1, 0]].repeat(ROWS / 2);
        pairs[ROWS - 1] = last;
        [HostTensor::from_vec(pairs.concat(), [ROWS, 2])]
    };
    assert_verdict(&case, &ending_in([0, 1]), Verdict::Pass);
    assert_verdict(&case, &ending_in([1, 1]), Verdict::Wrong);
    assert_verdict(&case, &ending_in([0, 3]), Verdict::Wrong);
}

/// Logits with `tied` equal maxima, at the even indices.
fn every_second_tied(tied: usize) -> Vec<f64> {
    [2.0, 0.0].repeat(tied)
}

fn among_tied(g: &Graph, tied: usize) -> Expr {
    given(g, "x", &every_second_tied(tied)).softmax(0)
}

#[test]
fn any_of_many_tied_is_the_best_and_no_loser_is() {
    for tied in [3, 8, 40] {
        let case = case(DType::BF16, |g| among_tied(g, tied).argmax(0));
        let chosen = |id: i64| [HostTensor::from_vec(vec![id], [])];
        assert_verdict(&case, &chosen(4), Verdict::Pass);
        assert_verdict(&case, &chosen(3), Verdict::Wrong);
    }
}

/// If the tied candidates are too many to try, the verdict may be inconclusive. But a correct
/// choice must never be called wrong.
fn any_of_the_tied_may_pick_a_row(tied: usize, argmax: fn(Expr, isize) -> Expr) {
    const WIDTH: usize = 8;
    let case = case(DType::BF16, |g| {
        g.randn("rows", [2 * tied, WIDTH]).index_select(argmax(among_tied(g, tied), 0), 0)
    });
    let rows = input(&case, "rows");
    let report = case.judge(&output(&case, rows.chunks(WIDTH).nth(4).unwrap().to_vec()));
    assert!(matches!(report.verdict(), Verdict::Pass | Verdict::Inconclusive), "{report}");
}

table! {
    any_of_sixteen_tied_may_pick_a_row: any_of_the_tied_may_pick_a_row(16, Expr::argmax);
    any_of_seventeen_tied_may_pick_a_row: any_of_the_tied_may_pick_a_row(17, Expr::argmax);
    any_of_seventeen_tied_may_pick_a_row_if_the_axis_is_kept:
        any_of_the_tied_may_pick_a_row(17, Expr::argmax_keepdim);
}

fn of_pair_among(tied: usize, pair: [i64; 2]) -> Verdict {
    let case = case(DType::BF16, |g| Expr::cat(&two_largest(g, &[every_second_tied(tied)]), -1));
    case.judge(&[HostTensor::from_vec(pair.into(), [1, 2])]).verdict()
}

fn the_pair_must_be_two_of_the_tied(tied: usize) {
    let verdicts = [[4, 2], [0, 3], [1, 2], [2, 2]].map(|pair| of_pair_among(tied, pair));
    assert_eq!(verdicts, [Verdict::Pass, Verdict::Wrong, Verdict::Wrong, Verdict::Wrong]);
}

table! {
    the_pair_must_be_two_of_four_tied: the_pair_must_be_two_of_the_tied(4);
    the_pair_must_be_two_of_five_tied: the_pair_must_be_two_of_the_tied(5);
}

#[test]
fn a_mask_of_the_maximum_cannot_be_empty() {
    let case = case(DType::BF16, |g| {
        let p = g
            .sample("x", [2, CHOICES], Fill::values([TIED_FOR_FIRST, UNTIED].concat()))
            .softmax(-1);
        p.ge(p.max_keepdim(-1)).where_cond(p, 0.0)
    });
    assert_verdict(&case, case.eager(), Verdict::Pass);
    assert_verdict(&case, &spoiled(&case, |y| y[..CHOICES].fill(0.0)), Verdict::Wrong);
}
