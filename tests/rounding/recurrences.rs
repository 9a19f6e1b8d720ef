//! Recurrences and iterations. Where a loop damps its errors, the budget must damp them too.

use crate::algorithms::*;
use crate::*;
use std::array::from_fn;
use std::ops::{Add, Mul, Sub};
use tensor_parity::prelude::*;

const STEPS: usize = 120;
const BATCH: usize = 8;
const WIDTH: usize = 16;
const LEN: usize = BATCH * WIDTH;

fn steps(g: &Graph, name: &str, fill: Fill) -> impl Iterator<Item = Expr> + use<> {
    let all = g.sample(name, [STEPS, BATCH, WIDTH], fill);
    (0..STEPS).map(move |step| all.narrow(0, step, 1).squeeze(0))
}

/// A recurrent cell's hidden state and its memory (the cell state of an LSTM).
type States<T> = [T; 2];

/// The arithmetic that a cell needs, so that one definition serves both a graph and a plain loop.
trait Value: Copy + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> {
    fn sigmoid(self) -> Self;
    fn tanh(self) -> Self;
}

impl Value for Expr {
    fn sigmoid(self) -> Self {
        self.sigmoid()
    }

    fn tanh(self) -> Self {
        self.tanh()
    }
}

impl Value for f32 {
    fn sigmoid(self) -> Self {
        sigmoid_by_tanh(self)
    }

    fn tanh(self) -> Self {
        tanh_by_exp(self)
    }
}

/// Computes the next states from the `N` projections of the input, the `N` projections of the
/// hidden state, and the current states.
type Cell<T, const N: usize> = fn([T; N], [T; N], States<T>) -> States<T>;

fn gru<T: Value>(x: [T; 3], h: [T; 3], [state, _]: States<T>) -> States<T> {
    let [reset, keep] = [0, 1].map(|gate| (x[gate] + h[gate]).sigmoid());
    let new = (x[2] + reset * h[2]).tanh();
    [new + keep * (state - new); 2]
}

fn lstm<T: Value>(x: [T; 4], h: [T; 4], [_, memory]: States<T>) -> States<T> {
    let [admit, keep, show, new] = from_fn(|gate| x[gate] + h[gate]);
    let memory = keep.sigmoid() * memory + admit.sigmoid() * new.tanh();
    [show.sigmoid() * memory.tanh(), memory]
}

fn unrolled<const N: usize>(g: &Graph, cell: Cell<Expr, N>) -> Expr {
    let matrix = |name, gate| weights(g, name, gate, &[WIDTH, WIDTH]).transpose(0, 1);
    let [w, u] = ["w", "u"].map(|name| from_fn(|gate| matrix(name, gate)));
    let step = |states: States<Expr>, x: Expr| {
        cell(w.map(|w| x.matmul(w)), u.map(|u| states[0].matmul(u)), states)
    };
    steps(g, "x", Fill::normal(0.0, 1.0)).fold([g.randn("start", [BATCH, WIDTH]); 2], step)[0]
}

fn looped<const N: usize>(case: &Case, cell: Cell<f32, N>) -> Outputs {
    let matrix = |name, gate| input(case, &format!("{name}{gate}"));
    let [w, u]: [[_; N]; 2] = ["w", "u"].map(|name| from_fn(|gate| matrix(name, gate)));
    let visible = |states: &[States<f32>]| Vec::from_iter(states.iter().map(|states| states[0]));
    let mut states = Vec::from_iter(input(case, "start").into_iter().map(|start| [start; 2]));
    for x in input(case, "x").chunks(LEN) {
        let x = w.each_ref().map(|w| row_by_row(x, w, WIDTH, dot));
        let h = u.each_ref().map(|u| row_by_row(&visible(&states), u, WIDTH, dot));
        for (at, states) in states.iter_mut().enumerate() {
            *states = cell(from_fn(|gate| x[gate][at]), from_fn(|gate| h[gate][at]), *states);
        }
    }
    output(case, visible(&states))
}

fn cell_is_tight<const N: usize>(in_graph: Cell<Expr, N>, in_loop: Cell<f32, N>) {
    for (dtype, seed) in DTYPES.into_iter().zip(0..) {
        let case = Case::with_seed(dtype, seed, |g| unrolled(g, in_graph));
        assert_snug(&case, [looped(&case, in_loop)]);
    }
}

fn newton_root(g: &Graph) -> Expr {
    let a = g.sample("a", [LEN], Fill::uniform(0.5, 50.0));
    (0..30).fold(a, |x, _| 0.5 * (x + a / x))
}

fn power_iteration(g: &Graph) -> Expr {
    let matrix = g.sample("a", [WIDTH, WIDTH], Fill::uniform(0.0, 1.0));
    let start = g.sample("x", [BATCH, WIDTH], Fill::uniform(0.0, 1.0));
    (0..40).fold(start, |x, _| x.matmul(matrix).rms_norm(None, 0.0))
}

/// Newton and Schulz's iteration toward the nearest orthogonal matrix.
fn orthogonalisation(g: &Graph) -> Expr {
    let start = g.sample("x", [BATCH, WIDTH], Fill::normal(0.0, 0.15));
    (0..12).fold(start, |x, _| 1.5 * x - 0.5 * x.matmul(x.transpose(0, 1)).matmul(x))
}

