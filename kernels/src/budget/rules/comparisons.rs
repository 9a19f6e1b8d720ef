//! Comparisons and `argmax`: which of some values, each with an error, may come out on top.

use super::Step;
use super::extreme::winner;
use super::jumps::Jumps;
use super::local::Point;
use crate::budget::estimate::Estimate;
use crate::budget::precision::Precision;
use crate::budget::samples::Broadcast;
use crate::graph::{Binary, Compare, Op, Program, Reduction};
use crate::real::Real;
use crate::shape;
use std::sync::Arc;

/// With more contenders than this, their subsets are too many to list.
const FEW_CONTENDERS: usize = 4;

/// The operand of a comparison that is the extreme of each line of a tensor, as in `x >= max(x)`. It is
/// not just near one of those elements, but that very value.
#[derive(Clone, Copy)]
pub(in crate::budget) struct Extreme {
    slot: usize,
    /// The node whose lines it is taken of: the other operand, or that with some elements masked.
    pub lines: usize,
    axis: usize,
    pick: Binary,
}

impl Extreme {
    pub fn compared_at(program: &Program, id: usize) -> Option<Self> {
        let (nodes, node) = (program.nodes(), &program.nodes()[id]);
        let Op::Compare(_) = node.op() else { return None };
        (0..2).find_map(|slot| {
            let mut extreme = &nodes[node.operands()[slot]];
            while matches!(extreme.op(), Op::Reshape | Op::Broadcast) {
                extreme = &nodes[extreme.operands()[0]];
            }
            let (axis, pick) = match *extreme.op() {
                Op::Reduce { kind: Reduction::Max, axis } => (axis, Binary::Maximum),
                Op::Reduce { kind: Reduction::Min, axis } => (axis, Binary::Minimum),
                _ => return None,
            };
            let (lines, other) = (extreme.operands()[0], &nodes[node.operands()[1 - slot]]);
            let is_aligned = nodes[lines].shape() == node.shape() && other.shape() == node.shape();
            is_aligned.then_some(Self { slot, lines, axis, pick })
        })
    }
}

fn point(x: &Estimate, at: usize) -> Point {
    Point { value: x.value[at], variance: x.variance(at) }
}

/// Whether rounding may put either above the other.
fn are_tied(a: Point, b: Point) -> bool {
    let gap = Point { value: a.value - b.value, variance: a.variance + b.variance };
    gap.reaches(0.0) || gap.variance == f64::INFINITY
}

/// The positions in `x` of each line along `axis`.
fn lines(x: &Estimate, axis: usize) -> impl Iterator<Item = Vec<usize>> {
    let (outer, len, inner) = shape::around(&x.shape, axis);
    (0..outer * inner).map(move |line| {
        (0..len).map(|at| (line / inner * len + at) * inner + line % inner).collect()
    })
}

/// The places in a line of the elements that may be its extreme, exact's first.
fn contenders(x: &Estimate, line: &[usize], pick: Binary) -> Vec<usize> {
    let best = winner(line.iter().map(|&at| x.value[at]), pick);
    let is_rival =
        |&place: &usize| place != best && are_tied(point(x, line[best]), point(x, line[place]));
    [best].into_iter().chain((0..line.len()).filter(is_rival)).collect()
}

pub(super) fn argmax(x: Arc<Estimate>, axis: usize, precision: &Precision) -> Estimate {
    let to = shape::with_size(&x.shape, axis, 1);
    let mut out = Jumps::new(vec![0.0; shape::count(&to)]);
    for (flat, line) in lines(&x, axis).enumerate() {
        let places = contenders(&x, &line, Binary::Maximum);
        out.value[flat] = places[0] as f64;
        if places.len() > 1 {
            out.tie(flat, places[1..].iter().map(|&place| place as f64));
        }
    }
    out.finish(&to, precision)
}

/// `operands` ends with the lines of the node's [`Extreme`], if it has one.
pub(super) fn compare(relation: Compare, operands: &[Arc<Estimate>], step: &Step<'_>) -> Estimate {
    let (to, is_itself) = (step.node.shape(), step.node.operands()[0] == step.node.operands()[1]);
    let places = [0, 1].map(|slot| Broadcast::new(&operands[slot].shape, to));
    let points = |flat: usize| [0, 1].map(|slot| point(&operands[slot], places[slot].at(flat)));
    let holds = |[a, b]: [f64; 2]| f64::from(a.compare(relation, b));
    let mut out = Jumps::new(
        (0..shape::count(to)).map(|flat| holds(points(flat).map(|x| x.value))).collect(),
    );

    let mut is_settled = vec![false; out.value.len()];
    if let Some(Extreme { slot, axis, pick, .. }) = step.role.extreme {
        let of_lines = &operands[2];
        // What the comparison gives for an element that is the extreme, and for one that falls short of it.
        let short = if (pick == Binary::Maximum) == (slot == 1) { [0.0, 1.0] } else { [1.0, 0.0] };
        let sides = [holds([0.0; 2]), holds(short)];
        for line in lines(of_lines, axis) {
            let flats: Vec<usize> =
                contenders(of_lines, &line, pick).into_iter().map(|place| line[place]).collect();
            let best = of_lines.value[flats[0]];
            let is_copy = |&flat: &usize| {
                let both = points(flat);
                both[slot].value == best
                    && both[1 - slot].value == of_lines.value[flat]
                    && both[slot].variance.is_finite()
            };
            if flats.len() <= FEW_CONTENDERS && best.is_finite() && flats.iter().all(is_copy) {
                flats.iter().for_each(|&flat| is_settled[flat] = true);
                some_are_extreme(&mut out, &flats, sides);
            }
        }
    }
    for flat in (0..out.value.len()).filter(|&flat| !is_settled[flat]) {
        let [a, b] = points(flat);
        if are_tied(a, b) && (!is_itself || a.variance == f64::INFINITY) {
            out.tie(flat, [1.0 - out.value[flat]].into_iter());
        }
    }
    out.finish(to, &step.precision)
}

/// Any of the contenders at `flats` may round to the extreme, and at least one does.
fn some_are_extreme(out: &mut Jumps, flats: &[usize], [is_extreme, falls_short]: [f64; 2]) {
    let own: Vec<f64> = flats.iter().map(|&flat| out.value[flat]).collect();
    let of_subset = |subset: usize| -> Vec<f64> {
        (0..flats.len())
            .map(|at| if subset >> at & 1 == 1 { is_extreme } else { falls_short })
            .collect()
    };
    let others: Vec<_> = (1..1 << flats.len()).map(of_subset).filter(|way| *way != own).collect();
    if !others.is_empty() {
        out.tie_together(flats, &[vec![own], others].concat());
    }
}
