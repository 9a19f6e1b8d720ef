//! The error of a matrix product.
//!
//! What is linear in the operands' squares comes from further products. The rest is estimated from
//! a profile of each row and each column.

use super::estimate::{Estimate, Field, combine};
use super::precision::Precision;
use super::reduce::{Lines, checked};
use super::summation::{self, Profile};
use crate::{real, shape};

/// The unit roundoff of tf32. Hardware may truncate to it, which errs by up to twice as much.
const TF32_UNIT: f64 = 1.0 / 2048.0;

/// Beyond this depth, the share of the error that a line has in common is not worth following.
const FEW_TERMS: usize = 8;

/// A row of the left operand, or a column of the right one.
struct Factor {
    profile: Profile,
    grid: f64,
    /// The variance that equal values would add to the line's plain sum.
    echo: f64,
    /// How many elements carry the line's error, in effect.
    sources: f64,
    /// The share of its variance that is in each field.
    field_shares: [f64; 2],
    is_open: bool,
}

fn factors(x: &Estimate, axis: usize, precision: &Precision) -> Vec<Factor> {
    let lines = Lines::new(x, axis);
    let squares = |array: &[f64]| array.iter().map(|x| x * x).sum::<f64>();
    let factor = |line: super::reduce::Line<'_>| {
        let variance = line.variance.iter().sum::<f64>().max(f64::MIN_POSITIVE);
        Factor {
            profile: Profile::of(line.value, &lines.partners, &precision.accumulator),
            grid: if x.is_exact() { summation::grid(line.value) } else { 0.0 },
            echo: lines.partners.echo(line.value, line.variance),
            sources: 1.0 / line.variance.iter().map(|x| (x / variance).powi(2)).sum::<f64>(),
            field_shares: line.fields.map(|field| squares(field) / variance),
            is_open: line.is_open(),
        }
    };
    lines.iter().map(factor).collect()
}

/// The errors of one operand, as they arrive in the product.
struct Side<'a> {
    x: &'a Estimate,
    /// The axis that is summed over.
    depth_axis: usize,
    factors: Vec<Factor>,
    /// The variance from independent errors.
    variance: Vec<f64>,
    /// The deviation from errors that are common along the summed axis.
    coherent: Vec<f64>,
}

