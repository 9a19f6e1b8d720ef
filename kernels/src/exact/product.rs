//! The error of a matrix product.
//!
//! What is linear in the operands' squares comes from further products. The rest is estimated from
//! a profile of each row and each column.

use super::blocks::PIECE;
use super::estimate::{Estimate, Field, combine};
use super::lines::{Line, Lines};
use super::precision::Precision;
use super::reduce::checked;
use super::summation::{self, Profile};
use crate::{pages, real, shape, threads};

/// The unit roundoff of tf32. Hardware may truncate to it, which errs by up to twice as much.
const TF32_UNIT: f64 = 1.0 / 2048.0;

/// Beyond this depth, the share of the error that a line has in common is not worth following.
const FEW_TERMS: usize = 8;

/// A row of the left operand, or a column of the right one.
struct Factor {
    profile: Profile,
    mean: f64,
    /// The root of its summed squares.
    length: f64,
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
    let factor = |line: Line<'_>| {
        let variance = line.variance.iter().sum::<f64>().max(f64::MIN_POSITIVE);
        let profile = Profile::of(line.value, &lines.partners, &precision.accumulator);
        let length = profile.squares.sqrt();
        // Below this, only a product with zeros is lossless, so the rest of the line need not be read.
        let too_fine = length * precision.accumulator.format.unit;
        let coarsest =
            |grid: f64, part| if grid < too_fine { grid } else { grid.min(summation::grid(part)) };
        Factor {
            profile,
            mean: profile.sum / profile.len.max(1.0),
            length,
            grid: if x.is_exact() {
                line.value.chunks(16).fold(f64::INFINITY, coarsest)
            } else {
                0.0
            },
            echo: lines.partners.echo(line.value, line.variance),
            sources: 1.0 / line.variance.iter().map(|x| (x / variance).powi(2)).sum::<f64>(),
            field_shares: line.fields.map(|field| squares(field) / variance),
            is_open: line.is_open(),
        }
    };
    lines.map(precision.threads, factor)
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
            let mut squares = pages::with_capacity(x.value.len());
            squares.extend(x.value.iter().map(|value| relative * value * value));
            squares.iter_mut().zip(&x.variance).for_each(|(square, variance)| *square += variance);
            squares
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

/// Both sides of a product, from which each element's error follows.
struct Product<'a> {
    sides: [Side<'a>; 2],
    depth: f64,
    /// The variance of cutting an operand to tf32, for a value of size 1, or 0.
    cut: f64,
    /// In `x @ x^T` both operands carry the same errors, which then add in full.
    is_gram: bool,
    precision: &'a Precision,
}

impl Product<'_> {
    /// The variance of one element, and the part of it that comes from each side.
    #[inline]
    fn variance(&self, flat: usize, value: f64, [row, column]: [&Factor; 2]) -> (f64, [f64; 2]) {
        let Precision { accumulator, store, tf32, .. } = self.precision;
        let (p, q) = (&row.profile, &column.profile);
        let terms = Profile {
            len: self.depth,
            sum: value,
            squares: 0.0,
            partials: (p.partials * column.mean * column.mean)
                .max(q.partials * row.mean * row.mean),
            alike: p.alike * q.alike,
            absorbed: (p.absorbed * column.mean).abs().max((q.absorbed * row.mean).abs()),
        };
        let from = |side: &Side<'_>, own: &Factor, other: &Factor| {
            at(&side.variance, flat)
                + at(&side.coherent, flat).powi(2).max(own.echo * other.mean * other.mean)
        };
        let parts = [from(&self.sides[0], row, column), from(&self.sides[1], column, row)];
        let is_lossless = !tf32
            && summation::is_lossless(
                row.grid * column.grid,
                row.length * column.length,
                accumulator,
            );
        let variance = if !is_lossless {
            let cross = if self.is_gram { 2.0 * parts[0].sqrt() * parts[1].sqrt() } else { 0.0 };
            parts[0]
                + parts[1]
                + cross
                + terms.variance(accumulator)
                + 2.0 * self.cut * value * value
                + store.variance(value)
        } else if store.holds(value) {
            0.0
        } else {
            store.variance(value)
        };
        (checked(value, variance, row.is_open || column.is_open), parts)
    }

    /// One element of a field. One that is common along other axes keeps its share of the variance.
    #[inline]
    fn field(&self, field: usize, flat: usize, factors: [&Factor; 2]) -> f64 {
        let part = |i: usize| match &self.sides[i] {
            side if side.x.fields()[field].covers(side.depth_axis) => at(&side.coherent, flat),
            side => (at(&side.variance, flat) * factors[i].field_shares[field]).sqrt(),
        };
        combine(part(0), part(1))
    }
}

