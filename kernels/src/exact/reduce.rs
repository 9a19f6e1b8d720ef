//! The error of reductions.

use super::REACH;
use super::alike::Partners;
use super::centered::Centered;
use super::estimate::{Alternative, Estimate};
use super::jumps::either;
use super::lines::{Line, Lines};
use super::precision::Precision;
use super::summation::{self, Profile};
use crate::graph::{Binary, Reduction};
use crate::real::Real;
use crate::shape;
use std::borrow::Cow;

/// A variance as it is kept. Inf and NaN have no error, but a number with no variance may be anything.
#[inline]
pub(super) fn checked(value: f64, variance: f64, is_open: bool) -> f64 {
    match () {
        _ if !value.is_finite() && !is_open => 0.0,
        _ if variance.is_finite() && !is_open => variance,
        _ => f64::INFINITY,
    }
}

pub(super) fn reduce(
    kind: Reduction,
    x: &Estimate,
    axis: usize,
    precision: &Precision,
) -> Estimate {
    let lines = Lines::new(x, axis);
    let covered = x.fields().map(|field| field.covers(axis));
    let mut out = Estimate::new(&shape::with_size(&x.shape, axis, 1), vec![], vec![]);
    (out.bias.axes, out.shared.axes) = (u32::MAX, x.shared.axes & !(1 << axis));
    let mut inherited = Vec::with_capacity(lines.count);
    for (flat, line) in lines.iter().enumerate() {
        let result = match kind {
            Reduction::Sum => sum(line, covered, &lines.partners, precision),
            Reduction::Mean => mean(line, covered, &lines.partners, precision),
            Reduction::Max => extreme(line, Binary::Maximum),
            Reduction::Min => extreme(line, Binary::Minimum),
            Reduction::Argmax => argmax(line, flat, &mut out.alternatives),
            Reduction::Var { correction } => variance(line, correction, &lines.partners, precision),
        };
        let is_open = line.is_open() && kind != Reduction::Argmax;
        out.value.push(result.value);
        out.variance.push(checked(result.value, result.inherited + result.own, is_open));
        inherited.push(result.inherited);
        for (field, deviation) in out.fields_mut().into_iter().zip(result.fields) {
            field.deviation.push(deviation);
        }
    }
    // Lines that are copies of one another keep their common error, however they are reduced.
    let copies: usize = (0..x.shape.len())
        .filter(|&i| i != axis && x.shared.covers(i))
        .map(|i| x.shape[i])
        .product();
    let common = out.share(|flat| out.shared.deviation[flat].powi(2));
    out.spread = (x.spread * out.share(|flat| inherited[flat]))
        .max(common * (copies as f64 / lines.count.max(1) as f64).sqrt());
    if kind == Reduction::Sum {
        out.terms = lines.len;
    }
    out
}

/// The result for one line.
#[derive(Default)]
struct Reduced {
    value: f64,
    inherited: f64,
    own: f64,
    fields: [f64; 2],
}

/// The sum and what it inherits, before any rounding of its own.
fn add_up(line: Line<'_>, covered: [bool; 2], partners: &Partners, value: f64) -> Reduced {
    let mut cross = 0.0;
    let fields = [0, 1].map(|i| {
        let total: f64 = line.fields[i].iter().sum();
        let squares: f64 = line.fields[i].iter().map(|x| x * x).sum();
        if covered[i] {
            cross += (total * total - squares).max(0.0);
            return total;
        }
        squares.sqrt()
    });
    // What equal values have in common through a field is counted above, with its sign.
    let mut own = Cow::Borrowed(line.variance);
    for field in (0..2).filter(|&i| covered[i]).map(|i| line.fields[i]) {
        own.to_mut()
            .iter_mut()
            .zip(field)
            .for_each(|(variance, x)| *variance = (*variance - x * x).max(0.0));
    }
    let cross = cross + partners.echo(line.value, &own);
    Reduced { value, inherited: line.variance.iter().sum::<f64>() + cross, own: 0.0, fields }
}

fn sum(line: Line<'_>, covered: [bool; 2], partners: &Partners, precision: &Precision) -> Reduced {
    let profile = Profile::of(line.value, partners, &precision.accumulator);
    let mut total = add_up(line, covered, partners, profile.sum);
    let bound = (profile.len * profile.squares).sqrt();
    let is_lossless = total.inherited == 0.0
        && summation::is_lossless(summation::grid(line.value), bound, &precision.accumulator);
    if precision.dtype.is_float() && !(is_lossless && precision.store.holds(total.value)) {
        let summing = if is_lossless { 0.0 } else { profile.variance(&precision.accumulator) };
        total.own = summing + precision.store.variance(total.value);
    }
    total
}