fn sinkhorn(g: &Graph) -> Expr {
    (0..20).fold(g.randn("x", [WIDTH, WIDTH]).exp(), |p, _| {
        let p = p / p.sum_keepdim(0);
        p / p.sum_keepdim(1)
    })
}

table! {
    a_gru_is_tight: cell_is_tight(gru, gru);
    an_lstm_is_tight: cell_is_tight(lstm, lstm);
    newtons_iteration_is_tight: assert_graph_is_snug(newton_root);
    power_iteration_is_tight: assert_graph_is_snug(power_iteration);
    orthogonalisation_is_tight: assert_graph_is_snug(orthogonalisation);
    sinkhorns_iteration_is_tight: assert_graph_is_snug(sinkhorn);
}

/// The step `h -> decay * h + x`, as `(decay, x)`.
type Step = (f32, f32);

fn then(first: Step, second: Step) -> Step {
    (first.0 * second.0, second.0.mul_add(first.1, second.1))
}

/// Combines the steps as a parallel scan does.
fn as_tree(steps: &[Step]) -> Step {
    match steps.split_at(steps.len() / 2) {
        ([], only) => only[0],
        (left, right) => then(as_tree(left), as_tree(right)),
    }
}

/// Combines all steps of one channel into one step.
type Scan = fn(&[Step]) -> Step;

fn in_turn(steps: &[Step]) -> Step {
    steps.iter().copied().fold((1.0, 0.0), then)
}

fn gated_recurrence_is_tight(decays: Fill, scan: Scan) {
    for dtype in DTYPES {
        for seed in seeds() {
            let case = Case::with_seed(dtype, seed, |g| {
                let mut all =
                    steps(g, "decay", decays.clone()).zip(steps(g, "x", Fill::normal(0.0, 1.0)));
                let first = all.next().unwrap().1;
                all.fold(first, |h, (decay, x)| decay * h + x)
            });
            let all = Vec::from_iter(input(&case, "decay").into_iter().zip(input(&case, "x")));
            let of_channel = |at: usize| Vec::from_iter(all[at..].iter().copied().step_by(LEN));
            assert_snug(&case, [output(&case, (0..LEN).map(|at| scan(&of_channel(at)).1))]);
        }
    }
}

table! {
    a_recurrence_that_forgets_is_tight: gated_recurrence_is_tight(Fill::uniform(0.0, 1.0), in_turn);
    a_recurrence_that_remembers_is_tight:
        gated_recurrence_is_tight(Fill::uniform(0.97, 1.0), in_turn);
    a_recurrence_with_one_decay_is_tight: gated_recurrence_is_tight(Fill::constant(0.99), in_turn);
    a_parallel_scan_that_forgets_is_tight:
        gated_recurrence_is_tight(Fill::uniform(0.0, 1.0), as_tree);
    a_parallel_scan_that_remembers_is_tight:
        gated_recurrence_is_tight(Fill::uniform(0.97, 1.0), as_tree);
    a_parallel_scan_with_one_decay_is_tight:
        gated_recurrence_is_tight(Fill::constant(0.99), as_tree);
}

/// A moving average stalls short of its target once its update is less than half an ulp. The budget
/// must allow for that.
fn moving_average_is_tight(dtypes: &[DType], rate: f64, count: usize) {
    for &dtype in dtypes {
        let case = case(dtype, |g| {
            let target = g.randn("target", [LEN]);
            (0..count).fold(g.randn("start", [LEN]), |x, _| rate * x + (1.0 - rate) * target)
        });
        let run = |step: fn(f32, f32, f32) -> f32| {
            let average = |(start, target)| {
                (0..count).fold(start, |x, _| stored(step(x, target, rate as f32), dtype))
            };
            output(
                &case,
                input(&case, "start").into_iter().zip(input(&case, "target")).map(average),
            )
        };
        let by_weights = run(|x, target, rate| dot(&[rate, 1.0 - rate], &[x, target]));
        let by_lerp = run(|x, target, rate| x + (1.0 - rate) * (target - x));
        assert_snug(&case, [by_weights, by_lerp]);
    }
}

table! {
    a_fast_moving_average_is_tight: moving_average_is_tight(&DTYPES, 0.9, 200);
    a_slow_moving_average_is_tight: moving_average_is_tight(&[DType::F32, DType::F16], 0.99, 200);
    a_moving_average_that_has_settled_is_tight: moving_average_is_tight(&[DType::F32], 0.99, 2000);
    a_moving_average_with_an_exact_rate_is_tight:
        moving_average_is_tight(&[DType::F32, DType::F16], 63.0 / 64.0, 1500);
}

#[test]
fn gradient_descent_may_stall_short_of_the_minimum() {
    for dtype in DTYPES {
        let case = case(dtype, |g| {
            let minimum = g.randn("minimum", [LEN]);
            (0..150).fold(g.randn("x", [LEN]), |x, _| x - (x - minimum) / 16.0)
        });
        assert_verdict(&case, case.eager(), Verdict::Pass);
    }
}