/// An element of an array that is empty where it would hold zeros.
#[inline]
fn at(array: &[f64], flat: usize) -> f64 {
    array.get(flat).copied().unwrap_or(0.0)
}

pub(super) fn matmul([a, b]: [&Estimate; 2], precision: &Precision) -> Estimate {
    let ((a_batch, m, k), (b_batch, _, n)) = (shape::matrices(&a.shape), shape::matrices(&b.shape));
    let batch = shape::broadcast(a_batch, b_batch).expect("the graph checked the shapes");
    let times = |x: &[f64], y: &[f64]| real::matmul((x, &a.shape), (y, &b.shape));
    let cut = if precision.tf32 { TF32_UNIT * TF32_UNIT } else { 0.0 };
    // The rounding that is linear in the squared terms rides along with the left operand's variance.
    let relative = precision.accumulator.relative * summation::scatter(k as f64) + 2.0 * cut / 3.0;
    let threads = if a.value.len() + b.value.len() > PIECE { precision.threads } else { 1 };
    let (left, (right, value)) = threads::join(
        threads,
        || Side::new((a, b), a.shape.len() - 1, relative, times, precision),
        || {
            (
                Side::new((b, a), b.shape.len() - 2, 0.0, |y, x| times(x, y), precision),
                times(&a.value, &b.value),
            )
        },
    );
    let sides = [left, right];
    let [left_size, right_size] = sides
        .each_ref()
        .map(|side| side.factors.iter().map(|factor| factor.profile.squares).sum::<f64>());
    let is_gram = (left_size - right_size).abs() <= 1e-12 * left_size;
    let product = Product { sides, depth: k as f64, cut, is_gram, precision };
    let [left, right] = &product.sides;

    let is_followed =
        |field: usize| precision.summed && [a, b].iter().any(|x| !x.fields()[field].is_empty());
    let is_needed = [true, !a.is_exact(), !b.is_exact(), is_followed(0), is_followed(1)];
    let mut arrays =
        is_needed.map(|is_needed| pages::zeros(if is_needed { value.len() } else { 0 }));
    let pairs = real::batch_pairs(&a.shape, &b.shape);
    let of_rows =
        |first: usize, [variance, from_left, from_right, bias, shared]: [&mut [f64]; 5]| {
            for start in (0..variance.len()).step_by(n) {
                let line = (first + start) / n;
                let (i, j) = pairs[line / m];
                for (cell, column) in (start..).zip(&right.factors[j * n..][..n]) {
                    let (flat, factors) = (first + cell, [&left.factors[i * m + line % m], column]);
                    let (total, parts) = product.variance(flat, value[flat], factors);
                    variance[cell] = total;
                    from_left.get_mut(cell).into_iter().for_each(|x| *x = parts[0]);
                    from_right.get_mut(cell).into_iter().for_each(|x| *x = parts[1]);
                    bias.get_mut(cell)
                        .into_iter()
                        .for_each(|x| *x = product.field(0, flat, factors));
                    shared
                        .get_mut(cell)
                        .into_iter()
                        .for_each(|x| *x = product.field(1, flat, factors));
                }
            }
        };
    threads::in_pieces(precision.threads, &mut arrays, PIECE.next_multiple_of(n.max(1)), of_rows);
    let [variance, from_left, from_right, bias, shared] = arrays;
    let inherited = [from_left, from_right];
    let mut out = Estimate::new(&[&batch[..], &[m, n]].concat(), value, variance);
    (out.bias.deviation, out.shared.deviation) = (bias, shared);

    let rank = out.shape.len();
    let outer_axes = |side: &Side<'_>| {
        (side.x.shared.axes & !(1 << side.depth_axis)) << (rank - side.x.shape.len())
    };
    (out.bias.axes, out.shared.axes) = (u32::MAX, outer_axes(left) | outer_axes(right));
    out.terms = k;

    for (i, (side, other, axis)) in
        [(left, right, rank - 1), (right, left, rank - 2)].into_iter().enumerate()
    {
        if side.x.is_exact() {
            continue;
        }
        // If the other operand's lines resemble one another, they all pass on an error alike.
        let likeness = likeness(other.x, other.depth_axis);
        let lines = side.factors.len().max(1) as f64;
        out.spread +=
            out.share(|flat| inherited[i][flat]) * side.spread().max(likeness / lines.sqrt());
        if precision.summed && likeness > 0.0 {
            let common = inherited[i].iter().map(|part| (likeness * part).sqrt());
            out.shared.merge(Field::along(axis, common.collect()));
        }
        // A few terms hand their errors on to a whole line, which then errs much as by one factor.
        if precision.summed && (1..=FEW_TERMS).contains(&k) {
            let common = inherited[i]
                .iter()
                .zip(&out.value)
                .map(|(part, value)| (part / k as f64).sqrt().copysign(*value));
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