/// No mean is taken to be lossless, since each term may be scaled before it is added.
fn mean(line: Line<'_>, covered: [bool; 2], partners: &Partners, precision: &Precision) -> Reduced {
    let profile = Profile::of(line.value, partners, &precision.accumulator);
    let total = add_up(line, covered, partners, profile.sum);
    let (n, value) = (profile.len, total.value / profile.len);
    let summing = profile.variance(&precision.accumulator) / (n * n) + n * precision.work.absolute;
    Reduced {
        value,
        inherited: total.inherited / (n * n),
        own: summing + precision.noise(value) + precision.store.variance(value),
        fields: total.fields.map(|deviation| deviation / n),
    }
}

fn variance(
    line: Line<'_>,
    correction: usize,
    partners: &Partners,
    precision: &Precision,
) -> Reduced {
    let centered = Centered::of(line.value, true, partners, precision);
    let (n, divisor) =
        (line.value.len() as f64, line.value.len().saturating_sub(correction) as f64);
    let weighted = |part: &[f64], power: i32| -> f64 {
        part.iter()
            .zip(line.value)
            .map(|(part, x)| part * (2.0 * (x - centered.center)).powi(power))
            .sum()
    };
    let fields = line.fields.map(|field| weighted(field, 1) / divisor);
    // Noise has a variance of its own, which adds to the result whatever its sign.
    let inflation = line.variance.iter().sum::<f64>() * (1.0 - 1.0 / n) / divisor;
    let repeats = 1.0
        + partners.echo(line.value, line.variance)
            / line.variance.iter().sum::<f64>().max(f64::MIN_POSITIVE);
    let value = centered.squares / divisor;
    Reduced {
        value,
        inherited: weighted(line.variance, 2) * repeats / (divisor * divisor)
            + inflation * inflation * (1.0 + 8.0 / n)
            + fields.iter().map(|x| x * x).sum::<f64>(),
        own: centered.squares_variance / (divisor * divisor) + precision.store.variance(value),
        fields: [super::estimate::combine(fields[0], inflation), fields[1]],
    }
}

/// The position of the first extreme element.
fn winner(line: &[f64], pick: Binary) -> usize {
    let best = line.iter().fold(line[0], |best, &x| best.binary(pick, x));
    line.iter().position(|&x| x == best || x.is_nan()).expect("it is one of the elements")
}

/// Any element that can reach past the winner passes on its error, and many such pull one way.
fn extreme(line: Line<'_>, pick: Binary) -> Reduced {
    let best = winner(line.value, pick);
    let (mut deviation, mut contenders) = (0.0f64, 1.0f64);
    for (x, variance) in line.value.iter().zip(line.variance) {
        let gap = (x - line.value[best]).abs();
        if gap * gap < REACH * REACH * variance {
            deviation = deviation.max(variance.sqrt() - gap / REACH);
            contenders += f64::from(gap > 0.0 && gap * gap < *variance);
        }
    }
    Reduced {
        value: line.value[best],
        inherited: deviation * deviation * (1.0 + libm::log(contenders)),
        own: 0.0,
        fields: line.fields.map(|field| field.get(best).copied().unwrap_or(0.0)),
    }
}

fn argmax(line: Line<'_>, flat: usize, alternatives: &mut Vec<Alternative>) -> Reduced {
    let best = winner(line.value, Binary::Maximum);
    let is_rival = |&i: &usize| {
        let (gap, variance) =
            (line.value[best] - line.value[i], line.variance(best) + line.variance(i));
        i == best
            || variance == f64::INFINITY
            || variance > 0.0 && gap * gap <= REACH * REACH * variance
    };
    let rivals: Vec<usize> = (0..line.variance.len()).filter(is_rival).collect();
    let jump = rivals.iter().map(|rival| rival.abs_diff(best)).max().unwrap_or(0);
    if jump > 0 {
        alternatives.extend(rivals.iter().map(|&i| Alternative {
            flat,
            value: i as f64,
            variance: 0.0,
        }));
    }
    Reduced { value: best as f64, inherited: either(jump as f64), ..Reduced::default() }
}