impl<'a> Side<'a> {
    /// `times` multiplies an array shaped like this operand by one shaped like the other.
    fn new(
        (x, other): (&'a Estimate, &Estimate),
        depth_axis: usize,
        relative: f64,
        times: impl Fn(&[f64], &[f64]) -> Vec<f64>,
        precision: &Precision,
    ) -> Self {
        let squares = |x: &Estimate, relative: f64| -> Vec<f64> {
            x.value.iter().enumerate().map(|(i, v)| relative * v * v + x.variance(i)).collect()
        };
        let mut common = Field::default();
        x.fields()
            .into_iter()
            .filter(|f| f.covers(depth_axis))
            .for_each(|f| common.merge(f.clone()));
        let has_variance = relative > 0.0 || !x.is_exact();
        Self {
            x,
            depth_axis,
            factors: factors(x, depth_axis, precision),
            variance: if has_variance {
                times(&squares(x, relative), &squares(other, 1.0))
            } else {
                vec![]
            },
            coherent: if common.is_empty() {
                vec![]
            } else {
                times(&common.deviation, &other.value)
            },
        }
    }

    /// One over the root of the number of errors that matter.
    fn spread(&self) -> f64 {
        let sources: f64 = self.factors.iter().map(|f| f.sources).filter(|x| x.is_finite()).sum();
        if sources > 0.0 { self.x.spread.max(1.0 / sources.sqrt()) } else { 0.0 }
    }
}

pub(super) fn matmul([a, b]: [&Estimate; 2], precision: &Precision) -> Estimate {
    let ((a_batch, m, k), (b_batch, _, n)) = (shape::matrices(&a.shape), shape::matrices(&b.shape));
    let batch = shape::broadcast(a_batch, b_batch).expect("the graph checked the shapes");
    let times = |x: &[f64], y: &[f64]| real::matmul((x, &a.shape), (y, &b.shape));
    let accumulator = &precision.accumulator;
    let cut = if precision.tf32 { TF32_UNIT * TF32_UNIT } else { 0.0 };
    // The rounding that is linear in the squared terms rides along with the left operand's variance.
    let relative = accumulator.relative * summation::scatter(k as f64) + 2.0 * cut / 3.0;
    let left = Side::new((a, b), a.shape.len() - 1, relative, times, precision);
    let right = Side::new((b, a), b.shape.len() - 2, 0.0, |y, x| times(x, y), precision);

    let mut out = Estimate::new(&[&batch[..], &[m, n]].concat(), times(&a.value, &b.value), vec![]);
    let mut inherited = Vec::with_capacity(out.value.len());
    // In `x @ x^T` both operands carry the same errors, which then add in full.
    let [left_size, right_size] = [&left, &right]
        .map(|side| side.factors.iter().map(|factor| factor.profile.squares).sum::<f64>());
    let is_gram = (left_size - right_size).abs() <= 1e-12 * left_size;
    let cells = real::batch_pairs(&a.shape, &b.shape).into_iter().flat_map(|(i, j)| {
        (i * m..(i + 1) * m)
            .flat_map(move |row| (j * n..(j + 1) * n).map(move |column| (row, column)))
    });
    for (flat, (row, column)) in cells.enumerate() {
        let (row, column, value) = (&left.factors[row], &right.factors[column], out.value[flat]);
        let (p, q) = (&row.profile, &column.profile);
        let at = |array: &[f64]| array.get(flat).copied().unwrap_or(0.0);
        let terms = Profile {
            len: k as f64,
            sum: value,
            squares: 0.0,
            partials: (p.partials * q.mean() * q.mean()).max(q.partials * p.mean() * p.mean()),
            alike: p.alike * q.alike,
            absorbed: (p.absorbed * q.mean()).abs().max((q.absorbed * p.mean()).abs()),
        };
        let from = |side: &Side<'_>, factor: &Factor, other: &Profile| {
            at(&side.variance)
                + at(&side.coherent).powi(2).max(factor.echo * other.mean() * other.mean())
        };
        let parts = [from(&left, row, q), from(&right, column, p)];
        let is_lossless = !precision.tf32
            && summation::is_lossless(
                row.grid * column.grid,
                (p.squares * q.squares).sqrt(),
                accumulator,
            );
        let cross = if is_gram { 2.0 * parts[0].sqrt() * parts[1].sqrt() } else { 0.0 };
        let summing =
            parts[0] + parts[1] + cross + terms.variance(accumulator) + 2.0 * cut * value * value;
        let variance = match (is_lossless, is_lossless && precision.store.holds(value)) {
            (_, true) => 0.0,
            (true, _) => precision.store.variance(value),
            _ => summing + precision.store.variance(value),
        };
        out.variance.push(checked(value, variance, row.is_open || column.is_open));
        inherited.push(parts);
        if precision.summed {
            // Fields that are common along other axes keep their share of the variance.
            let kept = |field: usize| {
                let part = |side: &Side<'_>, factor: &Factor| match side.x.fields()[field]
                    .covers(side.depth_axis)
                {
                    true => at(&side.coherent),
                    false => (at(&side.variance) * factor.field_shares[field]).sqrt(),
                };
                combine(part(&left, row), part(&right, column))
            };
            if !(a.bias.is_empty() && b.bias.is_empty()) {
                out.bias.deviation.push(kept(0));
            }
            if !(a.shared.is_empty() && b.shared.is_empty()) {
                out.shared.deviation.push(kept(1));
            }
        }
    }
    let rank = out.shape.len();
    let outer_axes = |side: &Side<'_>| {
        (side.x.shared.axes & !(1 << side.depth_axis)) << (rank - side.x.shape.len())
    };
    (out.bias.axes, out.shared.axes) = (u32::MAX, outer_axes(&left) | outer_axes(&right));
    out.terms = k;

    for (i, (side, other, axis)) in
        [(&left, &right, rank - 1), (&right, &left, rank - 2)].into_iter().enumerate()
    {
        if side.x.is_exact() {
            continue;
        }
        // If the other operand's lines resemble one another, they all pass on an error alike.
        let likeness = likeness(other.x, other.depth_axis);
        let lines = side.factors.len().max(1) as f64;
        out.spread +=
            out.share(|flat| inherited[flat][i]) * side.spread().max(likeness / lines.sqrt());
        if precision.summed && likeness > 0.0 {
            let common = inherited.iter().map(|parts| (likeness * parts[i]).sqrt());
            out.shared.merge(Field::along(axis, common.collect()));
        }
        // A few terms hand their errors on to a whole line, which then errs much as by one factor.
        if precision.summed && (1..=FEW_TERMS).contains(&k) {
            let common = inherited
                .iter()
                .zip(&out.value)
                .map(|(parts, value)| (parts[i] / k as f64).sqrt().copysign(*value));
            out.shared.merge(Field::along(axis, common.collect()));
        }
    }
    out
}

/// The share of an operand's squares that its rows, or columns, have in common beyond chance.
fn likeness(x: &Estimate, depth_axis: usize) -> f64 {
    let across = if depth_axis == x.shape.len() - 1 { depth_axis - 1 } else { depth_axis + 1 };
    let (outer, len, inner) = shape::around(&x.shape, across);
    let (mut sums, mut squares) = (vec![0.0; outer * inner], 0.0);
    for (line, values) in x.value.chunks(inner.max(1)).enumerate() {
        for (sum, value) in sums[line / len * inner..].iter_mut().zip(values) {
            *sum += value;
            squares += value * value;
        }
    }
    let beyond_chance = sums.iter().map(|sum| sum * sum).sum::<f64>() - 2.0 * squares;
    let share = beyond_chance / (len as f64 * squares);
    if share > 0.0 { share } else { 0.0 }
}
