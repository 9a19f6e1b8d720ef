//! The error of a maximum or a minimum over several elements.

use super::local::Local;
use super::moves::Move;
use crate::budget::REACH;
use crate::budget::estimate::Estimate;
use crate::budget::precision::Precision;
use crate::budget::samples::pointwise::map;
use crate::graph::{Binary, Window};
use crate::{movement, shape};
use std::sync::Arc;

/// The position of the first extreme element. NaN counts as extreme.
#[inline]
pub(super) fn winner(line: impl Iterator<Item = f64>, pick: Binary) -> usize {
    let beats = |x: f64, best: f64| {
        !best.is_nan() && (x.is_nan() || if pick == Binary::Maximum { x > best } else { x < best })
    };
    let best =
        line.enumerate().reduce(|best, next| if beats(next.1, best.1) { next } else { best });
    best.expect("the graph checked that there is one").0
}

pub(super) fn along(x: &Estimate, axis: usize, pick: Binary, precision: &Precision) -> Estimate {
    let (_, len, inner) = shape::around(&x.shape, axis);
    let line = |result: usize| {
        let first = result / inner * len * inner + result % inner;
        (0..len).map(move |at| first + at * inner)
    };
    among(x, line, &shape::with_size(&x.shape, axis, 1), pick, precision)
}

pub(super) fn max_pool(
    x: &Estimate,
    window: &Window,
    to: &[usize],
    precision: &Precision,
) -> Estimate {
    let ((_, height, width), (_, rows, columns)) = (shape::matrices(&x.shape), shape::matrices(to));
    let in_plane: Vec<Option<usize>> = (0..height * width).map(Some).collect();
    let (taps, positions) =
        (movement::unfold(&in_plane, &[height, width], window, None), rows * columns);
    let covered = |result: usize| {
        let (first, position) = (result / positions * height * width, result % positions);
        taps[position..].iter().step_by(positions).flatten().map(move |at| first + at)
    };
    among(x, covered, to, Binary::Maximum, precision)
}

/// Each result is the extreme of its `candidates`, with that one's error. Any other that can reach past it
/// may pass on its error instead, and many such pull one way.
fn among<I: Iterator<Item = usize>>(
    x: &Estimate,
    candidates: impl Fn(usize) -> I,
    to: &[usize],
    pick: Binary,
    precision: &Precision,
) -> Estimate {
    let (mut line, mut winners, mut variances, mut pulls) = (vec![], vec![], vec![], vec![]);
    for result in 0..shape::count(to) {
        line.clear();
        line.extend(candidates(result));
        let best = line[winner(line.iter().map(|&at| x.value[at]), pick)];
        winners.push(best);
        if x.is_exact() {
            continue;
        }
        let (mut rival, mut contenders) = (0.0f64, 1.0);
        for &other in line.iter().filter(|&&other| other != best) {
            let (gap, both) =
                ((x.value[other] - x.value[best]).abs(), x.variance(other) + x.variance(best));
            if both == f64::INFINITY {
                rival = both;
            } else if gap * gap < REACH * REACH * both {
                rival = rival.max(both.sqrt() - gap / REACH);
                contenders += f64::from(gap > 0.0 && gap * gap < x.variance(other));
            }
        }
        variances.push((rival * rival - x.variance(best)).max(0.0));
        pulls.push(if contenders > 1.0 { rival * libm::log(contenders).sqrt() } else { 0.0 });
    }
    let picked = Estimate::rearranged(&[x], &Move::Gather(&winners), to, 0.0);
    if x.is_exact() {
        return picked;
    }
    let side = if pick == Binary::Maximum { 1.0 } else { -1.0 };
    let operands = [picked, Estimate::exact(to, variances), Estimate::exact(to, pulls)];
    map(
        operands.map(Arc::new),
        precision,
        #[inline(always)]
        move |[x, variance, pull], _| {
            let local = Local::new(x.value, [1.0, 0.0, 0.0])
                .plus(variance.value)
                .drifting(side * pull.value);
            Local { is_open: variance.value == f64::INFINITY, ..local }
        },
    )
}
